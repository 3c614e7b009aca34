/* What a waiter does next. */
#include "limiter/waiter.h"

/* How late an event loop may be before its waiters are passed, and how often others check. */
#define STALL TIDEGATE_SECOND
#define STALL_CHECK (STALL / 4)

static tidegate_operation operation_for(call_kind purpose) {
  return purpose == BOOK || purpose == BOOK_AHEAD ? TIDEGATE_ACQUIRE
         : purpose == HAND_BACK                   ? TIDEGATE_HAND_BACK
         : purpose == RENEW                       ? TIDEGATE_RENEW
         : purpose == RELEASE                     ? TIDEGATE_RELEASE
                                                  : TIDEGATE_PEEK;
}

/* To book or probe, each item costs what the booking in hand lacks. Otherwise it costs nothing. */
static tidegate_step ask(tidegate_waiter *self, call_kind purpose, int64_t timeout) {
  tidegate_operation operation = operation_for(purpose);
  bool books = operation == TIDEGATE_ACQUIRE;
  for (size_t i = 0; i < self->count; i++) {
    self->asked[i] = self->items[i];
    int64_t lacking = tg_max(self->items[i].cost - (self->held ? self->held->units[i] : 0), 0);
    self->asked[i].cost = books || purpose == PROBE ? lacking : 0;
  }
  self->under_way = purpose;
  self->has_news = false;
  self->asked_permit = purpose == RENEW || purpose == RELEASE ? self->permit : (tidegate_permit){0};
  self->call =
      (tidegate_call){.size = sizeof self->call,
                      .operation = operation,
                      .patience = self->books ? TIDEGATE_TURN_WITHIN : TIDEGATE_QUEUE_WITHIN,
                      .items = self->asked,
                      .count = self->count,
                      .timeout = timeout,
                      .turn = purpose == HAND_BACK ? &self->spare->turn
                              : books              ? &self->blank->turn
                                                   : NULL,
                      .figures = purpose == HAND_BACK ? NULL : self->options.figures,
                      .permit = &self->asked_permit,
                      .no_strike = true,
                      .no_permit = !lacks_permit(self) || (purpose == PROBE && timeout > 0)};
  return (tidegate_step){.kind = TIDEGATE_STEP_CALL, .call = &self->call};
}

static tidegate_step finish(tidegate_waiter *self) {
  self->leaving = true;
  leave_queue(self);
  return (tidegate_step){.kind = TIDEGATE_STEP_DONE, .result = &self->result};
}

/* Takes a stopped loop's waiters out of the queue. They join again at its end if the loop resumes.
 */
static void pass_stalled_loop(tidegate_waiter *self, int64_t now) {
  tg_wait_queue *queue = self->member.queue;
  const tidegate_waiter *first = waiter_of(queue->first);
  const void *loop = first->options.loop;
  if (!loop || loop == self->options.loop || first->expected_at > now)
    return;
  queue->overdue_since = tg_min(queue->overdue_since, now);
  if (now - queue->overdue_since < STALL)
    return;
  for (tg_queue_member *at = queue->first, *next; at; at = next) {
    next = at->next;
    if (waiter_of(at)->options.loop == loop) {
      wake(at);
      leave_queue(waiter_of(at));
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
  if (self->permit.id)
    instant = tg_min(instant, self->renew_at);
  return (tidegate_step){.kind = TIDEGATE_STEP_SLEEP,
                         .sleep = instant == TIDEGATE_FOREVER ? instant : instant - now};
}

static tidegate_step ask_for_rest(tidegate_waiter *self, call_kind purpose, int64_t timeout,
                                  int64_t now) {
  int64_t courtesy =
      lacks_permit(self) && purpose != PROBE ? tg_permit_courtesy(self->member.queue_id) : 0;
  if (courtesy && now < self->deadline)
    return sleep_until(self, tg_min(now + courtesy, self->deadline), now);
  /* The blank from opening is gone only if the waiter booked and then lost its turn in a fork.
   * With no memory for another, it is denied. */
  if (!self->blank && !(self->blank = malloc(sizeof *self->blank)))
    return finish(self);
  return ask(self, purpose, timeout);
}

static tidegate_step await_turn(tidegate_waiter *self, int64_t now) {
  if (now < self->held->due)
    return sleep_until(self, self->held->due, now);
  if (self->member.previous && now < self->deadline)
    return sleep_until(self, self->deadline, now);
  if (self->held->stale)
    return ask(self, REFRESH, 0);
  self->result = self->held->result;
  discard(&self->held);
  if (self->needs_permit)
    *self->options.permit = self->permit;
  self->permit.id = 0;
  return finish(self);
}

static bool may_look_ahead(tidegate_waiter *self, int64_t now) {
  const tidegate_waiter *first = first_in_queue(self);
  return self->books && is_covered(waiter_of(self->member.previous)) && is_covered(first) &&
         first->held->due >= now - LOOKAHEAD;
}

static tidegate_step seek_turn(tidegate_waiter *self, int64_t now) {
  int64_t left = time_left(self, now);
  if (!self->member.previous)
    return now < self->retry_at ? sleep_until(self, self->retry_at, now)
                                : ask_for_rest(self, BOOK, left, now);
  /* Out of time, it takes any room that is there, unless the first in the queue is waiting for that
   * room. Merely standing behind another thread's call must not be a denial. */
  if (left == 0)
    return ask_for_rest(self, first_in_queue(self)->retry_at > now ? PROBE : BOOK_AHEAD, 0, now);
  if (outranks(&self->member, self->member.previous)) /* who is about to start, or to give way */
    return sleep_until(self, self->deadline, now);
  if (may_look_ahead(self, now))
    return now < self->look_ahead_at
               ? sleep_until(self, tg_min(self->look_ahead_at, self->deadline), now)
               : ask_for_rest(self, BOOK_AHEAD, tg_min(left, LOOKAHEAD), now);
  if (!self->probed && left != TIDEGATE_FOREVER)
    return ask_for_rest(self, PROBE, left, now);
  return sleep_until(self, self->deadline, now);
}

static void step_back(tidegate_waiter *self) {
  tg_queue_member *member = &self->member;
  wake(member->previous); /* who may have to give way next */
  wake(member->next);
  while (outranks(member->next, member))
    tg_queue_move(member, member->next);
  self->giving_way = false;
  self->retry_at = self->look_ahead_at = INT64_MIN;
}

tidegate_step tg_waiter_step(tidegate_waiter *self, int64_t now) {
  if (self->under_way != NO_CALL)
    return (tidegate_step){.kind = TIDEGATE_STEP_CALL, .call = &self->call};
  self->giving_way |= outranks(self->member.next, &self->member) &&
                      !(is_covered(self) && self->held->due <= now + LOOKAHEAD);
  if (is_letting_go(self) && self->held && !self->spare) {
    booking *held = self->held;
    self->held = NULL;
    tg_waiter_give_away(self, held, now);
  }
  if (self->spare)
    return ask(self, HAND_BACK, 0);
  if (self->permit.id && (is_letting_go(self) || now >= self->renew_at))
    return ask(self, is_letting_go(self) ? RELEASE : RENEW, 0);
  if (self->leaving)
    return finish(self);
  if (self->giving_way)
    step_back(self);
  if (must_watch(self))
    pass_stalled_loop(self, now);
  return is_covered(self) ? await_turn(self, now) : seek_turn(self, now);
}

/* ---- Permits ---- */

/* Who gets a permit that has been freed.
 *
 * Its own process hears at once, and the others only by asking every TG_PERMIT_POLL. A process that
 * always had another use for its permit would starve them, so now and then its waiters stand back
 * for a little longer than that. */

#define COURTESY (TG_PERMIT_POLL * 5 / 4)
#define COURTESY_EVERY (20 * COURTESY)

atomic_size_t tg_permit_seekers;

/* When each queue last began to stand back. A queue's mutex covers its place here. */
static struct {
  uint64_t queue_id;
  int64_t since;
} courtesies[16 * TG_QUEUE_MUTEXES];

#define COURTESY_OF(queue_id) courtesies[(queue_id) % (sizeof courtesies / sizeof *courtesies)]

int64_t tg_permit_courtesy(uint64_t queue_id) {
  return COURTESY_OF(queue_id).queue_id == queue_id
             ? tg_max(COURTESY_OF(queue_id).since + COURTESY - tg_os_steady(), 0)
             : 0;
}

static void consider_courtesy(uint64_t queue_id) {
  int64_t now = tg_os_steady();
  if (now - COURTESY_OF(queue_id).since < COURTESY_EVERY)
    return;
  COURTESY_OF(queue_id).queue_id = queue_id;
  COURTESY_OF(queue_id).since = now;
}

void tg_permit_released(const tidegate_item *items, size_t count, bool was_waited_for,
                        int64_t remaining) {
  tg_queue_member visitor = {0};
  if ((!was_waited_for && !tg_permit_seekers) ||
      tg_queue_id(items, count, &visitor.queue_id, NULL) != TIDEGATE_OK)
    return;
  const tg_table *table = items->limiter->store->table;
  tg_queue_lock(&visitor);
  if (remaining <= 1 && !(table && table->region.file.number < 0))
    consider_courtesy(visitor.queue_id);
  tg_queue_member *at = tg_queue_first(visitor.queue_id);
  while (at && !lacks_permit(waiter_of(at)))
    at = at->next;
  if (at) {
    waiter_of(at)->retry_at = waiter_of(at)->look_ahead_at = INT64_MIN;
    waiter_of(at)->has_news = true;
    wake(at);
  }
  tg_queue_unlock(&visitor);
}
