/* The steps that lead up to the endpoint: blocks, the enforced charges, shadows, and the wait. */
#include <stdlib.h>

#include "admission/admission.h"
#include "base/exact.h"
#include "core/cap.h"
#include "os/os.h"

static uint64_t take_first(uint64_t *set) {
  uint64_t first = tg_lowest(*set);
  *set &= ~first;
  return first;
}

/* How much longer the request may wait for these charges. */
static int64_t time_left(const tidegate_admission *self, uint64_t charges) {
  int64_t timeout = -1;
  for (uint64_t left = charges; left; left &= left - 1) {
    const tidegate_charge_options *options = &tg_first_charge(self, left)->options;
    if (options->has_timeout && (timeout < 0 || options->timeout < timeout))
      timeout = options->timeout;
  }
  timeout = timeout < 0 ? self->timeout : timeout;
  return timeout == TIDEGATE_FOREVER ? timeout : tg_max(timeout - self->state.waited, 0);
}

/* ---- Stopping early ---- */

static void undo(tidegate_admission *self, uint64_t charges) {
  tg_admission_set_due(self, charges, 0);
  self->refunded |= charges;
  self->must_release |= charges;
  self->unjudged &= ~charges;
  self->state.needs_response = self->unjudged;
}

void tidegate_admission_refund(tidegate_admission *self) {
  tg_deciding_stop(self);
  undo(self, tg_all_charges(self) & ~self->final);
}

static void deny(tidegate_admission *self, uint64_t deniers, const tidegate_result *result) {
  self->state.is_denied = true;
  self->state.is_blocked = !deniers;
  self->deniers = deniers;
  self->denial = *result;
  tidegate_admission_refund(self);
}

void tidegate_admission_block(tidegate_admission *self) {
  deny(self, 0, &(tidegate_result){.blocked = true, .retry_after = TIDEGATE_NEVER});
}

void tidegate_admission_cancel(tidegate_admission *self) {
  if (!self->pending && !self->wait && !self->is_deciding)
    return;
  tg_deciding_stop(self);
  bool is_queued = false;
  for (uint64_t left = self->latest & self->charged & ~self->shadows; left; left &= left - 1)
    is_queued |= tg_first_charge(self, left)->view.result.delay > 0;
  self->must_release |= self->latest;
  if (!is_queued)
    undo(self, self->latest & ~self->final);
}

/* ---- Writing steps ---- */

static void write_block_check(tidegate_admission *self, tidegate_admission_step *step) {
  tg_admission_step *own = (tg_admission_step *)step->opaque;
  own->purpose = TG_TO_CHECK_BLOCK;
  own->override = NULL;
  own->heeds_block = true;
  own->query = (tidegate_query){.size = sizeof own->query, .store = self->store};
  step->action = TIDEGATE_ACTION_QUERY;
  step->call = NULL;
  step->query = &own->query;
  if (self->must_check_address) {
    self->must_check_address = false;
    own->query.address = self->address;
    return;
  }
  /* The first override that is found stands, so the key itself comes first. */
  uint64_t *set = self->must_check_key     ? &self->must_check_key
                  : self->must_check_token ? &self->must_check_token
                                           : &self->must_check_alias;
  own->charges = take_first(set);
  const tg_charge *charge = tg_first_charge(self, own->charges);
  const tidegate_item *item = &charge->view.item;
  bool is_alias = set == &self->must_check_alias;
  size_t start = set == &self->must_check_token ? charge->token : 0;
  own->query.limiter = item->limiter;
  own->query.key = is_alias ? charge->options.alias : (const char *)item->key + start;
  own->query.key_length = is_alias ? charge->options.alias_length : item->key_length - start;
  own->query.override = is_alias && charge->options.alias_is_unproven ? NULL : &own->override;
  own->heeds_block = set != &self->must_check_key || charge->options.is_unlimited;
}

/* Attempts that are still under way, or that the server failed, fill the limit too. A denial is a
 * strike only if the key's failures alone would have caused it. */
static void write_failures_check(tidegate_admission *self, tidegate_admission_step *step) {
  tg_admission_write_call(self, step, TG_TO_CHECK_FAILURES, TIDEGATE_PEEK,
                          take_first(&self->must_check_failures));
  tidegate_item *item = ((tg_admission_step *)step->opaque)->items;
  item->limiter = item->limiter->failure_counter;
}

static void write_charge(tidegate_admission *self, tidegate_admission_step *step,
                         uint64_t charges) {
  self->pending &= ~charges;
  tidegate_call *call =
      tg_admission_write_call(self, step, TG_TO_CHARGE, TIDEGATE_ACQUIRE, charges);
  /* A shadow that would wait books its turn, which is all that waiting would have changed. */
  call->patience = charges & self->waiting_kind ? TIDEGATE_TURN_WITHIN : TIDEGATE_QUEUE_WITHIN;
  call->timeout = time_left(self, charges);
  call->no_permit = call->no_strike = tg_first_charge(self, charges)->options.is_preflight;
  for (uint64_t left = charges, item = 1; left & self->spared; left &= left - 1, item <<= 1)
    call->no_strike_items |= tg_lowest(left) & self->spared ? item : 0;
}

static void write_delay(tidegate_admission *self, tidegate_admission_step *step) {
  step->action = TIDEGATE_ACTION_DELAY;
  step->sleep = self->delay;
  self->state.waited += self->delay;
  self->delay_ends_at = self->now + self->delay;
  self->delay = 0;
}

/* ---- Taking results ---- */

/* Without memory for this, the permit lapses if the work outlasts its time to live. */
static void keep_renewed(const tidegate_admission *self, uint64_t charges,
                         const tidegate_permit *permit) {
  tidegate_item items[TIDEGATE_MAX_CHARGES];
  size_t count = 0;
  for (uint64_t left = charges; left; left &= left - 1)
    items[count++] = tg_first_charge(self, left)->view.item;
  tidegate_keep_renewed(items, count, permit);
}

static void take_allowance(tidegate_admission *self, uint64_t charges,
                           const tidegate_result *result, const tidegate_permit *permit) {
  for (uint64_t left = charges; left; left &= left - 1) {
    tg_charge *charge = tg_first_charge(self, left);
    charge->view.outcome = TIDEGATE_ALLOWED;
    charge->batch = charges;
    charge->paid = charge->view.item.cost;
    charge->first = (tg_debit){charge->paid, result->charged_at};
  }
  self->charged |= charges;
  if (permit->id) {
    tg_first_charge(self, charges)->permit = *permit;
    self->holders |= tg_lowest(charges);
    self->state.holds_permits = true;
    if (self->store->kind->keep_renewed)
      keep_renewed(self, charges, permit);
  }
  if (!(charges & (self->shadows | self->must_release)))
    self->delay = result->delay;
}

/* Under a list of failures, what fills a limit besides its failures is attempts that are under way,
 * and those are about to be refunded. Their client is told to try again as if a cap were full. */
static void shorten_wait(tg_charge *charge) {
  for (size_t i = 0; i < charge->view.item.limiter->rule.count; i++) {
    tidegate_figures *figures = &charge->figures[i];
    figures->retry_after = tg_min(figures->retry_after, TG_CAP_RETRY_AFTER);
    figures->next_after = tg_min(figures->next_after, TG_CAP_RETRY_AFTER);
  }
}

static void take_denial(tidegate_admission *self, uint64_t charges, const tidegate_result *result) {
  self->state.has_denials = true;
  if (charges & self->shadows) {
    tg_first_charge(self, charges)->view.outcome = TIDEGATE_SHADOW_DENIED;
    return;
  }
  uint64_t brief = result->banned || result->blocked ? 0 : charges & self->has_room_for_failures;
  tidegate_result denial = *result;
  denial.retry_after = brief ? 0 : denial.retry_after;
  for (uint64_t left = charges; left; left &= left - 1) {
    tg_charge *charge = tg_first_charge(self, left);
    if (brief & tg_lowest(left) && charge->options.failures)
      shorten_wait(charge);
    bool denies = charges == tg_lowest(charges);
    for (size_t i = 0; i < charge->view.item.limiter->rule.count; i++) {
      denies |= charge->figures[i].denied;
      denial.retry_after = tg_max(denial.retry_after, charge->figures[i].retry_after);
    }
    charge->view.outcome = denies ? TIDEGATE_DENIED : TIDEGATE_UNCHARGED;
  }
  for (uint64_t left = brief ? charges : 0; left; left &= left - 1)
    tg_first_charge(self, left)->view.result = denial;
  deny(self, charges, &denial);
}

static void take_decision(tidegate_admission *self, uint64_t charges, const tidegate_result *result,
                          const tidegate_figures *figures, const tidegate_permit *permit) {
  tg_admission_take_figures(self, charges, result, figures);
  if (result->allowed)
    take_allowance(self, charges, result, permit);
  else
    take_denial(self, charges, result);
}

static tidegate_status take_error(tidegate_admission *self, uint64_t charges,
                                  tidegate_status status) {
  for (uint64_t left = charges; left; left &= left - 1)
    tg_first_charge(self, left)->view.status = status;
  if (charges & self->shadows)
    return TIDEGATE_OK;
  tidegate_admission_cancel(self);
  return status;
}

/* ---- Waiting for a turn ---- */

static void end_wait(tidegate_admission *self) {
  tidegate_waiter_close(self->wait->waiter);
  free(self->wait);
  self->wait = NULL;
}

static bool begin_wait(tidegate_admission *self, tidegate_admission_step *step, uint64_t charges) {
  const tidegate_call *call =
      tg_admission_write_call(self, step, TG_TO_WAIT, TIDEGATE_ACQUIRE, charges);
  tidegate_result result;
  if (tidegate_acquire_if_free(call->items, call->count, call->figures, &result)) {
    self->pending &= ~charges;
    take_decision(self, charges, &result, call->figures, &(tidegate_permit){0});
    return true;
  }
  tg_waiting *wait = malloc(sizeof *wait);
  if (!wait)
    return false;
  wait->charges = charges;
  wait->began = tg_os_steady();
  wait->has_given_up = false;
  tidegate_waiter_options options = {.size = sizeof options,
                                     .timeout = time_left(self, charges),
                                     .wake = self->wake,
                                     .context = self->wake_context,
                                     .loop = self->loop,
                                     .figures = wait->figures,
                                     .permit = &wait->permit,
                                     .priority = tg_first_charge(self, charges)->options.priority};
  wait->waiter = tidegate_waiter_open(call->items, call->count, &options, wait->began, NULL);
  if (!wait->waiter) {
    free(wait);
    return false;
  }
  self->pending &= ~charges;
  self->wait = wait;
  return true;
}

/* False if the wait is over. */
static bool write_wait(tidegate_admission *self, tidegate_admission_step *step) {
  tg_waiting *wait = self->wait;
  int64_t now = tg_os_steady();
  tidegate_step next = tidegate_waiter_next(wait->waiter, now);
  if (next.kind != TIDEGATE_STEP_DONE) {
    tg_admission_step *own = (tg_admission_step *)step->opaque;
    own->purpose = TG_TO_WAIT;
    own->charges = wait->charges;
    self->is_deciding = next.kind == TIDEGATE_STEP_CALL;
    step->action = self->is_deciding ? TIDEGATE_ACTION_CALL : TIDEGATE_ACTION_WAIT;
    step->call = next.call;
    step->query = NULL;
    step->sleep = next.sleep;
    return true;
  }
  self->state.waited += now - wait->began;
  if (!wait->has_given_up) {
    wait->has_given_up = true; /* so that a denial leaves the finished waiter alone */
    take_decision(self, wait->charges, next.result, wait->figures, &wait->permit);
  }
  end_wait(self);
  return false;
}

/* ---- The order of the steps ---- */

bool tg_deciding_next(tidegate_admission *self, tidegate_admission_step *step) {
  if (self->is_deciding)
    return false;
  self->now = tg_max(self->now, self->delay_ends_at);
  if (self->wait && write_wait(self, step))
    return true;
  uint64_t enforced = self->pending & ~self->shadows;
  if (self->must_check_address || self->must_check_key || self->must_check_token ||
      self->must_check_alias) {
    write_block_check(self, step);
  } else if (self->must_check_failures) {
    write_failures_check(self, step);
  } else if (enforced & ~self->waiting_kind) {
    write_charge(self, step, enforced & ~self->waiting_kind);
  } else if (self->delay && (enforced || !self->pending)) {
    /* A turn is booked only after any delay, or the work would not start at that turn. */
    write_delay(self, step);
    return true;
  } else if (enforced && begin_wait(self, step, enforced)) {
    return tg_deciding_next(self, step);
  } else if (enforced) {
    /* No waiter could be had. The same call without one has the fault, or is the best there is. */
    self->waiting_kind &= ~enforced;
    write_charge(self, step, enforced);
  } else if (self->pending) {
    write_charge(self, step, tg_lowest(self->pending));
  } else {
    return false;
  }
  self->is_deciding = true;
  return true;
}

tidegate_status tg_deciding_report(tidegate_admission *self, tg_admission_step *step,
                                   tidegate_status status, const tidegate_result *result) {
  bool is_ok = status == TIDEGATE_OK;
  self->is_deciding = false;
  switch (step->purpose) {
  case TG_TO_CHECK_BLOCK:
    /* This fails for a peer that is only a name, which no block can cover. */
    if (is_ok && result->blocked && step->heeds_block)
      deny(self, 0, result);
    else if (is_ok && step->override && !(step->charges & (self->must_release | self->refunded)))
      tg_admission_override(self, step->charges, step->override);
    return TIDEGATE_OK;
  case TG_TO_CHECK_FAILURES:
    if (is_ok && result->allowed)
      self->has_room_for_failures |= step->charges;
    else if (is_ok && !result->unavailable)
      self->spared &= ~step->charges;
    return TIDEGATE_OK;
  case TG_TO_WAIT: {
    bool is_awaited = !self->wait->has_given_up;
    tidegate_waiter_report(self->wait->waiter, is_ok ? result : NULL, tg_os_steady());
    return is_ok || !is_awaited ? TIDEGATE_OK : take_error(self, step->charges, status);
  }
  default:
    if (!is_ok)
      return take_error(self, step->charges, status);
    take_decision(self, step->charges, result, step->figures, &step->permit);
    return TIDEGATE_OK;
  }
}

void tg_deciding_stop(tidegate_admission *self) {
  self->must_check_address = false;
  self->must_check_key = self->must_check_token = self->must_check_alias = 0;
  self->pending = self->must_check_failures = 0;
  self->delay = 0;
  if (self->wait && !self->wait->has_given_up) {
    self->wait->has_given_up = true;
    tidegate_waiter_give_up(self->wait->waiter);
  }
}

void tg_deciding_abandon(tidegate_admission *self) {
  if (self->wait && !self->is_deciding)
    end_wait(self);
}
