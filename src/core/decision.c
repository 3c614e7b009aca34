#include "core/decision.h"

#include "core/algorithm.h"

static void admit(tg_decision *decision, int64_t now, tidegate_result *result) {
  int64_t waits[TIDEGATE_MAX_CALL_LIMITS];
  int64_t longest = tg_min(decision->timeout, TG_HORIZON);
  int64_t turn = 0;
  int64_t delay = 0;
  for (size_t i = 0; i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    int64_t wait = waits[i] = tg_wait(check->limit, check->before, now, check->cost);
    int64_t start = tg_max(wait, tg_queue(check->limit, check->before, now, check->cost));
    /* Without a timeout, a denial reports when the request fits, not when it would start. */
    bool late = start > longest && (decision->may_book || decision->timeout != TIDEGATE_FOREVER);
    if (late || (wait > 0 && !decision->may_book)) {
      check->figures.denied = true;
      check->figures.retry_after = late ? start : wait;
      result->allowed = false;
      result->retry_after = tg_max(result->retry_after, check->figures.retry_after);
    }
    turn = tg_max(turn, wait);
    delay = tg_max(delay, start);
  }
  if (!result->allowed)
    return;
  result->delay = delay;
  result->charged_at = now + turn;
  if (decision->operation == TIDEGATE_PEEK)
    return;
  for (size_t i = 0; i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    /* A bucket that sets the turn is charged from its own exact instant. Charging it at the
     * rounded turn would lose a fraction of a microsecond on every booking. */
    bool sets_turn = waits[i] == turn && !tg_is_window(check->limit->algorithm);
    check->after = tg_take(check->limit, check->before, sets_turn ? now : now + turn, check->cost);
  }
}

static tg_state adjust(const tg_check *check, int64_t now, int64_t charged_at) {
  const tg_limit *limit = check->limit;
  if (!tg_is_window(limit->algorithm))
    return limit->count ? tg_bucket_adjust(limit, check->before, now, check->cost) : check->before;
  if (check->cost >= 0)
    return tg_take(limit, check->before, now, check->cost);
  return tg_window_refund(limit, check->before, now, -check->cost,
                          charged_at == TIDEGATE_JUST_NOW ? now : charged_at);
}

static bool may_hand_back(const tg_decision *decision, int64_t now) {
  for (size_t i = 0; i < decision->count; i++)
    if (!tg_state_equal(decision->checks[i].before, decision->checks[i].booked))
      return false;
  return now < decision->argument;
}

/* The state after an operation that takes nothing through the limit. */
static tg_state correct(const tg_decision *decision, const tg_check *check, int64_t now) {
  switch (decision->operation) {
  case TIDEGATE_ADJUST:
    return adjust(check, now, decision->argument);
  case TIDEGATE_PAUSE:
    if (tg_is_window(check->limit->algorithm) || check->limit->count == 0)
      return check->before;
    return tg_bucket_pause(check->limit, check->before, now, decision->argument);
  case TIDEGATE_HAND_BACK:
    return check->restore;
  default:
    return (tg_state){0};
  }
}

static void report(tg_decision *decision, int64_t now, tidegate_result *result) {
  for (size_t i = 0; i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    check->figures.remaining = tg_remaining(check->limit, check->after, now);
    check->figures.reset_after = tg_reset_after(check->limit, check->after, now);
    if (i == 0 || check->figures.remaining < result->remaining) {
      result->remaining = check->figures.remaining;
      result->limit = check->limit->count;
    }
    result->reset_after = tg_max(result->reset_after, check->figures.reset_after);
  }
}

void tg_decide(tg_decision *decision, int64_t now, tidegate_result *result) {
  *result = (tidegate_result){.allowed = true, .now = now, .charged_at = now};
  for (size_t i = 0; i < decision->count; i++) {
    decision->checks[i].after = decision->checks[i].before;
    decision->checks[i].figures = (tidegate_figures){0};
  }
  if (decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_PEEK)
    admit(decision, now, result);
  else if (decision->operation == TIDEGATE_HAND_BACK && !may_hand_back(decision, now))
    result->allowed = false;
  else
    for (size_t i = 0; i < decision->count; i++)
      decision->checks[i].after = correct(decision, &decision->checks[i], now);
  report(decision, now, result);
}
