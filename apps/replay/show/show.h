/* What a replay prints: a finished report in three forms, and each decision as it is made. */
#ifndef REPLAY_SHOW_SHOW_H
#define REPLAY_SHOW_SHOW_H

#include <stdio.h>

#include "replay/suggest.h"

void replay_show_terminal(FILE *out, const replay_report *report, bool colour);
void replay_show_json(FILE *out, const replay_report *report);

void replay_show_suggestions(FILE *out, const replay_suggestions *suggested, bool colour);
void replay_show_suggestions_json(FILE *out, const replay_suggestions *suggested);

/* One page, which has no script and loads nothing. `sources` are the paths that were read. Unless
 * `suggested` is NULL, the report is of the one that is proposed. */
void replay_show_page(FILE *out, const replay_report *report, const replay_suggestions *suggested,
                      const replay_notes *notes, char *const *sources, size_t source_count);

typedef struct replay_verdict {
  const tidegate_result *result;
  bool limited;               /* it met a rule, so the result has figures */
  const char *const *deniers; /* the names of a policy's rules */
  size_t denier_count;
} replay_verdict;

/* --decisions: a CSV row for each request. */
void replay_decisions_header(FILE *out, const replay_report *report);
void replay_decisions_row(FILE *out, const replay_report *report, size_t run,
                          replay_request request, const replay_verdict *verdict);

#endif
