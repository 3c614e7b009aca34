/* The sentences and tables that the terminal and the page have in common. */
#ifndef TIDEGATE_REPLAY_SHOW_CONTENT_H
#define TIDEGATE_REPLAY_SHOW_CONTENT_H

#include <stdio.h>

#include "replay/report.h"
#include "replay/suggest.h"

typedef struct replay_sentence {
  char text[TIDEGATE_RULE_TEXT_SIZE];
} replay_sentence;

replay_sentence replay_say_traffic(const replay_report *report); /* how much, and from how many */
replay_sentence replay_say_span(const replay_report *report);
replay_sentence replay_say_limits(const tidegate_rule *rule);     /* without their algorithms */
replay_sentence replay_say_algorithms(const tidegate_rule *rule); /* each once, joined by "+" */
replay_sentence replay_say_run(const replay_report *report, const replay_section *section,
                               size_t run);
replay_sentence replay_say_sources(const replay_report *report);
replay_sentence replay_say_worst_burst(const replay_report *report, const replay_section *section);
replay_sentence replay_say_listed(const replay_report *report); /* whom `deny` refused, if any */
replay_sentence replay_say_usual_peaks(const replay_section *section);
replay_sentence replay_say_overrides(const replay_report *report, const replay_section *section);
replay_sentence replay_say_own_limit(const replay_report *report, const replay_section *section,
                                     uint32_t key);
/* How many keys were hit beyond the first `shown`, over those runs. Empty if none. */
replay_sentence replay_say_others(const replay_section *section, size_t first_run, size_t run_count,
                                  size_t shown);
/* The first REPLAY_NAMED that a run hit hardest, or "nobody". */
#define REPLAY_NAMED 3
replay_sentence replay_say_whom(const replay_report *report, const replay_section *section,
                                size_t run);
replay_sentence replay_say_legend(const replay_report *report); /* of the outcomes table */

/* "seconds", "milliseconds" and so on. */
const char *replay_unit_name(int digits);

/* "denied", or "would deny" for a shadow. */
const char *replay_denial_verb(const replay_section *section);

/* "client", or "key" where a rule's keys are not addresses. */
const char *replay_key_noun(const replay_section *section);

#define REPLAY_MOST_COLUMNS 12

/* The first row is the heading. Cells are printable UTF-8. */
typedef struct replay_table {
  size_t columns;
  size_t labels; /* so many columns are text, and the rest are figures */
  char **cells;  /* row after row */
  size_t count, room;
} replay_table;

/* A row for each run of each rule. A wide one also has what other rules refused. */
replay_table replay_table_outcomes(const replay_report *report, bool is_wide);

/* Has only its heading if nothing was denied. */
replay_table replay_table_hardest_hit(const replay_report *report, const replay_section *section,
                                      size_t first_run, size_t run_count, size_t first_row,
                                      size_t end_row);

/* Of the levels, or of the rules for routes. */
replay_table replay_table_suggestions(const replay_suggestions *suggested, bool of_routes);

#define REPLAY_ROUTES_BASIS                                                                        \
  "On each of these paths, a few clients made most of the requests. Its rule allows twice what "   \
  "any other client needed there, or is the loose one if there were too few others. Check whom "   \
  "it hits before you use it. This policy has those rules, for serve and for nginx:"

void replay_table_free(replay_table *table);

/* ---- charts.c ---- */

/* The page's charts: SVG that stretches to fit, with its labels in HTML so that they do not. */

/* Bars of offered requests, split by what each run denied. The style sheet shows one run's.
 * `verb` is the word for a denial. Each chart is followed by a folded table of its values. */
void replay_chart_bars(FILE *out, const replay_chart *chart, size_t run_count, const char *verb);

/* Whether other rules denied any of its requests, which then have a colour and a column. */
#define REPLAY_REFUSED "stopped by another rule"
bool replay_chart_has_refusals(const replay_chart *chart);

/* Lines of the running totals: the offered requests, and each run's. */
void replay_chart_totals(FILE *out, const replay_chart *chart, size_t run_count);

#endif
