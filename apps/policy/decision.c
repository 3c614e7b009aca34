#include "decision.h"

static tidegate_status acquire(const tidegate_item *items, size_t count, int64_t timeout,
                               tidegate_figures *figures, tidegate_permit *permit,
                               tidegate_result *result, tidegate_error *error) {
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_ACQUIRE,
                        .patience = TIDEGATE_QUEUE_WITHIN,
                        .timeout = timeout,
                        .items = items,
                        .count = count,
                        .figures = figures,
                        .permit = permit};
  return tidegate_perform(&call, result, error);
}

static void blame(const policy_match *match, policy_decision *decision) {
  const tidegate_figures *figures = decision->figures;
  for (size_t i = 0; i < match->enforced; i++)
    for (size_t left = tidegate_limiter_rule(match->items[i].limiter)->count; left > 0; left--)
      if (figures++->denied)
        decision->outcomes[i] = POLICY_DENIED;
}

tidegate_status policy_decide(const policy_match *match, int64_t timeout, policy_decision *decision,
                              tidegate_error *error) {
  decision->result = (tidegate_result){.allowed = true};
  decision->permit.id = 0;
  if (match->enforced > 0) {
    tidegate_status status = acquire(match->items, match->enforced, timeout, decision->figures,
                                     &decision->permit, &decision->result, error);
    if (status != TIDEGATE_OK)
      return status;
  }
  for (size_t i = 0; i < match->count; i++)
    decision->outcomes[i] = decision->result.allowed ? POLICY_ALLOWED : POLICY_UNCHARGED;
  if (!decision->result.allowed) {
    blame(match, decision);
    return TIDEGATE_OK;
  }
  for (size_t i = match->enforced; i < match->count; i++) {
    /* A shadow rule never stops a request, not even by failing. */
    tidegate_result result;
    if (acquire(&match->items[i], 1, timeout, NULL, NULL, &result, NULL) != TIDEGATE_OK) {
      decision->outcomes[i] = POLICY_UNCHARGED;
      continue;
    }
    decision->outcomes[i] = result.allowed ? POLICY_ALLOWED : POLICY_SHADOW_DENIED;
    decision->result.degraded |= match->enforced == 0 && result.degraded;
  }
  return TIDEGATE_OK;
}
