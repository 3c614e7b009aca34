/* The report as JSON. */
#include <jansson.h>
#include <stdlib.h>

#include "replay/format.h"
#include "replay/show/content.h"
#include "replay/show/show.h"

static json_t *peaks(const replay_section *section, const replay_tally *tally) {
  json_t *list = replay_need(json_array());
  for (size_t i = 0; i < replay_peak_count(&tally->rule); i++)
    json_array_append_new(
        list, replay_need(json_pack("{s:f, s:I, s:I}", "window",
                                    (double)tally->rule.limits[i].window / TIDEGATE_SECOND, "peak",
                                    (json_int_t)tally->peaks[i], "offered_peak",
                                    (json_int_t)section->peaks[i])));
  return list;
}

static json_t *hardest_hit(const replay_report *report, const replay_section *section, size_t run) {
  uint32_t keys[REPLAY_HARDEST_HIT];
  size_t count = replay_section_hardest_hit(section, run, 1, REPLAY_HARDEST_HIT, keys);
  json_t *list = replay_need(json_array());
  for (size_t i = 0; i < count; i++) {
    char *label = replay_traffic_label(report->traffic, section->scope, keys[i]);
    json_array_append_new(
        list, replay_need(json_pack("{s:s, s:I, s:I}", "key", label, "requests",
                                    (json_int_t)section->requests_by_key[keys[i]], "denied",
                                    (json_int_t)section->tallies[run].denied_by_key[keys[i]])));
    free(label);
  }
  return list;
}

static void put(json_t *object, const char *name, json_t *value) {
  if (json_object_set_new(object, name, value) != 0)
    replay_need(NULL);
}

static void put_count(json_t *object, const char *name, uint64_t count) {
  put(object, name, json_integer((json_int_t)count));
}

static void put_name(json_t *object, const char *name, const char *text) {
  char *printable = replay_printable(text, strlen(text));
  put(object, name, *text ? json_string(printable) : json_null());
  free(printable);
}

static void put_counts(json_t *object, const replay_section *section, size_t run) {
  const replay_tally *tally = &section->tallies[run];
  put_count(object, "requests", section->scope->requests.count);
  put_count(object, "allowed", tally->allowed);
  put_count(object, "denied", tally->denied);
  put_count(object, "keys", section->scope->keys.count);
  put_count(object, "keys_denied", tally->keys_denied);
}

static json_t *describe_run(const replay_report *report, const replay_section *section,
                            size_t run) {
  const replay_tally *tally = &section->tallies[run];
  const config_rule *rule = section->scope->source;
  json_t *object = replay_need(json_object());
  if (rule) {
    put(object, "rule", json_string(rule->name));
    put(object, "shadow", json_boolean(rule->shadow));
  }
  put(object, "limit", json_string(replay_say_limits(&tally->rule).text));
  put(object, "algorithm", json_string(replay_say_algorithms(&tally->rule).text));
  put_counts(object, section, run);
  put_count(object, "peak", (uint64_t)tally->peaks[0]);
  put(object, "peaks", peaks(section, tally));
  put_count(object, "delayed", tally->delayed);
  put(object, "longest_delay", json_real((double)tally->longest_delay / TIDEGATE_SECOND));
  put(object, "hardest_hit", hardest_hit(report, section, run));
  put_count(object, "unreadable_lines", report->traffic->unreadable);
  const replay_source *source =
      (const replay_source *)replay_set_get(&report->traffic->sources, 0).data;
  put(object, "format", json_string(source->format));
  put_name(object, "time_field", source->time);
  put_name(object, "time_unit", source->digits < 0 ? "" : replay_unit_name(source->digits));
  put(object, "year", source->year ? json_integer(source->year) : json_null());
  put_name(object, "key_field", source->key);
  if (rule) {
    json_t *whole = replay_need(json_object());
    put_counts(whole, report->sections, run);
    put_count(whole, "exempt", report->traffic->exempt);
    put_count(whole, "deny_listed", report->traffic->listed);
    put(object, "policy", whole);
  }
  return object;
}

static void print(FILE *out, json_t *runs) {
  json_dumpf(runs, out, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
  fputc('\n', out);
  json_decref(runs);
}

void replay_show_json(FILE *out, const replay_report *report) {
  json_t *runs = replay_need(json_array());
  for (size_t i = report->traffic->settings ? 1 : 0; i < report->traffic->scope_count; i++)
    for (size_t run = 0; run < report->run_count; run++)
      json_array_append_new(runs, describe_run(report, &report->sections[i], run));
  print(out, runs);
}

void replay_show_suggestions_json(FILE *out, const replay_suggestions *suggested) {
  json_t *runs = replay_need(json_array()), *routes = replay_need(json_array());
  for (const replay_suggestion *each = suggested->items; each < suggested->items + suggested->count;
       each++) {
    json_t *object =
        replay_need(each->route ? json_pack("{ss ss ss}", "rule", each->rule, "method",
                                            each->route->method, "path", each->route->path)
                                : json_pack("{ss ss ss}", "rule", each->rule, "level", each->title,
                                            "basis", suggested->basis));
    json_object_update_new(object, describe_run(&each->report, each->report.sections, 0));
    json_array_append_new(each->route ? routes : runs, object);
  }
  put(json_array_get(runs, REPLAY_PROPOSED), "paths", routes);
  put(json_array_get(runs, REPLAY_PROPOSED), "paths_policy", json_string(suggested->policy));
  print(out, runs);
}
