#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/message.h"
#include "common/options.h"
#include "replay/read/input.h"
#include "replay/run.h"
#include "replay/show/show.h"

static const char help[] =
    "Usage: tidegate replay FILE... (--limit RULE | --config FILE) [OPTION...]\n"
    "\n"
    "Shows what a limit would have done to logged traffic, and whom it would have\n"
    "hit. A FILE may be gzipped, and - is standard input. It may be:\n"
    "  - an access log in the Common or Combined format of Apache and nginx\n"
    "  - a JSON access log of Caddy or Traefik\n"
    "  - a CSV trace with the columns time and key, and optionally cost, timeout\n"
    "    and duration\n"
    "\n"
    "Options:\n"
    "  --limit RULE    the limit on each client, such as 10/minute\n"
    "  --config FILE   try the rules of a server's configuration, and report by rule\n"
    "  --compare       run all six algorithms side by side\n"
    "  --json          print the report as JSON\n"
    "  --decisions     print each request's decision as CSV, and no report\n"
    "  --html OUT      also write a self-contained page with charts\n"
    "  --store URL     decide on that kind of store; its live state is not touched\n"
    "\n"
    "Examples:\n"
    "  tidegate replay access.log --limit 10/minute --compare\n"
    "  tidegate replay access.log* --limit '5/second; 1000/hour' --html report.html\n"
    "  grep 'POST /login' access.log | tidegate replay - --limit '5/15min rolling_window'\n"
    "  tidegate replay calls.csv --limit '60/minute gcra' --decisions > decided.csv\n"
    "  tidegate replay access.log --config limits.yaml\n";

typedef struct arguments {
  const char *limit, *config, *html, *store;
  bool compare, json, decisions;
  char **paths;
  size_t path_count;
} arguments;

/* One slip, such as `--html *.log`, would otherwise put the page in place of a log. */
static bool may_replace(const char *path) {
  static const char page_start[] = "<!doctype html";
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
    return true;
  char start[sizeof page_start] = {0};
  FILE *file = fopen(path, "r");
  if (!file)
    return false;
  bool is_page = fgets(start, sizeof start, file) && strcasecmp(start, page_start) == 0;
  fclose(file);
  return is_page;
}

/* `access.log access.log*` would count those requests twice. NULL if no file is repeated. */
static const char *repeated_path(const arguments *given) {
  replay_set seen = {0};
  const char *repeated = NULL;
  for (size_t i = 0; i < given->path_count && !repeated; i++) {
    struct stat status;
    if (stat(given->paths[i], &status) != 0 || !S_ISREG(status.st_mode))
      continue;
    uint64_t identity[] = {(uint64_t)status.st_dev, status.st_ino};
    uint32_t known = seen.count;
    if (replay_set_add(&seen, identity, sizeof identity) < known)
      repeated = given->paths[i];
  }
  replay_set_free(&seen);
  return repeated;
}

static int write_page(const arguments *given, const replay_report *report,
                      const replay_notes *notes) {
  FILE *file = fopen(given->html, "w");
  if (file) {
    replay_show_page(file, report, notes, given->paths, given->path_count);
    bool failed = ferror(file);
    if (fclose(file) == 0 && !failed)
      return APP_DONE;
  }
  return app_error("cannot write %s: %s", given->html, strerror(errno));
}

static int show(const arguments *given, const replay_report *report, const replay_notes *notes) {
  const char *no_colour = getenv("NO_COLOR");
  if (given->json)
    replay_show_json(stdout, report);
  else if (!given->decisions)
    replay_show_terminal(stdout, report, isatty(STDOUT_FILENO) && !(no_colour && *no_colour));
  /* Last, so that they do not scroll away. */
  fflush(stdout);
  replay_notes_print(notes);
  return given->html ? write_page(given, report, notes) : APP_DONE;
}

static int replay(const arguments *given, replay_traffic *traffic) {
  replay_notes notes = {0};
  replay_input input = {
      .add = replay_traffic_add, .context = traffic, .http = given->config, .notes = &notes};
  bool read = true;
  for (size_t i = 0; i < given->path_count && read; i++)
    read = replay_input_read_path(&input, given->paths[i]);

  int status = APP_ERROR;
  if (read && replay_traffic_finish(traffic, input.tick, &notes)) {
    replay_report report;
    replay_report_start(&report, traffic, given->compare);
    report.unreadable = input.unreadable;
    if (replay_run(&report, given->store, given->decisions ? stdout : NULL))
      status = show(given, &report, &notes);
    replay_report_free(&report);
  }
  replay_notes_free(&notes);
  return status;
}

static int replay_limit(const arguments *given) {
  tidegate_rule rule;
  tidegate_error error;
  if (tidegate_rule_parse(given->limit, TIDEGATE_TOKEN_BUCKET, &rule, &error) != TIDEGATE_OK)
    return app_error("%s", error.message);
  replay_traffic traffic;
  replay_traffic_for_rule(&traffic, &rule);
  int status = replay(given, &traffic);
  replay_traffic_free(&traffic);
  return status;
}

static int replay_config(const arguments *given) {
  config_error error;
  config *settings = config_read(given->config, &error);
  if (settings && !config_read_keys(settings, &error)) {
    config_free(settings);
    settings = NULL;
  }
  if (!settings)
    return app_error("%s", error.message);
  replay_traffic traffic;
  int status = replay_traffic_for_policy(&traffic, settings) ? replay(given, &traffic) : APP_ERROR;
  replay_traffic_free(&traffic);
  config_free(settings);
  return status;
}

int cli_replay(int argc, char **argv) {
  arguments given = {0};
  const app_option options[] = {
      {"limit", .value = &given.limit},        {"config", .value = &given.config},
      {"compare", .flag = &given.compare},     {"json", .flag = &given.json},
      {"decisions", .flag = &given.decisions}, {"html", .value = &given.html},
      {"store", .value = &given.store},        {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  given.paths = operands.items;
  given.path_count = (size_t)operands.count;

  if (!given.limit == !given.config)
    return app_usage_error("give either --limit RULE or --config FILE");
  if (given.json && given.decisions)
    return app_usage_error("--json and --decisions cannot share the output");
  const char *repeated = repeated_path(&given);
  if (repeated)
    return app_error("%s is given twice, so its requests would count twice", repeated);
  if (given.html && strcmp(given.html, "-") == 0)
    return app_usage_error("--html needs a file's name, since the report goes to the output");
  if (given.html && !may_replace(given.html))
    return app_error("--html will not overwrite %s, which is not an HTML page", given.html);
  if (!given.path_count) {
    static char *standard_input[] = {"-"};
    if (isatty(STDIN_FILENO))
      return app_usage_error("name a log or a trace to read");
    given.paths = standard_input;
    given.path_count = 1;
  }
  /* Neither $TIDEGATE_STORE nor a configuration's store is used: any store decides alike, and those
   * are in production. */
  if (!given.store)
    given.store = "memory://";
  if (!replay_check_store(given.store))
    return APP_ERROR;
  return given.limit ? replay_limit(&given) : replay_config(&given);
}
