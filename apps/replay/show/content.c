#include "replay/show/content.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "replay/format.h"

__attribute__((format(printf, 2, 3))) static void append(replay_sentence *sentence,
                                                         const char *format, ...) {
  size_t used = strlen(sentence->text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(sentence->text + used, sizeof sentence->text - used, format, arguments);
  va_end(arguments);
}

replay_sentence replay_say_traffic(const replay_report *report) {
  const replay_scope *whole = report->traffic->scopes;
  replay_sentence sentence = {0};
  append(&sentence, "%s", replay_counted(whole->requests.count, "request").text);
  if (report->traffic->exempt)
    append(&sentence, " (%s exempt)", replay_number(report->traffic->exempt).text);
  append(&sentence, " from %s", replay_counted(whole->keys.count, "client").text);
  return sentence;
}

replay_sentence replay_say_span(const replay_report *report) {
  const replay_requests *all = &report->traffic->scopes->requests;
  int64_t first = all->items[0].time, last = all->items[all->count - 1].time;
  replay_sentence sentence = {0};
  append(&sentence, "%s to %s UTC (%s)", replay_date(first, REPLAY_DATE_TIME).text,
         replay_date(last, first / DAY == last / DAY ? "%H:%M:%S" : REPLAY_DATE_TIME).text,
         app_duration(last - first).text);
  return sentence;
}

static void rule_part(const tidegate_rule *rule, const tidegate_limit *limit, char *text) {
  char whole[TIDEGATE_RULE_TEXT_SIZE], *part = whole;
  tidegate_rule_format(rule, whole);
  for (const tidegate_limit *each = rule->limits; each < limit && strchr(part, ';'); each++)
    part = strchr(part, ';') + 2;
  *stpncpy(text, part, strcspn(part, ";")) = '\0';
}

replay_sentence replay_say_limits(const tidegate_rule *rule) {
  replay_sentence sentence = {0};
  for (const tidegate_limit *limit = rule->limits; limit < rule->limits + rule->count; limit++) {
    char text[TIDEGATE_RULE_TEXT_SIZE];
    if (limit->algorithm < TIDEGATE_ALGORITHMS)
      snprintf(text, sizeof text, "%lld/%s", (long long)limit->count,
               replay_period(limit->window).text);
    else
      rule_part(rule, limit, text);
    append(&sentence, "%s%s", *sentence.text ? "; " : "", text);
    if (limit->burst)
      append(&sentence, " burst %lld", (long long)limit->burst);
  }
  return sentence;
}

replay_sentence replay_say_algorithms(const tidegate_rule *rule) {
  replay_sentence sentence = {0};
  for (size_t i = 0; i < rule->count; i++) {
    const char *name = tidegate_algorithm_name(rule->limits[i].algorithm);
    if (!strstr(sentence.text, name))
      append(&sentence, "%s%s", i ? "+" : "", name);
  }
  return sentence;
}

replay_sentence replay_say_run(const replay_report *report, const replay_section *section,
                               size_t run) {
  if (section->scope->rule.count)
    return replay_say_algorithms(&section->tallies[run].rule);
  replay_sentence sentence = {0};
  append(&sentence, "%s",
         report->run_count > 1 ? tidegate_algorithm_name((tidegate_algorithm)run) : "all rules");
  return sentence;
}

const char *replay_key_noun(const replay_section *section) {
  const config_rule *rule = section->scope->source;
  return !rule || (rule->part_count == 1 && rule->parts->source == CONFIG_KEY_IP) ? "client"
                                                                                  : "key";
}

static app_word usual_peak(const replay_section *section, unsigned percent) {
  return replay_amount((uint64_t)replay_section_usual_peak(section, percent),
                       replay_main_limit(section), false);
}

static bool is_shadow(const replay_section *section) {
  return section->scope->source && section->scope->source->shadow;
}

const char *replay_denial_verb(const replay_section *section) {
  return is_shadow(section) ? "would deny" : "denied";
}

const char *replay_unit_name(int digits) {
  static const char *const names[] = {"seconds", "milliseconds", "microseconds", "nanoseconds"};
  return names[digits / 3];
}

replay_sentence replay_say_sources(const replay_report *report) {
  replay_sentence sentence = {0};
  for (uint32_t i = 0; i < report->traffic->sources.count && i < 3; i++) {
    const replay_source *source =
        (const replay_source *)replay_set_get(&report->traffic->sources, i).data;
    append(&sentence, "%s as %s: the time from %s", i ? " Also" : "Read", source->format,
           source->time);
    if (source->digits >= 0)
      append(&sentence, ", taken as %s", replay_unit_name(source->digits));
    if (source->year)
      append(&sentence, ", which has no year and was taken to begin in %d", source->year);
    append(&sentence, ", and %s%s.",
           *source->key ? "the client from " : "all requests as one client", source->key);
  }
  char *printable = replay_printable(sentence.text, strlen(sentence.text));
  snprintf(sentence.text, sizeof sentence.text, "%s", printable);
  free(printable);
  return sentence;
}

static void append_key(replay_sentence *sentence, const replay_report *report,
                       const replay_section *section, uint32_t key) {
  char *label = replay_traffic_label(report->traffic, section->scope, key);
  append(sentence, "%s", replay_shortened(label).text);
  free(label);
}

replay_sentence replay_say_worst_burst(const replay_report *report, const replay_section *section) {
  const replay_requests *all = &report->traffic->scopes->requests;
  bool is_one_day = all->items[0].time / DAY == all->items[all->count - 1].time / DAY;
  replay_sentence sentence = {0};
  if (!section->profile_count)
    return sentence;
  append(&sentence, "With no limit, the highest peak of one %s was %s, by ",
         replay_key_noun(section),
         replay_amount((uint64_t)section->peaks[section->main], replay_main_limit(section),
                       report->traffic->has_costs)
             .text);
  append_key(&sentence, report, section, section->profiles->key);
  const char *pattern = is_one_day ? "%H:%M:%S" : REPLAY_DATE_TIME;
  append(&sentence, " from %s.", replay_date(section->worst_from, pattern).text);
  if (section->scope->keys.count > 1)
    append(&sentence, " All %ss together were busiest from %s, with %s/%s.",
           replay_key_noun(section), replay_date(section->crowd_from, pattern).text,
           replay_counted((uint64_t)section->crowd, "request").text,
           replay_period(section->crowd_window).text);
  return sentence;
}

replay_sentence replay_say_listed(const replay_report *report) {
  const replay_set *clients = &report->traffic->listed_clients;
  replay_sentence sentence = {0};
  if (!clients->count)
    return sentence;
  append(&sentence, "The deny list refused %s, from",
         replay_counted(report->traffic->listed, "request").text);
  for (uint32_t i = 0; i < clients->count && i < REPLAY_NAMED; i++) {
    replay_bytes client = replay_set_get(clients, i);
    append(&sentence, "%s %.*s", i ? "," : "", (int)client.length, client.data);
  }
  if (clients->count > REPLAY_NAMED)
    append(&sentence, " and %s",
           replay_counted(clients->count - REPLAY_NAMED, "other client").text);
  append(&sentence, ".");
  return sentence;
}

replay_sentence replay_say_overrides(const replay_report *report, const replay_section *section) {
  const replay_traffic *traffic = report->traffic;
  replay_sentence sentence = {0};
  size_t count = 0;
  for (const replay_limiter *each = traffic->limiters;
       each && each < traffic->limiters + traffic->models.count; each++)
    if (each->is_override && &traffic->scopes[each->scope] == section->scope && count++ < 3)
      append(&sentence, "%s%s", count > 1 ? " or " : ", overridden to ",
             replay_say_limits(&each->rule).text);
  append(&sentence, "%s", count > 3 ? " and more" : "");
  return sentence;
}

replay_sentence replay_say_own_limit(const replay_report *report, const replay_section *section,
                                     uint32_t key) {
  const replay_scope *scope = section->scope;
  return replay_say_limits(
      scope->source ? &report->traffic->limiters[scope->details[key].limiter].rule : &scope->rule);
}

replay_sentence replay_say_others(const replay_section *section, size_t first_run, size_t run_count,
                                  size_t shown) {
  size_t hit = 0;
  for (uint32_t key = 0; key < section->scope->keys.count; key++) {
    size_t run = first_run;
    while (run < first_run + run_count && !section->tallies[run].denied_by_key[key])
      run++;
    hit += run < first_run + run_count;
  }
  replay_sentence sentence = {0};
  if (hit > shown)
    append(&sentence, "and %s more", replay_number(hit - shown).text);
  return sentence;
}

replay_sentence replay_say_whom(const replay_report *report, const replay_section *section,
                                size_t run) {
  uint32_t keys[REPLAY_NAMED];
  size_t count = replay_section_hardest_hit(section, run, 1, REPLAY_NAMED, keys);
  replay_sentence sentence = {0};
  for (size_t i = 0; i < count; i++) {
    append(&sentence, "%s", i ? ", " : "");
    append_key(&sentence, report, section, keys[i]);
    append(&sentence, " (%s)",
           replay_counted(section->tallies[run].denied_by_key[keys[i]], "time").text);
  }
  append(&sentence, "%s", count ? "" : "nobody");
  return sentence;
}

replay_sentence replay_say_usual_peaks(const replay_section *section) {
  const replay_scope *scope = section->scope;
  replay_sentence sentence = {0};
  if (scope->keys.count >= 10) {
    unsigned most = scope->keys.count >= 100 ? 99 : 90;
    append(&sentence, "Half of the %ss stayed within %s, and %u%% within %s.",
           replay_key_noun(section), usual_peak(section, 50).text, most,
           usual_peak(section, most).text);
  }
  return sentence;
}

replay_sentence replay_say_legend(const replay_report *report) {
  replay_sentence sentence = {0};
  if (report->traffic->settings)
    append(&sentence, "Peak is the most that one key started within any span of that length. A "
                      "request that one rule denied is neither allowed nor denied by the others. "
                      "A shadow rule only counts what it would have denied.");
  else
    append(&sentence, "Peak is the most that one client started within any span of that length.");
  if (report->traffic->has_costs)
    append(&sentence, " It is in units of cost, and the other figures count requests.");
  return sentence;
}

static void add_cell(replay_table *table, const char *text) {
  table->cells = replay_reserve(table->cells, &table->room, table->count + 1, sizeof(char *));
  table->cells[table->count++] = replay_need(strdup(text));
}

static void add_number(replay_table *table, uint64_t number) {
  add_cell(table, replay_number(number).text);
}

static void add_peaks(replay_table *table, const replay_report *report, const tidegate_rule *rule,
                      const int64_t *peaks, size_t count) {
  replay_sentence cell = {0};
  for (size_t i = 0; i < count; i++)
    append(&cell, "%s%s", i ? ", " : "",
           replay_amount((uint64_t)peaks[i], &rule->limits[i], report->traffic->has_costs).text);
  add_cell(table, count ? cell.text : "-");
}

/* The columns that are left out if they would be empty. */
typedef struct extras {
  bool delays, refusals;
} extras;

static extras find_extras(const replay_report *report, bool is_wide) {
  extras found = {0};
  for (size_t i = 0; i < report->traffic->scope_count; i++)
    for (size_t run = 0; run < report->run_count; run++) {
      found.delays |= report->sections[i].tallies[run].delayed > 0;
      found.refusals |= is_wide && report->sections[i].tallies[run].refused;
    }
  return found;
}

static void add_listed(replay_table *table, const replay_traffic *traffic) {
  add_cell(table, "(deny list)");
  if (table->labels > 1)
    add_cell(table, "");
  add_number(table, traffic->listed);
  add_number(table, 0);
  add_number(table, traffic->listed);
  add_cell(table, replay_share(traffic->listed, traffic->listed).text);
  add_number(table, traffic->listed_clients.count);
  while (table->count % table->columns)
    add_cell(table, "-");
}

static void add_outcomes(replay_table *table, const replay_report *report,
                         const replay_section *section, size_t run, extras has) {
  const replay_scope *scope = section->scope;
  const replay_tally *tally = &section->tallies[run];
  bool by_rule = report->traffic->settings;
  if (by_rule) {
    replay_sentence name = {0};
    if (run == 0)
      append(&name, "%s%s", scope->source ? scope->source->name : "(all rules)",
             scope->source && scope->source->shadow ? " (shadow)" : "");
    add_cell(table, name.text);
  }
  if (!by_rule || report->run_count > 1)
    add_cell(table, replay_say_run(report, section, run).text);
  if (by_rule)
    add_number(table, scope->requests.count);
  add_number(table, tally->allowed);
  replay_sentence denied = {0};
  append(&denied, "%s%s", is_shadow(section) ? "would deny " : "",
         replay_number(tally->denied).text);
  add_cell(table, denied.text);
  add_cell(table, replay_share(tally->denied, scope->requests.count).text);
  add_number(table, tally->keys_denied);
  add_peaks(table, report, &tally->rule, tally->peaks, replay_peak_count(&tally->rule));
  if (has.refusals)
    add_cell(table, scope->source ? replay_number(tally->refused).text : "-");
  if (has.delays)
    add_cell(table, tally->delayed ? app_duration(tally->longest_delay).text : "-");
}

replay_table replay_table_outcomes(const replay_report *report, bool is_wide) {
  bool by_rule = report->traffic->settings;
  extras has = find_extras(report, is_wide);
  replay_table table = {0};
  if (by_rule)
    add_cell(&table, "Rule");
  if (!by_rule || report->run_count > 1)
    add_cell(&table, "Algorithm");
  table.labels = table.count;
  if (by_rule)
    add_cell(&table, "Requests");
  add_cell(&table, "Allowed");
  add_cell(&table, "Denied");
  add_cell(&table, "Share");
  add_cell(&table, by_rule ? "Keys hit" : "Clients hit");
  add_cell(&table, "Peak");
  if (has.refusals)
    add_cell(&table, "Denied by others");
  if (has.delays)
    add_cell(&table, "Longest delay");
  table.columns = table.count;
  if (report->traffic->listed)
    add_listed(&table, report->traffic);

  size_t count = report->traffic->scope_count;
  for (size_t i = 1; i <= count; i++) /* the whole comes last, like a total */
    for (size_t run = 0; run < report->run_count; run++)
      add_outcomes(&table, report, &report->sections[i % count], run, has);
  return table;
}

replay_table replay_table_hardest_hit(const replay_report *report, const replay_section *section,
                                      size_t first_run, size_t run_count, size_t first_row,
                                      size_t end_row) {
  static const char *const short_names[TIDEGATE_ALGORITHMS] = {"token", "slide", "fixed",
                                                               "gcra",  "leaky", "roll"};
  const replay_scope *scope = section->scope;
  bool compare = run_count > 1, has_overrides = *replay_say_overrides(report, section).text;
  replay_table table = {.labels = 1U + has_overrides};
  add_cell(&table, *replay_key_noun(section) == 'c' ? "Client" : "Key");
  if (has_overrides)
    add_cell(&table, "Limit");
  add_cell(&table, "Requests");
  if (scope->rule.count)
    add_cell(&table, "Offered peak");
  for (size_t run = 0; run < run_count; run++)
    add_cell(&table, compare ? short_names[run] : is_shadow(section) ? "Would deny" : "Denied");
  if (!compare)
    add_cell(&table, "Share");
  table.columns = table.count;

  uint32_t keys[REPLAY_MOST_LISTED];
  size_t count = replay_section_hardest_hit(section, first_run, run_count, end_row, keys);
  for (size_t i = first_row; i < count; i++) {
    uint32_t key = keys[i], requests = section->requests_by_key[key];
    char *label = replay_traffic_label(report->traffic, scope, key);
    add_cell(&table, label);
    free(label);
    if (has_overrides)
      add_cell(&table, replay_say_own_limit(report, section, key).text);
    add_number(&table, requests);
    if (scope->rule.count)
      add_cell(&table, replay_amount((uint64_t)section->peak_by_key[key],
                                     replay_main_limit(section), report->traffic->has_costs)
                           .text);
    for (size_t run = first_run; run < first_run + run_count; run++)
      add_number(&table, section->tallies[run].denied_by_key[key]);
    if (!compare)
      add_cell(&table, replay_share(section->tallies[first_run].denied_by_key[key], requests).text);
  }
  return table;
}

replay_table replay_table_suggestions(const replay_suggestions *suggested, bool of_routes) {
  static const char *const headings[] = {"", "Rule", "Clients hit", "Share", "Denied", "Share"};
  replay_table table = {.columns = sizeof headings / sizeof *headings, .labels = 2};
  for (size_t i = 0; i < table.columns; i++)
    add_cell(&table, headings[i]);
  for (const replay_suggestion *each = suggested->items; each < suggested->items + suggested->count;
       each++) {
    if (of_routes != (each->route != NULL))
      continue;
    const replay_tally *tally = each->report.sections->tallies;
    add_cell(&table, each->title);
    add_cell(&table, each->rule);
    add_number(&table, tally->keys_denied);
    add_cell(&table, replay_share(tally->keys_denied, each->scope.keys.count).text);
    add_number(&table, tally->denied);
    add_cell(&table, replay_share(tally->denied, each->scope.requests.count).text);
  }
  return table;
}

void replay_table_free(replay_table *table) {
  for (size_t i = 0; i < table->count; i++)
    free(table->cells[i]);
  free(table->cells);
}
