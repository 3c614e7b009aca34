#include "support/crowd.h"

static person people[4096];
static size_t count;
static int done;

static void wake(void *who) {
  ((person *)who)->wake_at = 0;
}

static person *join(const tidegate_item *items, size_t item_count, int64_t timeout,
                    const void *loop, int priority) {
  require(count < COUNT_OF(people), "too many waiters");
  person *who = &people[count++];
  *who = (person){0};
  tidegate_waiter_options options = {.size = sizeof options,
                                     .timeout = timeout,
                                     .wake = wake,
                                     .context = who,
                                     .loop = loop,
                                     .permit = &who->permit,
                                     .priority = priority};
  who->waiter = tidegate_waiter_open(items, item_count, &options, stage.now, NULL);
  assert_non_null(who->waiter);
  return who;
}

person *crowd_join(const tidegate_item *items, size_t item_count, int64_t timeout,
                   const void *loop) {
  return join(items, item_count, timeout, loop, 0);
}

static void run_one(person *who) {
  tidegate_step step;
  while ((step = tidegate_waiter_next(who->waiter, stage.now)).kind == TIDEGATE_STEP_CALL) {
    require(++who->calls < 1000, "a waiter is polling");
    tidegate_result result = perform(*step.call);
    tidegate_waiter_report(who->waiter, &result, stage.now);
  }
  if (step.kind == TIDEGATE_STEP_SLEEP) {
    assert_true(step.sleep > 0 && !who->gave_up);
    who->wake_at = step.sleep == TIDEGATE_FOREVER ? TIDEGATE_FOREVER : stage.now + step.sleep;
    return;
  }
  who->result = who->gave_up ? (tidegate_result){0} : *step.result;
  who->done_at = stage.now;
  who->order = done++;
  tidegate_waiter_close(who->waiter);
  who->waiter = NULL;
}

void crowd_run(int64_t end, int64_t tick) {
  for (;;) {
    int64_t next = TIDEGATE_FOREVER;
    for (person *who = people; who < people + count; who++)
      if (who->waiter && !who->frozen && who->wake_at <= stage.now)
        run_one(who);
    for (const person *who = people; who < people + count; who++)
      if (who->waiter && !who->frozen && who->wake_at < next)
        next = who->wake_at;
    if (next <= stage.now)
      continue;
    if (stage.now >= end)
      return;
    next = next >= end ? end : (next + tick - 1) / tick * tick;
    stage.now = next < end ? next : end;
  }
}

person *crowd_wait(tidegate_limiter *limiter, int64_t cost, int64_t timeout) {
  return crowd_wait_ahead(limiter, cost, timeout, 0);
}

person *crowd_wait_ahead(tidegate_limiter *limiter, int64_t cost, int64_t timeout, int priority) {
  person *who = join(&(tidegate_item){limiter, "k", 1, cost}, 1, timeout, NULL, priority);
  crowd_run(stage.now, 1);
  return who;
}

void crowd_give_up(person *who) {
  if (!who->waiter)
    return;
  who->gave_up = true;
  who->wake_at = 0;
  tidegate_waiter_give_up(who->waiter);
}

int crowd_close(void **cmocka_state) {
  while (count)
    tidegate_waiter_close(people[--count].waiter);
  done = 0;
  return stage_close(cmocka_state);
}
