/* A depth-first search, after Wing and Gong, that remembers the positions it has tried. */
#include "library/history/serial.h"

#include <stdlib.h>

#include "base/hash.h"
#include "core/decision.h"
#include "support/children.h"

#define MEMORY_SLOTS (1 << 20)

/* It has no padding, so it can be hashed as bytes. */
typedef struct position {
  int64_t done[CALLERS];
  int64_t changed_at[KEYS];
  tg_state states[KEYS][MOST_LIMITS];
} position;

typedef struct search {
  const history *past;
  size_t limit_count;
  tg_limit limits[MOST_LIMITS];
  size_t tried_count;
  uint64_t tried[MEMORY_SLOTS];
  size_t depth;
  position stack[CALLERS * CALLERS * EVENTS];
} search;

static bool same_result(const tidegate_result *a, const tidegate_result *b) {
  return a->allowed == b->allowed && a->degraded == b->degraded && a->limit == b->limit &&
         a->remaining == b->remaining && a->retry_after == b->retry_after &&
         a->reset_after == b->reset_after && a->delay == b->delay && a->charged_at == b->charged_at;
}

static bool may_go_next(const search *self, const position *at, const event *next) {
  for (int other = 0; other < CALLERS; other++)
    if (at->done[other] < EVENTS && self->past->events[other][at->done[other]].ended < next->began)
      return false;
  for (int key = 0; key < KEYS; key++)
    if (next->keys >> key & 1 && next->result.now < at->changed_at[key])
      return false;
  return true;
}

/* Moves `at` past the caller's next event, if that can come next and has the right result. */
static bool advance(const search *self, position *at, int caller) {
  const event *next = &self->past->events[caller][at->done[caller]];
  if (at->done[caller] == EVENTS || !may_go_next(self, at, next))
    return false;
  tg_decision decision;
  memset(&decision, 0, offsetof(tg_decision, checks));
  decision.operation = next->operation;
  decision.timeout = TIDEGATE_FOREVER;
  decision.argument = TIDEGATE_JUST_NOW;
  for (int key = 0; key < KEYS; key++)
    for (size_t i = 0; next->keys >> key & 1 && i < self->limit_count; i++)
      decision.checks[decision.count++] =
          (tg_check){.limit = &self->limits[i], .cost = next->cost, .before = at->states[key][i]};
  tidegate_result expected;
  tg_decide(&decision, next->result.now, &expected);
  if (!same_result(&expected, &next->result))
    return false;
  const tg_check *check = decision.checks;
  for (int key = 0; key < KEYS; key++)
    for (size_t i = 0; next->keys >> key & 1 && i < self->limit_count; i++, check++) {
      if (!tg_state_equal(check->before, check->after))
        at->changed_at[key] = next->result.now;
      at->states[key][i] = check->after;
    }
  at->done[caller]++;
  return true;
}

static bool only_reads(const event *next) {
  return next->operation == TIDEGATE_PEEK || !next->result.allowed;
}

/* A read that fits here can stand in no other event's way, so there is no choice to make. */
static void take_reads(const search *self, position *at) {
  for (bool moved = true; moved;) {
    moved = false;
    for (int caller = 0; caller < CALLERS; caller++)
      while (at->done[caller] < EVENTS &&
             only_reads(&self->past->events[caller][at->done[caller]]) && advance(self, at, caller))
        moved = true;
  }
}

static void push_if_new(search *self, position at) {
  take_reads(self, &at);
  uint64_t hash = tg_siphash(&(tg_secret){{1, 2}}, &at, sizeof at);
  size_t slot = hash % MEMORY_SLOTS;
  for (; self->tried[slot]; slot = (slot + 1) % MEMORY_SLOTS)
    if (self->tried[slot] == hash)
      return;
  assert_true(++self->tried_count < MEMORY_SLOTS * 3 / 4);
  self->tried[slot] = hash;
  self->stack[self->depth++] = at;
}

static bool is_finished(const position *at) {
  for (int caller = 0; caller < CALLERS; caller++)
    if (at->done[caller] < EVENTS)
      return false;
  return true;
}

/* The callers, with the one whose next event is timed earliest last, so that it is tried first. */
static void order_callers(const search *self, const position *at, int order[CALLERS]) {
  int64_t times[CALLERS];
  for (int caller = 0; caller < CALLERS; caller++) {
    int64_t done = at->done[caller];
    times[caller] = done < EVENTS ? self->past->events[caller][done].result.now : INT64_MAX;
    int place = caller;
    for (; place && times[order[place - 1]] < times[caller]; place--)
      order[place] = order[place - 1];
    order[place] = caller;
  }
}

bool is_serial(const history *past, const tidegate_rule *rule) {
  search *self = calloc(1, sizeof *self);
  if (!self)
    abort();
  self->past = past;
  self->limit_count = rule->count;
  for (size_t i = 0; i < rule->count; i++)
    self->limits[i] = tg_limit_prepare(&rule->limits[i], NULL);
  push_if_new(self, (position){.done = {0}});
  bool found = false;
  while (self->depth && !found) {
    const position at = self->stack[--self->depth];
    found = is_finished(&at);
    int order[CALLERS];
    order_callers(self, &at, order);
    for (int i = 0; i < CALLERS; i++) {
      position next = at;
      if (advance(self, &next, order[i]))
        push_if_new(self, next);
    }
  }
  free(self);
  return found;
}
