/* A decision as an HTTP answer. */
#include <string.h>

#include "policy.h"

static int64_t after(int64_t duration, int64_t passed) {
  return duration > passed ? duration - passed : 0;
}

static void skip_delay(policy_decision *decision) {
  tidegate_result *result = &decision->result;
  tidegate_figures *figures = decision->figures;
  for (size_t i = 0; i < decision->match->enforced; i++)
    for (size_t left = tidegate_limiter_rule(decision->match->items[i].limiter)->count; left--;
         figures++) {
      figures->reset_after = after(figures->reset_after, result->delay);
      figures->next_after = after(figures->next_after, result->delay);
      figures->remaining += !figures->remaining && !figures->next_after;
    }
  result->next_after = after(result->next_after, result->delay);
  result->remaining += !result->remaining && !result->next_after;
  result->reset_after = after(result->reset_after, result->delay);
  result->now += result->delay;
  result->delay = 0;
}

static void add_header(tidegate_answer *answer, const char *name, const char *value) {
  answer->headers[answer->header_count++] = (tidegate_header){name, value};
}

/* The application never sees a denied request, so it cannot add these. */
static void let_page_read(tidegate_answer *answer, const char *origin) {
  add_header(answer, "Access-Control-Allow-Origin", origin);
  add_header(answer, "Access-Control-Expose-Headers",
             "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, "
             "X-RateLimit-Reset");
  add_header(answer, "Vary", "Origin");
  if (strcmp(origin, "*") != 0)
    add_header(answer, "Access-Control-Allow-Credentials", "true");
}

bool policy_answer(policy_decision *decision, tidegate_answer *answer) {
  const policy_match *match = decision->match;
  if (decision->result.delay)
    skip_delay(decision);
  if (tidegate_answer_format(match->items, match->enforced, &decision->result, decision->figures,
                             answer) != TIDEGATE_OK)
    return false;
  if (!decision->result.allowed && match->origin)
    let_page_read(answer, match->origin);
  return true;
}
