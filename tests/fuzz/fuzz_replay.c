/* Any bytes as a log or a trace, through reading, deciding and every form of report. */
#include <stdlib.h>
#include <unistd.h>

#include "replay/read/input.h"
#include "replay/report.h"
#include "replay/show/show.h"

static const char policy_text[] =
    "trusted_proxies: [10.0.0.0/8]\n"
    "exempt: [192.0.2.0/28]\n"
    "rules:\n"
    "  - {name: login, match: {method: POST, path: /login}, key: ip, limit: 1/minute}\n"
    "  - {name: api, key: ['header:X-Api-Key', path], limit: 2/second leaky_bucket}\n"
    "  - {name: agent, key: 'header:User-Agent', limit: 1/day, overrides: {a: 2/day}}\n"
    "  - {name: all, key: global, limit: 3/hour, shadow: true}\n";

static void require(bool condition) {
  if (!condition)
    abort();
}

static void replay(FILE *file, FILE *out, replay_traffic *traffic, bool compare) {
  replay_notes notes = {0};
  replay_input input = {.add = replay_traffic_add,
                        .context = traffic,
                        .http = traffic->settings,
                        .choices = &(replay_choices){.duration_digits = -1},
                        .notes = &notes};
  require(lseek(fileno(file), 0, SEEK_SET) == 0);
  bool is_read = replay_input_read(&input, dup(fileno(file)), "input");
  traffic->sources = input.sources;
  if (is_read) {
    replay_traffic_finish(traffic, input.tick, &notes);
    replay_report report;
    replay_report_start(&report, traffic, compare);
    /* Whatever was accepted as a request can be decided. */
    require(replay_run(&report, "memory://", out));
    require(report.sections->tallies->allowed + report.sections->tallies->denied == input.requests);
    replay_show_terminal(out, &report, false);
    replay_show_json(out, &report);
    replay_show_page(out, &report, NULL, &notes, (char *[]){"input"}, 1);
    replay_report_free(&report);
  }
  replay_notes_free(&notes);
  replay_traffic_free(traffic);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static FILE *file, *out;
  static config *settings;
  static tidegate_rule rule;
  if (!file) {
    file = tmpfile();
    out = fopen("/dev/null", "w");
    settings = config_parse(policy_text, sizeof policy_text - 1, "policy", &(config_error){0});
    require(file && out && settings &&
            tidegate_rule_parse("2/second; 3/day", TIDEGATE_LEAKY_BUCKET, &rule, NULL) ==
                TIDEGATE_OK);
    /* Nearly every input earns a message. The sanitizers write to the descriptor, not the stream.
     */
    stderr = out;
  }
  require(ftruncate(fileno(file), 0) == 0 && pwrite(fileno(file), data, size, 0) == (ssize_t)size);

  replay_traffic traffic;
  if (size % 2)
    require(replay_traffic_for_policy(&traffic, settings));
  else
    replay_traffic_for_rule(&traffic, &rule);
  replay(file, out, &traffic, size % 16 < 2);
  return 0;
}
