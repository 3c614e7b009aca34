/* One operation over several limits, all or nothing, as a pure function of their states and the
 * time. A store reads the states, calls tg_decide, and writes back those that changed. */
#ifndef TG_CORE_DECISION_H
#define TG_CORE_DECISION_H

#include "core/limit.h"
#include "core/records.h"

/* What a hand-back needs to know of one limit's part in a booking. */
typedef struct tg_booking {
  tg_state found, left;
} tg_booking;

/* One limit of one item. */
typedef struct tg_check {
  const tg_limit *limit;
  int64_t cost;        /* or delta; summed over all the checks that reach this state */
  uint8_t item, index; /* in the call, and in the item's rule */
  uint8_t position;    /* of a cap, among all the limits of the caller's items */
  bool has_no_room;    /* for a cap: the store cannot keep one more holder */
  bool is_settled;     /* the store has made the change itself, and `before` shows it */
  tg_state before;     /* from the store */
  tg_state after;      /* equal to `before` if it has not changed */
  tidegate_figures figures;
  tg_records records; /* from the store, if the family has any. The decision changes them */
} tg_check;

typedef struct tg_decision {
  tidegate_operation operation;
  bool may_book; /* whether the request may take a later turn */
  bool may_strike;
  uint64_t no_strike_items; /* a bit for each, as in tidegate_call */
  bool is_refused;          /* elsewhere, so it takes nothing, whatever these limits say */
  int64_t timeout;          /* the longest delay that it accepts, or TIDEGATE_FOREVER */
  int64_t argument; /* ADJUST: charged_at. PAUSE: the duration. HAND_BACK: when the turn comes */
  const tg_booking *bookings; /* HAND_BACK: one for each check */
  int64_t holder;             /* of a permit, as the store knows it */
  int64_t epoch;              /* the store's. RELEASE: the permit's */
  size_t count;
  tg_check checks[TIDEGATE_MAX_CALL_LIMITS];
} tg_decision;

/* Sets each check's `after` and `figures`, and the result. `now` must be a valid instant. */
void tg_decide(tg_decision *decision, int64_t now, tidegate_result *result);

/* Takes one limit's figures into the members of a result that describe the state. `remaining`
 * starts as INT64_MAX, and must be made 0 at the end if `banned` is set. */
TG_INLINE void tg_result_include(tidegate_result *result, tg_family family, int64_t count,
                                 const tidegate_figures *figures) {
  if (family == TG_BAN) {
    result->banned |= figures->reset_after > 0;
  } else if (figures->remaining < result->remaining) {
    result->remaining = figures->remaining;
    result->limit = count;
    result->used = figures->used;
  }
  result->reset_after = tg_max(result->reset_after, figures->reset_after);
  result->next_after = tg_max(result->next_after, figures->next_after);
}

/* Sums up the checks' figures in the members of the result that describe the state. */
void tg_decision_sum_up(const tg_decision *decision, tidegate_result *result);

/* For a check of an ACQUIRE that was allowed. */
tg_booking tg_booking_of(const tg_check *check);

static inline bool tg_check_changed(const tg_check *check) {
  return !tg_state_equal(check->before, check->after) ||
         (tg_has_records(check->limit->family) && tg_records_differ(&check->records));
}

#endif
