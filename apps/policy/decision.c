#include "policy.h"

enum { SCREENS_ADDRESS, SCREENS_KEYS, CHARGES, DECIDED, RENEWS, REFUNDS, RELEASES };

static void set_outcomes(policy_decision *self, policy_outcome outcome) {
  for (size_t i = 0; i < self->match->count; i++)
    self->outcomes[i] = outcome;
}

static void deny(policy_decision *self, const tidegate_result *result) {
  self->result = *result;
  self->stage = DECIDED;
}

static void enter(policy_decision *self, int stage) {
  stage = stage == SCREENS_KEYS && self->match->count == self->match->total ? CHARGES : stage;
  self->stage = stage;
  self->next = stage == SCREENS_KEYS ? self->match->count : 0;
}

void policy_begin(policy_decision *self, const policy_match *match, int64_t timeout) {
  self->match = match;
  self->result = (tidegate_result){.allowed = true};
  self->holds_permits = false;
  self->call = (tidegate_call){.size = sizeof self->call,
                               .patience = TIDEGATE_QUEUE_WITHIN,
                               .timeout = timeout,
                               .no_strike = match->is_preflight,
                               .no_permit = match->is_preflight};
  set_outcomes(self, POLICY_UNCHARGED);
  enter(self,
        match->address && tidegate_store_may_block(match->store) ? SCREENS_ADDRESS : SCREENS_KEYS);
  if (match->is_denied)
    deny(self, &(tidegate_result){.blocked = true, .retry_after = TIDEGATE_NEVER});
}

void policy_renew(policy_decision *self) {
  enter(self, self->holds_permits ? RENEWS : DECIDED);
}

static bool has_failed(const config_statuses *failures, const int *statuses, size_t count) {
  for (size_t i = 0; i < count; i++)
    if ((size_t)statuses[i] < 8 * sizeof *failures &&
        failures->words[statuses[i] / 64] >> statuses[i] % 64 & 1)
      return true;
  return false;
}

void policy_end(policy_decision *self, const int *statuses, size_t count) {
  self->refunds = 0;
  for (size_t i = 0; count && i < self->match->count; i++) {
    const config_statuses *failures = self->match->rules[i]->failures;
    self->refunds |= (uint64_t)(failures && !has_failed(failures, statuses, count)) << i;
  }
  enter(self, self->refunds || self->holds_permits ? REFUNDS : DECIDED);
}

void policy_undo(policy_decision *self) {
  self->refunds = UINT64_MAX;
  enter(self, REFUNDS);
}

/* ---- Steps ---- */

/* The enforced items make one call, and each shadow another. */
static size_t first_of_call(const policy_decision *self) {
  return self->next < self->match->enforced ? 0 : self->next;
}

static size_t size_of_call(const policy_decision *self) {
  return self->next < self->match->enforced ? self->match->enforced : 1;
}

static bool has_step(const policy_decision *self) {
  size_t at = self->next;
  switch (self->stage) {
  case REFUNDS:
    return self->outcomes[at] == POLICY_ALLOWED && self->refunds >> at & 1;
  case RENEWS:
  case RELEASES:
    return self->outcomes[at] == POLICY_ALLOWED && at == first_of_call(self) &&
           self->permits[at].id;
  default:
    return true;
  }
}

static void write_call(policy_decision *self) {
  static const tidegate_operation operations[] = {[CHARGES] = TIDEGATE_ACQUIRE,
                                                  [RENEWS] = TIDEGATE_RENEW,
                                                  [REFUNDS] = TIDEGATE_ADJUST,
                                                  [RELEASES] = TIDEGATE_RELEASE};
  const policy_match *match = self->match;
  tidegate_call *call = &self->call;
  size_t first = first_of_call(self);
  call->operation = operations[self->stage];
  call->items = match->items + first;
  call->labels = match->labels + first;
  call->count = size_of_call(self);
  call->figures = self->stage == CHARGES && first < match->enforced ? self->figures : NULL;
  call->permit = &self->permits[first];
  if (self->stage != REFUNDS)
    return;
  self->item = match->items[self->next];
  self->item.cost = -self->item.cost;
  call->items = &self->item;
  call->count = 1;
  call->charged_at = self->charged_at[first];
}

bool policy_is_done(policy_decision *self) {
  while (self->stage != DECIDED && self->stage != SCREENS_ADDRESS) {
    size_t end = self->stage == SCREENS_KEYS ? self->match->total : self->match->count;
    if (self->next < end && has_step(self))
      break;
    if (++self->next >= end)
      enter(self, self->stage == SCREENS_KEYS ? CHARGES
                  : self->stage == REFUNDS    ? RELEASES
                                              : DECIDED);
  }
  return self->stage == DECIDED;
}

bool policy_next(policy_decision *self, policy_step *step) {
  const policy_match *match = self->match;
  if (policy_is_done(self))
    return false;
  if (self->stage >= CHARGES) {
    write_call(self);
    *step = (policy_step){.call = &self->call};
    return true;
  }
  self->query = (tidegate_query){.size = sizeof self->query, .store = match->store};
  if (self->stage == SCREENS_ADDRESS) {
    self->query.address = match->address;
  } else {
    self->query.limiter = match->items[self->next].limiter;
    self->query.key = match->items[self->next].key;
    self->query.key_length = match->items[self->next].key_length;
  }
  *step = (policy_step){.query = &self->query};
  return true;
}

static void blame(policy_decision *self) {
  const tidegate_figures *figures = self->figures;
  for (size_t i = 0; i < self->match->enforced; i++)
    for (size_t left = tidegate_limiter_rule(self->match->items[i].limiter)->count; left > 0;
         left--)
      if (figures++->denied)
        self->outcomes[i] = POLICY_DENIED;
}

static void take_charge(policy_decision *self, const tidegate_result *result) {
  size_t first = self->next, end = first + size_of_call(self);
  bool is_shadow = first >= self->match->enforced;
  self->charged_at[first] = result->charged_at;
  self->holds_permits |= result->allowed && self->permits[first].id;
  if (is_shadow)
    self->result.degraded |= self->match->enforced == 0 && result->degraded;
  else
    self->result = *result;
  for (; self->next < end && (result->allowed || is_shadow); self->next++)
    self->outcomes[self->next] = result->allowed ? POLICY_ALLOWED : POLICY_SHADOW_DENIED;
  if (!result->allowed && !is_shadow) {
    deny(self, result);
    blame(self);
  }
}

/* Only the enforced rules' charge can fail a request. A peer that is only a name has no address to
 * screen, and a shadow rule stops nothing. */
tidegate_status policy_report(policy_decision *self, tidegate_status status,
                              const tidegate_result *result) {
  if (self->stage < CHARGES && status == TIDEGATE_OK && result->blocked) {
    deny(self, result);
  } else if (self->stage == SCREENS_ADDRESS) {
    enter(self, SCREENS_KEYS);
  } else if (self->stage == CHARGES && status == TIDEGATE_OK) {
    take_charge(self, result);
  } else if (self->stage == CHARGES && self->next < self->match->enforced) {
    deny(self, &(tidegate_result){0});
    return status;
  } else {
    self->next++;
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
