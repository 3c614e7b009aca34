/* The questions that every algorithm answers, for any limit and any cost. */
#ifndef TG_CORE_ALGORITHM_H
#define TG_CORE_ALGORITHM_H

#include "core/bucket.h"
#include "core/window.h"

/* The least wait until `cost` fits, or TIDEGATE_NEVER. */
TG_INLINE int64_t tg_wait(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  if (TG_RARELY(cost == 0))
    return 0;
  if (TG_RARELY(cost > limit->most_cost))
    return TIDEGATE_NEVER;
  return tg_is_window(limit->algorithm)
             ? tg_window_wait(limit, tg_window_at(limit, state, now), now, cost)
             : tg_bucket_wait(limit, tg_bucket_owed(limit, state, now), cost);
}

/* The queue ahead of a request, which only a leaky bucket has. */
TG_INLINE int64_t tg_queue(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  return limit->algorithm == TIDEGATE_LEAKY_BUCKET && cost ? tg_max(state.until - now, 0) : 0;
}

TG_INLINE tg_state tg_take(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  if (TG_RARELY(cost == 0))
    return state;
  return tg_is_window(limit->algorithm)
             ? tg_window_state(limit, tg_window_take(tg_window_at(limit, state, now), cost))
             : tg_bucket_owing(tg_bucket_take(limit, tg_bucket_owed(limit, state, now), cost), now);
}

TG_INLINE int64_t tg_remaining(const tg_limit *limit, tg_state state, int64_t now) {
  if (TG_RARELY(limit->count == 0))
    return 0;
  return tg_is_window(limit->algorithm)
             ? tg_window_remaining(limit, tg_window_at(limit, state, now), now)
             : tg_bucket_remaining(limit, tg_bucket_owed(limit, state, now));
}

TG_INLINE int64_t tg_reset_after(const tg_limit *limit, tg_state state, int64_t now) {
  if (TG_RARELY(limit->count == 0))
    return 0;
  return tg_is_window(limit->algorithm)
             ? tg_window_wait(limit, tg_window_at(limit, state, now), now, limit->count)
             : tg_max(state.until - now, 0);
}

/* The state to assume for a key of which a store knows only that it is as new by `instant`. */
static inline tg_state tg_spent_by(const tg_limit *limit, int64_t instant) {
  return tg_is_window(limit->algorithm) ? tg_window_spent_by(limit, instant)
                                        : (tg_state){instant, 0, 0};
}

/* What tg_decide does for a plain acquire on one limit, for the hot path. `cost` is from 1 to the
 * most cost. `state` changes only if the request is allowed. */
TG_INLINE tidegate_result tg_acquire_one(const tg_limit *limit, tg_state *state, int64_t now,
                                         int64_t cost) {
  tidegate_result result = {.limit = limit->count, .now = now, .charged_at = now};
  if (tg_is_window(limit->algorithm)) {
    tg_window window = tg_window_at(limit, *state, now);
    result.remaining = tg_window_remaining(limit, window, now);
    result.allowed = cost <= result.remaining;
    if (result.allowed) {
      window.count += cost;
      result.remaining -= cost;
      *state = tg_window_state(limit, window);
    } else {
      result.retry_after = tg_window_wait(limit, window, now, cost);
    }
    result.reset_after = tg_window_wait(limit, window, now, limit->count);
    return result;
  }
  tg_span owed = tg_bucket_owed(limit, *state, now);
  result.retry_after = tg_bucket_wait(limit, owed, cost);
  result.allowed = result.retry_after == 0;
  if (result.allowed) {
    result.delay = limit->algorithm == TIDEGATE_LEAKY_BUCKET ? owed.whole : 0;
    owed = tg_bucket_take(limit, owed, cost);
    *state = tg_bucket_owing(owed, now);
  }
  result.remaining = result.allowed || cost > 1 ? tg_bucket_remaining(limit, owed) : 0;
  result.reset_after = owed.whole;
  return result;
}

#endif
