/* --decisions: a CSV row for each request. */
#ifndef REPLAY_SHOW_DECISIONS_H
#define REPLAY_SHOW_DECISIONS_H

#include <stdio.h>

#include "replay/report.h"

typedef struct replay_verdict {
  const tidegate_result *result;
  bool limited;               /* it met a rule, so the result has figures */
  const char *const *deniers; /* the names of a policy's rules */
  size_t denier_count;
} replay_verdict;

void replay_decisions_header(FILE *out, const replay_report *report);
void replay_decisions_row(FILE *out, const replay_report *report, size_t run,
                          replay_request request, const replay_verdict *verdict);

#endif
