#include "core/decision.h"

#include "core/algorithm.h"

static void deny(tg_check *check, int64_t retry_after, tidegate_result *result) {
  check->figures.denied = true;
  check->figures.retry_after = retry_after;
  result->allowed = false;
  result->retry_after = tg_max(result->retry_after, retry_after);
}

/* Whether one of an item's own rate limits has denied a request that could fit, and that did not
 * merely come before a booked turn. */
static bool has_pushed(const tg_decision *decision, uint8_t item, int64_t now) {
  bool pushed = false;
  for (const tg_check *check = decision->checks; check < decision->checks + decision->count;
       check++) {
    const tg_limit *limit = check->limit;
    if (check->item != item || !check->figures.denied)
      continue;
    if (check->figures.retry_after == TIDEGATE_NEVER || limit->family == TG_BAN)
      return false;
    pushed |= limit->family == TG_ROLLING
                  ? now + check->figures.retry_after > tg_rolling_front(limit, check->before, now)
                  : limit->family != TG_CAP;
  }
  return pushed;
}

static void strike(tg_decision *decision, int64_t now, tidegate_result *result) {
  for (tg_check *check = decision->checks; check < decision->checks + decision->count; check++) {
    if (check->limit->family != TG_BAN || decision->no_strike_items >> check->item & 1 ||
        !has_pushed(decision, check->item, now))
      continue;
    check->after = tg_ban_strike(check->limit, check->before, now);
    int64_t left = tg_ban_left(check->limit, check->after, now);
    if (left)
      deny(check, left, result);
  }
}

/* A bucket whose N has risen refills at the new rate from when that is stored. */
static void convert_buckets(tg_decision *decision, int64_t now) {
  for (tg_check *check = decision->checks; check < decision->checks + decision->count; check++) {
    const tg_limit *limit = check->limit;
    if (limit->family == TG_BUCKET && check->cost && check->cost <= limit->most_cost &&
        check->before.until > now && tg_bucket_has_risen(limit, check->before))
      check->after = tg_bucket_state(tg_bucket_at(limit, check->before, now), now);
  }
}

static void admit(tg_decision *decision, int64_t now, tidegate_result *result) {
  int64_t waits[TIDEGATE_MAX_CALL_LIMITS];
  int64_t longest = tg_min(decision->timeout, TG_HORIZON);
  int64_t turn = 0;
  int64_t delay = 0;
  for (size_t i = 0; i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    int64_t wait = waits[i] =
        tg_wait(check->limit, check->before, &check->records, now, check->cost);
    if (TG_RARELY(check->has_no_room && check->cost))
      wait = tg_max(wait, TG_CAP_RETRY_AFTER);
    int64_t start = tg_max(wait, tg_queue(check->limit, check->before, now, check->cost));
    /* Without a timeout, a denial reports when the request fits, not when it would start. */
    bool late = start > longest && (decision->may_book || decision->timeout != TIDEGATE_FOREVER);
    if (late || (wait > 0 && !(decision->may_book && tg_is_rate(check->limit->family))))
      deny(check, late ? start : wait, result);
    turn = tg_max(turn, wait);
    delay = tg_max(delay, start);
  }
  if (!result->allowed) {
    if (decision->may_strike)
      strike(decision, now, result);
    if (decision->operation == TIDEGATE_ACQUIRE)
      convert_buckets(decision, now);
    return;
  }
  result->delay = delay;
  result->charged_at = now + turn;
  if (decision->operation == TIDEGATE_PEEK || decision->is_refused)
    return;
  for (size_t i = 0; i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    /* A bucket that sets the turn is charged from its own exact instant. Charging it at the
     * rounded turn would lose a fraction of a microsecond on every booking. */
    bool sets_turn = waits[i] == turn && check->limit->family == TG_BUCKET;
    if (check->cost && check->limit->family == TG_CAP)
      check->after =
          tg_cap_take(check->before, &check->records, now, decision->holder, decision->epoch);
    else if (check->cost)
      check->after = tg_take(check->limit, check->before, &check->records, now,
                             sets_turn ? now : now + turn, check->cost);
  }
}

static tg_state adjust(tg_check *check, int64_t now, int64_t delta, int64_t charged_at) {
  const tg_limit *limit = check->limit;
  if (delta == 0)
    return check->before;
  if (delta > 0 && limit->family != TG_BUCKET)
    return tg_take(limit, check->before, &check->records, now, now, delta);
  switch (limit->family) {
  case TG_BUCKET:
    return limit->count ? tg_bucket_adjust(limit, check->before, now, delta) : check->before;
  case TG_WINDOW:
    return tg_window_refund(limit, check->before, now, -delta, charged_at);
  case TG_QUOTA:
    return tg_quota_refund(check->before, now, -delta, charged_at);
  case TG_ROLLING:
    return tg_rolling_refund(limit, check->before, &check->records, now, -delta, charged_at);
  case TG_CAP:
  case TG_BAN:
    return check->before;
  }
  __builtin_unreachable();
}

static tg_state lower(tg_check *check, int64_t now) {
  tidegate_figures figures;
  tg_describe(check->limit, check->before, &check->records, now, &figures);
  if (figures.remaining <= check->cost)
    return check->before;
  if (check->limit->family != TG_BUCKET)
    return adjust(check, now, figures.remaining - check->cost, now);
  tg_bucket bucket = tg_bucket_at(check->limit, check->before, now);
  bucket.owed = tg_bucket_time_for(check->limit, check->limit->capacity - check->cost);
  return tg_bucket_state(bucket, now);
}

static tg_state pause(tg_check *check, int64_t now, int64_t duration) {
  const tg_limit *limit = check->limit;
  switch (limit->family) {
  case TG_BUCKET:
    return limit->count ? tg_bucket_pause(limit, check->before, now, duration) : check->before;
  case TG_ROLLING:
    if (now + duration <= tg_rolling_front(limit, check->before, now))
      return check->before;
    return tg_rolling_take(limit, check->before, &check->records, now, now + duration, 0);
  case TG_BAN:
    return tg_ban_pause(limit, check->before, now, duration);
  case TG_WINDOW:
  case TG_QUOTA:
  case TG_CAP:
    return check->before;
  }
  __builtin_unreachable();
}

/* A rolling window's records do not fit in a booking. It is known by its newest record's instant
 * and the units that count then, and is undone by its cost. */
static tg_state mark_of(const tg_limit *limit, tg_state state, const tg_records *list) {
  if (limit->family != TG_ROLLING)
    return state;
  return (tg_state){state.until, tg_rolling_used(limit, state, list, 0), 0};
}

tg_booking tg_booking_of(const tg_check *check) {
  tg_booking booking = {check->before, mark_of(check->limit, check->after, &check->records)};
  if (check->limit->family == TG_ROLLING)
    booking.found.count = check->cost;
  return booking;
}

static bool may_hand_back(const tg_decision *decision, int64_t now) {
  for (size_t i = 0; i < decision->count; i++) {
    const tg_check *check = &decision->checks[i];
    const tg_limit *limit = check->limit;
    /* A short limit's state can be dropped while the turn waits in a leaky bucket's queue. */
    bool is_gone = check->before.until == 0 && decision->bookings[i].left.until <= now;
    if (!tg_is_rate(limit->family) || check->is_settled || is_gone)
      continue;
    if (!tg_state_equal(mark_of(limit, check->before, &check->records),
                        decision->bookings[i].left) ||
        (limit->family == TG_ROLLING && !tg_rolling_keeps_all(&check->records)))
      return false;
  }
  return now < decision->argument && !decision->is_refused;
}

static tg_state hand_back(tg_check *check, tg_state found) {
  if (check->before.until == 0)
    return check->before;
  if (check->limit->family == TG_ROLLING && found.count)
    return tg_rolling_hand_back(check->limit, check->before, &check->records, found.until,
                                found.count);
  return check->limit->family != TG_ROLLING && tg_is_rate(check->limit->family) ? found
                                                                                : check->before;
}

/* The state after an operation that takes nothing through the limit. */
static tg_state correct(const tg_decision *decision, tg_check *check, int64_t now) {
  switch (decision->operation) {
  case TIDEGATE_ADJUST:
    return adjust(check, now, check->cost,
                  decision->argument == TIDEGATE_JUST_NOW ? now : decision->argument);
  case TIDEGATE_LOWER:
    return lower(check, now);
  case TIDEGATE_PAUSE:
    return pause(check, now, decision->argument);
  case TIDEGATE_HAND_BACK:
    return hand_back(check, decision->bookings[check - decision->checks].found);
  case TIDEGATE_RELEASE:
    return check->limit->family == TG_CAP ? tg_cap_release(check->before, &check->records, now,
                                                           decision->holder, decision->epoch)
                                          : check->before;
  case TIDEGATE_RESET:
    if (tg_has_records(check->limit->family))
      tg_records_clear(&check->records);
    return (tg_state){0};
  case TIDEGATE_ACQUIRE:
  case TIDEGATE_PEEK:
  case TIDEGATE_RENEW:
    break;
  }
  return check->before;
}

void tg_decision_sum_up(const tg_decision *decision, tidegate_result *result) {
  result->remaining = INT64_MAX;
  for (const tg_check *check = decision->checks; check < decision->checks + decision->count;
       check++)
    tg_result_include(result, check->limit->family, check->limit->count, &check->figures);
  if (result->banned)
    result->remaining = 0;
}

void tg_decide(tg_decision *decision, int64_t now, tidegate_result *result) {
  tg_check *end = decision->checks + decision->count;
  *result = (tidegate_result){.allowed = true, .now = now, .charged_at = now};
  for (tg_check *check = decision->checks; check < end; check++) {
    check->after = check->before;
    check->figures = (tidegate_figures){0};
    if (tg_has_records(check->limit->family))
      tg_records_revert(&check->records);
  }
  if (decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_PEEK)
    admit(decision, now, result);
  else if (decision->operation == TIDEGATE_HAND_BACK && !may_hand_back(decision, now))
    result->allowed = false;
  else
    for (tg_check *check = decision->checks; check < end; check++)
      check->after = check->is_settled ? check->before : correct(decision, check, now);
  for (tg_check *check = decision->checks; check < end; check++) {
    tg_describe(check->limit, check->after, &check->records, now, &check->figures);
    if (!check->figures.remaining)
      check->figures.next_after = tg_wait(check->limit, check->after, &check->records, now, 1);
  }
  tg_decision_sum_up(decision, result);
}
