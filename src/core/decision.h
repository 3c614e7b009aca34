/* One operation over several limits, all or nothing, as a pure function of their states and the
 * time. A store reads the states, calls tg_decide, and writes back those that changed. */
#ifndef TG_CORE_DECISION_H
#define TG_CORE_DECISION_H

#include "core/limit.h"

/* One limit of one item. */
typedef struct tg_check {
  const tg_limit *limit;
  int64_t cost;     /* or delta; summed over all the checks that reach this state */
  tg_state before;  /* from the store. Counts must be within [0, TIDEGATE_MAX_COUNT] */
  tg_state after;   /* equal to `before` if there is nothing to write */
  tg_state booked;  /* HAND_BACK only: the state that the booking left, */
  tg_state restore; /* and the one that it found */
  tidegate_figures figures;
} tg_check;

typedef struct tg_decision {
  tidegate_operation operation;
  bool may_book;    /* whether the request may take a later turn */
  int64_t timeout;  /* the longest delay that it accepts, or TIDEGATE_FOREVER */
  int64_t argument; /* ADJUST: charged_at. PAUSE: the duration. HAND_BACK: when the turn comes */
  size_t count;
  tg_check checks[TIDEGATE_MAX_CALL_LIMITS];
} tg_decision;

/* Sets each check's `after` and `figures`, and the result. `now` must be a valid instant. */
void tg_decide(tg_decision *decision, int64_t now, tidegate_result *result);

#endif
