/* Taking an admission's steps, and those that follow its decision: corrections and permits. */
#include <stdlib.h>

#include "admission/admission.h"
#include "base/error.h"
#include "base/exact.h"
#include "limiter/limiter.h"
#include "os/os.h"

_Static_assert(sizeof(tg_admission_step) <= sizeof((tidegate_admission_step *)0)->opaque,
               "a step has too little room");

/* ---- Corrections ---- */

/* The debit from which a refund comes next: the newest that has anything left. */
static tg_debit *newest_debit(tg_charge *charge) {
  while (charge->later_count && !charge->later[charge->later_count - 1].units)
    charge->later_count--;
  return charge->later_count ? &charge->later[charge->later_count - 1] : &charge->first;
}

/* Sets the charge's next correction, which may be 0, and returns its charged_at. */
static int64_t next_correction(tg_charge *charge, int64_t *delta) {
  const tg_debit *debit = newest_debit(charge);
  *delta = tg_max(charge->due - charge->paid, -debit->units);
  return *delta < 0 ? debit->charged_at : TIDEGATE_JUST_NOW;
}

/* One call makes all the corrections that have the same charged_at. */
static bool write_correction(tidegate_admission *self, tidegate_admission_step *step) {
  uint64_t charges = 0;
  int64_t charged_at = 0, deltas[TIDEGATE_MAX_CHARGES];
  size_t count = 0, limits = 0;
  for (uint64_t left = self->must_correct & self->charged & ~self->correcting; left;
       left &= left - 1) {
    tg_charge *charge = tg_first_charge(self, left);
    int64_t delta, instant = next_correction(charge, &delta);
    size_t own_limits = charge->view.item.limiter->rule.count;
    if (!delta)
      self->must_correct &= ~tg_lowest(left);
    if (!delta || (count && instant != charged_at) ||
        limits + own_limits > TIDEGATE_MAX_CALL_LIMITS)
      continue;
    charges |= tg_lowest(left);
    charged_at = instant;
    deltas[count++] = delta;
    limits += own_limits;
    charge->paid += delta;
    newest_debit(charge)->units += tg_min(delta, 0);
  }
  if (!charges)
    return false;
  self->correcting |= charges;
  tg_admission_write_call(self, step, TG_TO_CORRECT, TIDEGATE_ADJUST, charges)->charged_at =
      charged_at;
  for (size_t i = 0; i < count; i++)
    ((tg_admission_step *)step->opaque)->items[i].cost = deltas[i];
  return true;
}

/* Without memory for the record, the units stay charged. */
static void add_debit(tg_charge *charge, tg_debit debit) {
  size_t count = charge->later_count;
  if (!(count & (count - 1))) {
    tg_debit *grown = realloc(charge->later, (2 * count + 1) * sizeof *grown);
    if (!grown)
      return;
    charge->later = grown;
  }
  charge->later[charge->later_count++] = debit;
}

/* One that failed may have reached the store, so it is not made again. */
static tidegate_status take_correction(tidegate_admission *self, const tg_admission_step *step,
                                       tidegate_status status, const tidegate_result *result) {
  self->correcting &= ~step->charges;
  if (status != TIDEGATE_OK)
    return step->charges & self->settled & ~self->shadows ? status : TIDEGATE_OK;
  tg_admission_take_figures(self, step->charges, result, step->figures);
  const tidegate_item *item = step->items;
  for (uint64_t left = step->charges; left; left &= left - 1, item++)
    if (item->cost > 0)
      add_debit(tg_first_charge(self, left), (tg_debit){item->cost, result->charged_at});
  return TIDEGATE_OK;
}

static bool write_failure(tidegate_admission *self, tidegate_admission_step *step) {
  uint64_t charge = tg_lowest(self->unrecorded_failures & self->charged);
  if (!charge)
    return false;
  self->unrecorded_failures &= ~charge;
  tg_admission_write_call(self, step, TG_TO_RECORD_FAILURE, TIDEGATE_ADJUST, charge);
  tidegate_item *item = ((tg_admission_step *)step->opaque)->items;
  item->limiter = item->limiter->failure_counter;
  item->cost = tg_first_charge(self, charge)->due;
  return true;
}

/* ---- Permits ---- */

/* False if no permit is to be released. */
static bool write_release(tidegate_admission *self, tidegate_admission_step *step) {
  uint64_t holder = tg_lowest(self->holders & self->must_release);
  if (!holder)
    return false;
  const tg_charge *charge = tg_first_charge(self, holder);
  tg_admission_write_call(self, step, TG_TO_RELEASE, TIDEGATE_RELEASE, charge->batch)->figures =
      NULL;
  ((tg_admission_step *)step->opaque)->permit = charge->permit;
  self->holders &= ~holder;
  self->state.holds_permits = self->holders;
  return true;
}

/* ---- Ending ---- */

void tidegate_admission_end(tidegate_admission *self) {
  tg_deciding_stop(self);
  self->must_release |= tg_all_charges(self);
}

void tidegate_admission_abandon(tidegate_admission *self) {
  tidegate_admission_end(self);
  tg_deciding_abandon(self);
  for (tidegate_admission_step step; self->holders && write_release(self, &step);)
    tg_release_without_waiting(step.call);
}

void tidegate_admission_close(tidegate_admission *self) {
  if (!self)
    return;
  if (self->holders || self->wait)
    tidegate_admission_abandon(self);
  for (size_t i = 0; i < self->state.count; i++) {
    if (self->charges[i]->later)
      free(self->charges[i]->later);
    free(self->charges[i]);
  }
  if (self->charges != self->few)
    free(self->charges);
  free(self);
}

/* ---- Taking the steps ---- */

bool tidegate_admission_next(tidegate_admission *self, tidegate_admission_step *step) {
  return tg_deciding_next(self, step) ||
         (self->must_correct & self->charged && write_correction(self, step)) ||
         write_failure(self, step) || write_release(self, step);
}

tidegate_status tidegate_admission_report(tidegate_admission *self, tidegate_admission_step *step,
                                          tidegate_status status, const tidegate_result *result) {
  tg_admission_step *own = (tg_admission_step *)step->opaque;
  switch (own->purpose) {
  case TG_TO_CHECK_BLOCK:
  case TG_TO_CHECK_FAILURES:
  case TG_TO_CHARGE:
  case TG_TO_WAIT:
    return tg_deciding_report(self, own, status, result);
  case TG_TO_CORRECT:
    return take_correction(self, own, status, result);
  case TG_TO_RECORD_FAILURE:
  case TG_TO_RELEASE:
    break;
  }
  return TIDEGATE_OK;
}

/* Takes steps until there is a sleep, which is left in `step`, or none is left. */
static bool perform_until_sleep(tidegate_admission *self, tidegate_admission_step *step,
                                tidegate_status *failure, tidegate_error *error) {
  while (tidegate_admission_next(self, step)) {
    if (step->action >= TIDEGATE_ACTION_DELAY)
      return true;
    tidegate_result result;
    tidegate_error cause;
    tidegate_status status = step->call ? tidegate_perform(step->call, &result, &cause)
                                        : tidegate_ask(step->query, &result, &cause);
    if (status != TIDEGATE_OK && *failure == TIDEGATE_OK && error)
      *error = cause;
    status = tidegate_admission_report(self, step, status, &result);
    *failure = *failure == TIDEGATE_OK ? status : *failure;
  }
  return false;
}

tidegate_status tidegate_admission_perform(tidegate_admission *self, int64_t *sleep,
                                           tidegate_error *error) {
  tidegate_status failure = TIDEGATE_OK;
  tidegate_admission_step step;
  *sleep = perform_until_sleep(self, &step, &failure, error) ? tg_max(step.sleep, 1) : 0;
  return failure;
}

static void set_event(void *event) {
  tg_event_set(event);
}

static void sleep_through(tg_event *event, const tidegate_admission_step *step) {
  int64_t end = tg_add_saturating(tg_os_steady(), step->sleep), left = step->sleep;
  do
    tg_event_wait(event, left);
  while (step->action == TIDEGATE_ACTION_DELAY && (left = end - tg_os_steady()) > 0);
}

tidegate_status tidegate_admission_run(tidegate_admission *self, tidegate_error *error) {
  tidegate_status failure = TIDEGATE_OK;
  tidegate_admission_step step;
  bool may_wait = self->pending & self->waiting_kind;
  if (!may_wait && !perform_until_sleep(self, &step, &failure, error))
    return failure;
  tg_event event;
  if (!tg_event_open(&event)) {
    tidegate_admission_cancel(self);
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  }
  /* A cancelled thread would leave its place in a wait queue for ever. */
  int cancellation;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  tidegate_admission_set_wake(self, set_event, &event, NULL);
  if (!may_wait)
    sleep_through(&event, &step);
  while (perform_until_sleep(self, &step, &failure, error))
    sleep_through(&event, &step);
  tidegate_admission_set_wake(self, NULL, NULL, NULL);
  tg_event_close(&event);
  pthread_setcancelstate(cancellation, NULL);
  return failure;
}
