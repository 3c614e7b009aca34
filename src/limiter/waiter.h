/* Waiting in line, as a state machine that leaves sleeping and I/O to its owner.
 *
 * The first in line books its turn, however far off. Those behind it book only turns that are due
 * within LOOKAHEAD, each after the one ahead. That reaches high rates with coarse timers, and
 * bounds what a stalled process can release at once. A waiter that leaves passes its booking down
 * the line, so the booking that is handed back is always the latest, which the store can undo.
 *
 * A call with several items cannot book, since one user's far turn would hold a global limit for
 * everyone. Only the first in line asks, and asks again after retry_after. Meanwhile it has a
 * stand-in in the line of the item that holds it up, so that later calls for that item alone do not
 * book ahead of it for ever. */
#ifndef TG_LIMITER_WAITER_H
#define TG_LIMITER_WAITER_H

#include <stdlib.h>

#include "core/exact.h"
#include "core/limit.h"
#include "limiter/line.h"

#define LOOKAHEAD INT64_C(10000)

typedef struct booking {
  int64_t units;
  int64_t due;     /* on the waiters' clock */
  bool returnable; /* handing it back has not been tried */
  bool stale;      /* `result` does not describe the moment of release */
  tidegate_result result;
  tidegate_turn turn;
} booking;

typedef enum errand {
  NO_ERRAND,
  BOOK,
  BOOK_AHEAD, /* from behind the first in line */
  PROBE,      /* peek, to learn at once if the timeout is too short */
  HAND_BACK,
  REFRESH /* peek, for a result that describes the present */
} errand;

struct tidegate_waiter {
  tg_member member; /* first, so that a member is its waiter */
  tidegate_waiter_options options;
  int64_t deadline;
  int64_t cost;  /* of the one item, or 1 for several */
  bool unqueued; /* the answer does not depend on anyone else: cost 0, or one that never fits */

  booking *held;  /* may cover only part of the cost, if it was inherited */
  booking *spare; /* nobody could use it, so it is to be handed back */
  booking *blank; /* for the call under way */
  errand errand;
  bool probed;
  bool leaving;
  int64_t retry_at;      /* when to ask again as first in line */
  int64_t look_ahead_at; /* when to ask again from behind */
  int64_t expected_at;   /* when its owner should next ask for a step */

  tidegate_waiter *stand_in; /* several items only. It holds a place, and takes no steps */

  tidegate_call call;
  tidegate_result result;
  size_t count;
  tidegate_item *asked;  /* the items of the call under way */
  tidegate_item items[]; /* followed by `asked`, room for figures, and the keys */
};

/* All that follows needs the line's lock. */

static inline tidegate_waiter *waiter_of(tg_member *member) {
  return (tidegate_waiter *)member;
}

static inline tidegate_waiter *first_in_line(tidegate_waiter *self) {
  return self->member.line ? waiter_of(self->member.line->first) : self;
}

static inline bool is_covered(const tidegate_waiter *waiter) {
  return waiter->held && waiter->held->units >= waiter->cost;
}

static inline int64_t time_left(const tidegate_waiter *self, int64_t now) {
  return self->deadline == TIDEGATE_FOREVER ? TIDEGATE_FOREVER : tg_max(self->deadline - now, 0);
}

static inline void wake(tg_member *member) {
  tidegate_waiter *waiter = waiter_of(member);
  if (!waiter || !waiter->options.wake) /* nobody, or a stand-in */
    return;
  waiter->expected_at = INT64_MIN;
  waiter->options.wake(waiter->options.context);
}

static inline void discard(booking **owned) {
  free(*owned);
  *owned = NULL;
}

static inline void leave_line(tidegate_waiter *self) {
  if (!self->member.line)
    return;
  wake(self->member.next);
  tg_line_leave(&self->member);
}

/* What to do next. */
tidegate_step tg_waiter_step(tidegate_waiter *self, int64_t now);

/* Takes in the store's answer, or NULL if the call failed. */
void tg_waiter_accept(tidegate_waiter *self, errand purpose, const tidegate_result *result,
                      int64_t now);

/* Moves each booking behind `self` up by one. Returns the one left over, or NULL. */
booking *tg_waiter_pass_down(tidegate_waiter *self, booking *offer);

/* Passes `offer` down, and keeps what is left over as `spare`, which must be free, if it can be
 * handed back. */
void tg_waiter_give_away(tidegate_waiter *self, booking *offer, int64_t now);

#endif
