/* Waiting in line, as a state machine that leaves sleeping and I/O to its owner.
 *
 * The first in line books its turn, however far off. Those behind it book only turns that are due
 * within LOOKAHEAD, each after the one ahead. That reaches high rates with coarse timers, and
 * bounds what a stalled process can release at once. A waiter that leaves passes its booking down
 * the line, so the booking that is handed back is always the latest, which the store can undo.
 *
 * A call with several items cannot book, since one user's far turn would hold a global limit for
 * everyone. Only the first in line asks, and asks again after retry_after. */
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/exact.h"
#include "limiter/line.h"
#include "limiter/store.h"

#define LOOKAHEAD INT64_C(10000)
/* How late an event loop may be before its waiters are passed, and how often others check. */
#define STALL TIDEGATE_SECOND
#define STALL_CHECK (STALL / 4)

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

  tidegate_call call;
  tidegate_result result;
  size_t count;
  tidegate_item *asked;  /* the items of the call under way */
  tidegate_item items[]; /* followed by `asked`, then by the keys */
};

static tidegate_waiter *waiter_of(tg_member *member) {
  return (tidegate_waiter *)member;
}

static tidegate_waiter *first_in_line(tidegate_waiter *self) {
  return self->member.line ? waiter_of(self->member.line->first) : self;
}

static bool is_covered(const tidegate_waiter *waiter) {
  return waiter->held && waiter->held->units >= waiter->cost;
}

static int64_t time_left(const tidegate_waiter *self, int64_t now) {
  return self->deadline == TIDEGATE_FOREVER ? TIDEGATE_FOREVER : tg_max(self->deadline - now, 0);
}

static void wake(tg_member *member) {
  tidegate_waiter *waiter = waiter_of(member);
  if (!waiter)
    return;
  waiter->expected_at = INT64_MIN;
  waiter->options.wake(waiter->options.context);
}

static void discard(booking **owned) {
  free(*owned);
  *owned = NULL;
}

static void leave_line(tidegate_waiter *self) {
  if (!self->member.line)
    return;
  wake(self->member.next);
  tg_line_leave(&self->member);
}

/* ---- Passing a booking on ---- */

/* Moves each booking behind `self` up by one. Returns the one left over, or NULL. A booking that
 * can still be handed back does not go to an unbooked waiter of another cost, who does better to
 * book afresh. */
static booking *pass_down(tidegate_waiter *self, booking *offer) {
  for (tg_member *at = self->member.next; self->count == 1 && at && offer; at = at->next) {
    tidegate_waiter *heir = waiter_of(at);
    if (heir->leaving || heir->errand == REFRESH || offer->due > heir->deadline)
      continue;
    booking *held = heir->held;
    if (held && (offer->units < heir->cost || offer->due > held->due))
      continue;
    if (!held && offer->returnable && offer->units != heir->cost)
      break;
    offer->stale = true;
    heir->held = offer;
    offer = held;
    wake(at);
    wake(at->next);
  }
  return offer;
}

/* `spare` is free whenever this is called, since handing back comes before any other step. */
static void give_away(tidegate_waiter *self, booking *offer, int64_t now) {
  offer->returnable = offer->returnable && offer->due > now;
  self->spare = pass_down(self, offer);
  if (self->spare && !(self->spare->returnable && self->spare->due > now))
    discard(&self->spare);
}

/* ---- Steps ---- */

/* Every item costs `cost`, or its own if that is negative. */
static tidegate_step ask(tidegate_waiter *self, errand purpose, int64_t cost, int64_t timeout) {
  for (size_t i = 0; i < self->count; i++) {
    self->asked[i] = self->items[i];
    if (cost >= 0)
      self->asked[i].cost = cost;
  }
  bool books = purpose == BOOK || purpose == BOOK_AHEAD;
  self->errand = purpose;
  self->call =
      (tidegate_call){.size = sizeof self->call,
                      .operation = books                  ? TIDEGATE_ACQUIRE
                                   : purpose == HAND_BACK ? TIDEGATE_HAND_BACK
                                                          : TIDEGATE_PEEK,
                      .patience = self->count == 1 ? TIDEGATE_TURN_WITHIN : TIDEGATE_QUEUE_WITHIN,
                      .items = self->asked,
                      .count = self->count,
                      .timeout = timeout,
                      .turn = purpose == HAND_BACK ? &self->spare->turn
                              : books              ? &self->blank->turn
                                                   : NULL,
                      .figures = purpose == HAND_BACK ? NULL : self->options.figures};
  return (tidegate_step){.kind = TIDEGATE_STEP_CALL, .call = &self->call};
}

static tidegate_step finish(tidegate_waiter *self) {
  self->leaving = true;
  leave_line(self);
  return (tidegate_step){.kind = TIDEGATE_STEP_DONE, .result = &self->result};
}

/* Takes a stopped loop's waiters out of the line. They join again at its end if the loop resumes.
 */
static void pass_stalled_loop(tidegate_waiter *self, int64_t now) {
  tg_line *line = self->member.line;
  const tidegate_waiter *first = waiter_of(line->first);
  const void *loop = first->options.loop;
  if (!loop || loop == self->options.loop || first->expected_at > now)
    return;
  line->overdue_since = tg_min(line->overdue_since, now);
  if (now - line->overdue_since < STALL)
    return;
  for (tg_member *at = line->first, *next; at; at = next) {
    next = at->next;
    if (waiter_of(at)->options.loop == loop) {
      wake(at);
      leave_line(waiter_of(at));
    }
  }
}

/* Whether the waiter just ahead is on another event loop, which nobody else may be watching. */
static bool must_watch(const tidegate_waiter *self) {
  const tidegate_waiter *ahead = waiter_of(self->member.previous);
  return ahead && ahead->options.loop && ahead->options.loop != self->options.loop;
}

static tidegate_step sleep_until(const tidegate_waiter *self, int64_t instant, int64_t now) {
  if (must_watch(self))
    instant = tg_min(instant, now + STALL_CHECK);
  return (tidegate_step){.kind = TIDEGATE_STEP_SLEEP,
                         .sleep = instant == TIDEGATE_FOREVER ? instant : instant - now};
}

static tidegate_step ask_for_rest(tidegate_waiter *self, errand purpose, int64_t timeout) {
  /* The blank from opening is gone only if the waiter booked and then lost its turn in a fork.
   * With no memory for another, it is denied. */
  if (!self->blank && !(self->blank = malloc(sizeof *self->blank)))
    return finish(self);
  return ask(self, purpose, self->held ? self->cost - self->held->units : -1, timeout);
}

static tidegate_step await_turn(tidegate_waiter *self, int64_t now) {
  if (now < self->held->due)
    return sleep_until(self, self->held->due, now);
  if (self->member.previous && now < self->deadline)
    return sleep_until(self, self->deadline, now);
  if (self->held->stale)
    return ask(self, REFRESH, 0, 0);
  self->result = self->held->result;
  discard(&self->held);
  return finish(self);
}

static bool may_look_ahead(tidegate_waiter *self, int64_t now) {
  const tidegate_waiter *first = first_in_line(self);
  return self->count == 1 && is_covered(waiter_of(self->member.previous)) && is_covered(first) &&
         first->held->due >= now - LOOKAHEAD;
}

static tidegate_step seek_turn(tidegate_waiter *self, int64_t now) {
  int64_t left = time_left(self, now);
  if (!self->member.previous)
    return now < self->retry_at ? sleep_until(self, self->retry_at, now)
                                : ask_for_rest(self, BOOK, left);
  /* Out of time, it takes any room that is there, unless the first in line is waiting for that
   * room. Merely standing behind another thread's call must not be a denial. */
  if (left == 0)
    return ask_for_rest(self, first_in_line(self)->retry_at > now ? PROBE : BOOK_AHEAD, 0);
  if (may_look_ahead(self, now))
    return now < self->look_ahead_at
               ? sleep_until(self, tg_min(self->look_ahead_at, self->deadline), now)
               : ask_for_rest(self, BOOK_AHEAD, tg_min(left, LOOKAHEAD));
  if (!self->probed && left != TIDEGATE_FOREVER)
    return ask_for_rest(self, PROBE, left);
  return sleep_until(self, self->deadline, now);
}

static tidegate_step next_step(tidegate_waiter *self, int64_t now) {
  if (self->errand != NO_ERRAND)
    return (tidegate_step){.kind = TIDEGATE_STEP_CALL, .call = &self->call};
  if (self->leaving && self->held && !self->spare) {
    booking *held = self->held;
    self->held = NULL;
    give_away(self, held, now);
  }
  if (self->spare)
    return ask(self, HAND_BACK, 0, 0);
  if (self->leaving)
    return finish(self);
  if (must_watch(self))
    pass_stalled_loop(self, now);
  return is_covered(self) ? await_turn(self, now) : seek_turn(self, now);
}

/* ---- Answers ---- */

static void deny(tidegate_waiter *self, const tidegate_result *result, int64_t retry_after) {
  self->result = *result;
  self->result.allowed = false;
  self->result.delay = 0;
  self->result.retry_after = retry_after;
  self->leaving = true;
}

static void accept_booking(tidegate_waiter *self, const tidegate_result *result, int64_t now) {
  booking *made = self->blank;
  self->blank = NULL;
  made->units = self->count == 1 ? self->asked->cost : 1;
  made->due = now + result->delay;
  made->returnable = made->stale = result->delay > 0;
  made->result = *result;
  if (is_covered(self)) { /* by an inheritance while the call was under way */
    give_away(self, made, now);
    return;
  }
  if (self->held) {
    made->units += self->held->units;
    made->due = tg_max(made->due, self->held->due);
    made->stale = true;
    discard(&self->held);
  }
  self->held = made;
  wake(self->member.next);
}

static void accept_denial(tidegate_waiter *self, errand purpose, const tidegate_result *result,
                          int64_t now) {
  int64_t wait = result->retry_after;
  if (purpose == PROBE)
    wait = tg_max(wait, tg_max(first_in_line(self)->retry_at, now) - now);
  self->probed = true;
  if (is_covered(self))
    return;
  if (wait > tg_min(time_left(self, now), TG_HORIZON))
    deny(self, result, wait);
  else if (purpose == BOOK)
    self->retry_at = now + wait;
  else if (purpose == BOOK_AHEAD)
    self->look_ahead_at = now + tg_max(wait - LOOKAHEAD, 1);
}

static void accept(tidegate_waiter *self, errand purpose, const tidegate_result *result,
                   int64_t now) {
  if (purpose == HAND_BACK) {
    booking *spare = self->spare;
    self->spare = NULL;
    spare->returnable = false;
    /* If the call failed, the turn may have gone back, so nobody else may have it. */
    free(result && !result->allowed && !result->degraded ? pass_down(self, spare) : spare);
  }
  if (!result) {
    self->leaving = true;
  } else if (purpose == REFRESH) {
    tidegate_result *present = &self->held->result;
    const tidegate_result booked = *present;
    *present = *result;
    present->degraded |= booked.degraded;
    present->charged_at = booked.charged_at;
    self->held->stale = false;
  } else if (purpose == PROBE || (purpose != HAND_BACK && !result->allowed)) {
    accept_denial(self, purpose, result, now);
  } else if (purpose != HAND_BACK) {
    accept_booking(self, result, now);
  }
}

/* ---- The public calls ---- */

static void lock(tidegate_waiter *self) {
  if (tg_line_lock(&self->member))
    return;
  /* After a fork, the turns are the parent's. */
  discard(&self->held);
  discard(&self->spare);
  self->errand = NO_ERRAND;
}

static tidegate_waiter *copy_items(const tidegate_item *items, size_t count) {
  size_t size = sizeof(tidegate_waiter) + 2 * count * sizeof *items;
  for (size_t i = 0; i < count; i++)
    size += items[i].key_length;
  tidegate_waiter *self = calloc(1, size);
  if (!self)
    return NULL;
  self->count = count;
  self->asked = self->items + count;
  char *keys = (char *)(self->asked + count);
  for (size_t i = 0; i < count; i++) {
    self->items[i] = items[i];
    self->items[i].key = keys;
    if (items[i].key_length)
      memcpy(keys, items[i].key, items[i].key_length);
    keys += items[i].key_length;
  }
  return self;
}

static bool needs_no_line(const tg_decision *decision) {
  bool free_of_cost = true;
  for (size_t i = 0; i < decision->count; i++) {
    if (decision->checks[i].cost > decision->checks[i].limit->most_cost)
      return true;
    free_of_cost &= decision->checks[i].cost == 0;
  }
  return free_of_cost;
}

tidegate_waiter *tidegate_waiter_open(const tidegate_item *items, size_t count,
                                      const tidegate_waiter_options *options, int64_t now,
                                      tidegate_error *error) {
  if (!options || options->size != sizeof *options || !options->wake) {
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "a waiter needs options with size and wake set");
    return NULL;
  }
  tidegate_call call = {.size = sizeof call,
                        .patience = TIDEGATE_QUEUE_WITHIN,
                        .items = items,
                        .count = count,
                        .timeout = options->timeout};
  tg_plan plan;
  uint64_t line_id;
  if (tg_plan_make(&call, &plan, error) != TIDEGATE_OK ||
      tg_line_id(items, count, &line_id, error) != TIDEGATE_OK)
    return NULL;
  tidegate_waiter *self = copy_items(items, count);
  booking *blank = malloc(sizeof *blank);
  bool joined = false;
  if (self && blank) {
    self->blank = blank;
    self->member.line_id = line_id;
    self->options = *options;
    self->deadline = tg_add_saturating(now, options->timeout);
    self->cost = count == 1 ? items->cost : 1;
    self->unqueued = needs_no_line(&plan.decision);
    self->retry_at = self->look_ahead_at = INT64_MIN;
    self->expected_at = now;
    lock(self);
    joined = self->unqueued || tg_line_join(&self->member);
    tg_line_unlock(&self->member);
  }
  if (joined)
    return self;
  free(self);
  free(blank);
  tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  return NULL;
}

tidegate_step tidegate_waiter_next(tidegate_waiter *waiter, int64_t now) {
  lock(waiter);
  /* If there is no memory to join again, it goes on alone: the store still keeps the limit. */
  if (!waiter->member.line && !waiter->unqueued && !waiter->leaving)
    tg_line_join(&waiter->member);
  if (waiter->member.line && !waiter->member.previous)
    waiter->member.line->overdue_since = TIDEGATE_NEVER;
  tidegate_step step = next_step(waiter, now);
  waiter->expected_at = tg_add_saturating(now, step.sleep);
  tg_line_unlock(&waiter->member);
  return step;
}

void tidegate_waiter_report(tidegate_waiter *waiter, const tidegate_result *result, int64_t now) {
  lock(waiter);
  errand purpose = waiter->errand;
  waiter->errand = NO_ERRAND;
  if (purpose != NO_ERRAND)
    accept(waiter, purpose, result, now);
  tg_line_unlock(&waiter->member);
}

void tidegate_waiter_give_up(tidegate_waiter *waiter) {
  lock(waiter);
  waiter->leaving = true;
  tg_line_unlock(&waiter->member);
}

void tidegate_waiter_close(tidegate_waiter *waiter) {
  if (!waiter)
    return;
  lock(waiter);
  if (waiter->held) {
    waiter->held->returnable = false;
    waiter->held = pass_down(waiter, waiter->held);
  }
  leave_line(waiter);
  tg_line_unlock(&waiter->member);
  free(waiter->held);
  free(waiter->spare);
  free(waiter->blank);
  free(waiter);
}
