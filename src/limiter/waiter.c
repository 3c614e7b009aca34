/* A waiter's life, from joining a queue to leaving it. */
#include "limiter/waiter.h"

#include <string.h>

#include "base/error.h"
#include "base/sized.h"
#include "limiter/limiter.h"

static void lock(tidegate_waiter *self) {
  if (tg_queue_lock(&self->member))
    return;
  /* After a fork, the turns and the permit are the parent's. */
  self->permit.id = 0;
  discard(&self->held);
  discard(&self->spare);
  self->under_way = NO_CALL;
}

static bool has_nothing_yet(const tidegate_waiter *self) {
  return !self->held && !self->spare && !self->permit.id &&
         (self->under_way == NO_CALL || self->under_way == PROBE);
}

static bool join(tidegate_waiter *self) {
  tg_queue_member *member = &self->member;
  if (!tg_queue_join(member))
    return false;
  tg_queue_member *ahead = member->previous;
  while (outranks(member, ahead) && has_nothing_yet(waiter_of(ahead)))
    ahead = ahead->previous;
  tg_queue_move(member, ahead);
  if (outranks(member, ahead))
    wake(ahead);
  return true;
}

static void withdraw_placeholder(tidegate_waiter *self) {
  if (!self->placeholder)
    return;
  lock(self->placeholder);
  leave_queue(self->placeholder);
  tg_queue_unlock(&self->placeholder->member);
  free(self->placeholder);
  self->placeholder = NULL;
}

/* The item whose limit demands the longest wait, going by the last answer. */
static const tidegate_item *slowest_item(const tidegate_waiter *self) {
  const tidegate_figures *figures = self->options.figures;
  const tidegate_item *slowest = self->items;
  int64_t longest = 0;
  for (const tidegate_item *item = self->items; item < self->items + self->count; item++)
    for (size_t i = 0; i < item->limiter->rule.count; i++, figures++)
      if (figures->retry_after > longest) {
        longest = figures->retry_after;
        slowest = item;
      }
  return slowest;
}

/* Call with no queue locked. Without memory for a placeholder, the waiter only loses its
 * precedence. */
static void place_placeholder(tidegate_waiter *self) {
  uint64_t queue_id;
  if (tg_queue_id(slowest_item(self), 1, &queue_id, NULL) != TIDEGATE_OK)
    return;
  if (self->placeholder && self->placeholder->member.queue_id != queue_id)
    withdraw_placeholder(self);
  tidegate_waiter *placeholder = self->placeholder;
  if (!placeholder) {
    placeholder = self->placeholder = calloc(1, sizeof *placeholder);
    if (!placeholder)
      return;
    placeholder->member.queue_id = queue_id;
    placeholder->options.loop = self->options.loop;
    placeholder->options.priority = self->options.priority;
    placeholder->leaving = true; /* so that it inherits nothing */
  }
  lock(placeholder);
  placeholder->retry_at = placeholder->expected_at = self->retry_at;
  if (!placeholder->member.queue)
    join(placeholder);
  tg_queue_unlock(&placeholder->member);
}

static tidegate_waiter *copy_items(const tidegate_item *items, size_t count, size_t limits) {
  size_t size =
      sizeof(tidegate_waiter) + 2 * count * sizeof *items + limits * sizeof(tidegate_figures);
  for (size_t i = 0; i < count; i++)
    size += items[i].key_length;
  tidegate_waiter *self = calloc(1, size);
  if (!self)
    return NULL;
  self->count = count;
  self->asked = self->items + count;
  self->options.figures = (tidegate_figures *)(self->asked + count);
  char *keys = (char *)(self->options.figures + limits);
  for (size_t i = 0; i < count; i++) {
    self->items[i] = items[i];
    self->items[i].key = keys;
    if (items[i].key_length)
      memcpy(keys, items[i].key, items[i].key_length);
    keys += items[i].key_length;
  }
  return self;
}

static bool needs_no_queue(const tg_decision *decision) {
  bool free_of_cost = true;
  for (size_t i = 0; i < decision->count; i++) {
    if (decision->checks[i].cost > decision->checks[i].limit->most_cost)
      return true;
    free_of_cost &= decision->checks[i].cost == 0;
  }
  return free_of_cost;
}

/* Never 0, which is a placeholder's. */
static uint64_t shape_of(const tg_plan *plan) {
  uint64_t shape = plan->permit.caps;
  for (size_t i = 0; i < plan->call.count; i++)
    shape = tg_rotate(shape, 7) ^ plan->call.items[i].limiter->seeds->present;
  return shape | UINT64_C(1) << 63;
}

tidegate_waiter *tidegate_waiter_open(const tidegate_item *items, size_t count,
                                      const tidegate_waiter_options *given, int64_t now,
                                      tidegate_error *error) {
  tidegate_waiter_options options;
  if (!tg_sized_read(&options, sizeof options, given) || !options.wake) {
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "a waiter needs options with size and wake set");
    return NULL;
  }
  tidegate_call call = {.size = sizeof call,
                        .patience = TIDEGATE_QUEUE_WITHIN,
                        .items = items,
                        .count = count,
                        .timeout = options.timeout,
                        .permit = options.permit};
  tg_plan plan;
  uint64_t queue_id;
  if (tg_plan_make(&call, &plan, error) != TIDEGATE_OK ||
      tg_queue_id(items, count, &queue_id, error) != TIDEGATE_OK)
    return NULL;
  tidegate_waiter *self = copy_items(items, count, plan.decision.count);
  booking *blank = malloc(sizeof *blank);
  bool joined = false;
  if (self && blank) {
    self->blank = blank;
    self->member.queue_id = queue_id;
    options.figures = options.figures ? options.figures : self->options.figures;
    self->options = options;
    self->deadline = tg_add_saturating(now, options.timeout);
    self->shape = shape_of(&plan);
    self->books = tg_items_have_one_key(items, count);
    self->needs_permit = plan.permit.caps;
    self->unqueued = needs_no_queue(&plan.decision);
    self->retry_at = self->look_ahead_at = INT64_MIN;
    self->expected_at = now;
    lock(self);
    joined = self->unqueued || join(self);
    tg_queue_unlock(&self->member);
  }
  if (joined) {
    if (options.permit)
      *options.permit = (tidegate_permit){0};
    if (self->needs_permit)
      tg_permit_seekers++;
    return self;
  }
  free(self);
  free(blank);
  tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  return NULL;
}

tidegate_step tidegate_waiter_next(tidegate_waiter *waiter, int64_t now) {
  lock(waiter);
  /* If there is no memory to join again, it goes on alone: the store still keeps the limit. */
  if (!waiter->member.queue && !waiter->unqueued && !waiter->leaving)
    join(waiter);
  if (waiter->member.queue && !waiter->member.previous)
    waiter->member.queue->overdue_since = TIDEGATE_NEVER;
  tidegate_step step = tg_waiter_step(waiter, now);
  waiter->expected_at = tg_add_saturating(now, step.sleep);
  tg_queue_unlock(&waiter->member);
  if (step.kind == TIDEGATE_STEP_DONE)
    withdraw_placeholder(waiter);
  return step;
}

void tidegate_waiter_report(tidegate_waiter *waiter, const tidegate_result *result, int64_t now) {
  lock(waiter);
  call_kind purpose = waiter->under_way;
  waiter->under_way = NO_CALL;
  if (purpose != NO_CALL)
    tg_waiter_accept(waiter, purpose, result, now);
  bool held_up = !waiter->leaving && !waiter->held;
  tg_queue_unlock(&waiter->member);
  if (purpose == BOOK && !waiter->books && held_up)
    place_placeholder(waiter);
  else if (!held_up)
    withdraw_placeholder(waiter);
}

void tidegate_waiter_give_up(tidegate_waiter *waiter) {
  lock(waiter);
  waiter->leaving = true;
  tg_queue_unlock(&waiter->member);
}

static void abandon(const tidegate_waiter *self, tidegate_permit permit) {
  if (permit.id)
    tg_release_without_waiting(&(tidegate_call){.size = sizeof(tidegate_call),
                                                .operation = TIDEGATE_RELEASE,
                                                .items = self->items,
                                                .count = self->count,
                                                .permit = &permit});
}

void tidegate_waiter_close(tidegate_waiter *waiter) {
  if (!waiter)
    return;
  lock(waiter);
  waiter->leaving = true;
  if (waiter->held) {
    waiter->held->returnable = false;
    waiter->held = tg_waiter_pass_down(waiter, waiter->held);
  }
  leave_queue(waiter);
  tg_queue_unlock(&waiter->member);
  withdraw_placeholder(waiter);
  if (waiter->under_way != RELEASE)
    abandon(waiter, waiter->permit);
  if (waiter->under_way == BOOK || waiter->under_way == BOOK_AHEAD || waiter->under_way == RELEASE)
    abandon(waiter, waiter->asked_permit);
  if (waiter->needs_permit)
    tg_permit_seekers--;
  free(waiter->held);
  free(waiter->spare);
  free(waiter->blank);
  free(waiter);
}
