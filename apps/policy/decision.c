#include "decision.h"

static void set_outcomes(policy_decision *self, policy_outcome outcome) {
  for (size_t i = 0; i < self->match->count; i++)
    self->outcomes[i] = outcome;
}

static void deny(policy_decision *self, const tidegate_result *result) {
  self->result = *result;
  set_outcomes(self, POLICY_UNCHARGED);
  self->stage = POLICY_DECIDED;
}

void policy_begin(policy_decision *self, const policy_match *match, int64_t timeout) {
  self->match = match;
  self->result = (tidegate_result){.allowed = true};
  self->permit.id = 0;
  self->next = match->enforced;
  self->stage =
      match->address && tidegate_store_may_block(match->store) ? POLICY_SCREENS : POLICY_CHARGES;
  self->call = (tidegate_call){
      .size = sizeof self->call, .patience = TIDEGATE_QUEUE_WITHIN, .timeout = timeout};
  set_outcomes(self, POLICY_ALLOWED);
  if (match->is_denied)
    deny(self, &(tidegate_result){.blocked = true, .retry_after = TIDEGATE_NEVER});
}

bool policy_next(policy_decision *self, policy_step *step) {
  const policy_match *match = self->match;
  if (self->stage == POLICY_CHARGES && !match->enforced)
    self->stage = POLICY_SHADOWS;
  if (self->stage == POLICY_SHADOWS && self->next == match->count)
    self->stage = POLICY_DECIDED;
  if (self->stage == POLICY_SCREENS) {
    self->query = (tidegate_query){
        .size = sizeof self->query, .store = match->store, .address = match->address};
    *step = (policy_step){.query = &self->query};
    return true;
  }
  bool enforces = self->stage == POLICY_CHARGES;
  self->call.items = match->items + (enforces ? 0 : self->next);
  self->call.count = enforces ? match->enforced : 1;
  self->call.figures = enforces ? self->figures : NULL;
  self->call.permit = enforces ? &self->permit : NULL;
  *step = (policy_step){.call = &self->call};
  return self->stage != POLICY_DECIDED;
}

static void blame(policy_decision *self) {
  const tidegate_figures *figures = self->figures;
  for (size_t i = 0; i < self->match->enforced; i++)
    for (size_t left = tidegate_limiter_rule(self->match->items[i].limiter)->count; left > 0;
         left--)
      if (figures++->denied)
        self->outcomes[i] = POLICY_DENIED;
}

tidegate_status policy_report(policy_decision *self, tidegate_status status,
                              const tidegate_result *result) {
  if (self->stage == POLICY_SHADOWS) {
    /* A shadow rule never stops a request, not even by failing. */
    self->outcomes[self->next++] = status            ? POLICY_UNCHARGED
                                   : result->allowed ? POLICY_ALLOWED
                                                     : POLICY_SHADOW_DENIED;
    self->result.degraded |= !status && self->match->enforced == 0 && result->degraded;
  } else if (self->stage == POLICY_SCREENS) {
    /* A peer that is only a name has no address to be blocked. */
    self->stage = POLICY_CHARGES;
    if (!status && result->blocked)
      deny(self, result);
  } else if (status) {
    self->stage = POLICY_DECIDED;
    return status;
  } else if (result->allowed) {
    self->result = *result;
    self->stage = POLICY_SHADOWS;
  } else {
    deny(self, result);
    blame(self);
  }
  return TIDEGATE_OK;
}

tidegate_status policy_run(policy_decision *self, tidegate_error *error) {
  tidegate_status status = TIDEGATE_OK;
  tidegate_result result;
  for (policy_step step; policy_next(self, &step);)
    status = policy_report(self,
                           step.call ? tidegate_perform(step.call, &result, error)
                                     : tidegate_ask(step.query, &result, error),
                           &result);
  return status;
}
