/* Waiting in a queue, as a state machine that leaves sleeping and I/O to its owner.
 *
 * The first in the queue books its turn, however far off. Those behind it book only turns that are
 * due within LOOKAHEAD, each after the one ahead. That reaches high rates with coarse timers, and
 * bounds what a stalled process can release at once. A waiter that leaves passes its booking down
 * the queue, so the booking that is handed back is always the latest, which the store can undo.
 *
 * A newcomer passes those of lower priority who have nothing yet. One who has a far turn gives way
 * by itself: it gives up what it holds as if it were leaving, and steps behind the newcomer.
 *
 * A permit is taken with a waiter's first booking, and is the waiter's from then on.
 *
 * A call with several keys cannot book, since one user's far turn would hold a global limit for
 * everyone. Only the first in the queue asks, and asks again after retry_after. Meanwhile it has a
 * placeholder in the queue of the item that holds it up, so that later calls for that item alone do
 * not book ahead of it for ever. */
#ifndef TG_LIMITER_WAITER_H
#define TG_LIMITER_WAITER_H

#include <stdlib.h>

#include "limiter/wait_queue.h"
#include "store/plan.h"

#define LOOKAHEAD INT64_C(10000)
#define TG_PERMIT_POLL INT64_C(20000)

typedef struct booking {
  int64_t due;     /* on the waiters' clock */
  bool returnable; /* handing it back has not been tried */
  bool stale;      /* `result` does not describe the moment of release */
  tidegate_result result;
  tidegate_turn turn;
  int64_t units[TIDEGATE_MAX_CALL_LIMITS]; /* for each item */
} booking;

typedef enum call_kind {
  NO_CALL,
  BOOK,
  BOOK_AHEAD, /* from behind the first in the queue */
  PROBE,      /* peek, to learn at once if the timeout is too short */
  HAND_BACK,
  REFRESH, /* peek, for a result that describes the present */
  RENEW,
  RELEASE
} call_kind;

struct tidegate_waiter {
  tg_queue_member member; /* first, so that a member is its waiter */
  tidegate_waiter_options options;
  int64_t deadline;
  uint64_t shape; /* waiters that have the same can use each other's turns and permits */
  bool books;     /* its items have one key */
  bool unqueued;  /* the answer does not depend on anyone else: cost 0, or one that never fits */

  booking *held;  /* may cover only part of the cost, if it was inherited */
  booking *spare; /* nobody could use it, so it is to be handed back */
  booking *blank; /* for the call under way */
  call_kind under_way;
  bool probed;
  bool leaving;
  bool giving_way;
  int64_t retry_at;      /* when to ask again as first in the queue */
  int64_t look_ahead_at; /* when to ask again from behind */
  int64_t expected_at;   /* when its owner should next ask for a step */

  bool needs_permit;
  bool cap_is_full; /* and nothing else was in the way, when it last asked */
  bool has_news;    /* of a free permit, since it last asked */
  int64_t renew_at;
  tidegate_permit permit;
  tidegate_permit asked_permit; /* for the call under way */

  tidegate_waiter *placeholder; /* several keys only. It holds a place, and takes no steps */

  tidegate_call call;
  tidegate_result result;
  size_t count;
  tidegate_item *asked;  /* the items of the call under way */
  tidegate_item items[]; /* followed by `asked`, room for figures, and the keys */
};

/* How many of the process's waiters want a permit. */
extern atomic_size_t tg_permit_seekers;

void tg_permit_released(const tidegate_item *items, size_t count, bool was_waited_for,
                        int64_t remaining);

/* All that follows needs the queue's lock. */

static inline tidegate_waiter *waiter_of(tg_queue_member *member) {
  return (tidegate_waiter *)member;
}

static inline tidegate_waiter *first_in_queue(tidegate_waiter *self) {
  return self->member.queue ? waiter_of(self->member.queue->first) : self;
}

/* Either may be NULL. */
static inline bool outranks(tg_queue_member *one, tg_queue_member *other) {
  return one && other && waiter_of(one)->options.priority > waiter_of(other)->options.priority;
}

static inline bool is_letting_go(const tidegate_waiter *waiter) {
  return waiter->leaving || waiter->giving_way;
}

static inline bool covers(const booking *offer, const tidegate_waiter *waiter) {
  for (size_t i = 0; i < waiter->count; i++)
    if (offer->units[i] < waiter->items[i].cost)
      return false;
  return true;
}

static inline bool is_covered(const tidegate_waiter *waiter) {
  return waiter->held && covers(waiter->held, waiter);
}

static inline bool lacks_permit(const tidegate_waiter *waiter) {
  return waiter->needs_permit && !waiter->permit.id;
}

static inline int64_t next_renewal(const tidegate_waiter *self, int64_t now) {
  const tidegate_store *store = self->items->limiter->store;
  return tidegate_store_is_remote(store) ? now + tidegate_store_permit_ttl(store) / 3
                                         : TIDEGATE_NEVER;
}

static inline int64_t time_left(const tidegate_waiter *self, int64_t now) {
  return self->deadline == TIDEGATE_FOREVER ? TIDEGATE_FOREVER : tg_max(self->deadline - now, 0);
}

static inline void wake(tg_queue_member *member) {
  tidegate_waiter *waiter = waiter_of(member);
  if (!waiter || !waiter->options.wake) /* nobody, or a placeholder */
    return;
  waiter->expected_at = INT64_MIN;
  waiter->options.wake(waiter->options.context);
}

static inline void discard(booking **owned) {
  free(*owned);
  *owned = NULL;
}

static inline void leave_queue(tidegate_waiter *self) {
  if (!self->member.queue)
    return;
  wake(self->member.next);
  tg_queue_leave(&self->member);
}

/* For how much longer a queue is to leave a free permit to other processes. */
int64_t tg_permit_courtesy(uint64_t queue_id);

/* What to do next. */
tidegate_step tg_waiter_step(tidegate_waiter *self, int64_t now);

/* Takes in the store's answer, or NULL if the call failed. */
void tg_waiter_accept(tidegate_waiter *self, call_kind purpose, const tidegate_result *result,
                      int64_t now);

/* Moves each booking behind `self` up by one. Returns the one left over, or NULL. */
booking *tg_waiter_pass_down(tidegate_waiter *self, booking *offer);

/* Passes `offer` down, and keeps what is left over as `spare`, which must be free, if it can be
 * handed back. */
void tg_waiter_give_away(tidegate_waiter *self, booking *offer, int64_t now);

#endif
