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
  return tg_is_window(limit->algorithm) ? tg_window_wait(limit, state, now, cost)
                                        : tg_bucket_wait(limit, state, now, cost);
}

/* The queue ahead of a request, which only a leaky bucket has. */
TG_INLINE int64_t tg_queue(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  return limit->algorithm == TIDEGATE_LEAKY_BUCKET && cost ? tg_max(state.until - now, 0) : 0;
}

TG_INLINE tg_state tg_take(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  if (TG_RARELY(cost == 0))
    return state;
  return tg_is_window(limit->algorithm) ? tg_window_take(limit, state, now, cost)
                                        : tg_bucket_take(limit, state, now, cost);
}

TG_INLINE int64_t tg_remaining(const tg_limit *limit, tg_state state, int64_t now) {
  if (TG_RARELY(limit->count == 0))
    return 0;
  return tg_is_window(limit->algorithm) ? tg_window_remaining(limit, state, now)
                                        : tg_bucket_remaining(limit, state, now);
}

TG_INLINE int64_t tg_reset_after(const tg_limit *limit, tg_state state, int64_t now) {
  if (TG_RARELY(limit->count == 0))
    return 0;
  return tg_is_window(limit->algorithm) ? tg_window_wait(limit, state, now, limit->count)
                                        : tg_max(state.until - now, 0);
}

/* The state to assume for a key of which a store knows only that it is as new by `instant`. */
static inline tg_state tg_spent_by(const tg_limit *limit, int64_t instant) {
  return tg_is_window(limit->algorithm) ? tg_window_spent_by(limit, instant)
                                        : (tg_state){instant, 0, 0};
}

/* What tg_decide does for a plain acquire on one limit, for the hot path. Returns whether `state`
 * changed. */
TG_INLINE bool tg_acquire_one(const tg_limit *limit, tg_state *state, int64_t now, int64_t cost,
                              tidegate_result *result) {
  int64_t wait = tg_wait(limit, *state, now, cost);
  int64_t delay = 0;
  if (wait == 0) {
    delay = tg_queue(limit, *state, now, cost);
    *state = tg_take(limit, *state, now, cost);
  }
  *result = (tidegate_result){.allowed = wait == 0,
                              .limit = limit->count,
                              .remaining = tg_remaining(limit, *state, now),
                              .retry_after = wait,
                              .reset_after = tg_reset_after(limit, *state, now),
                              .delay = delay,
                              .now = now,
                              .charged_at = now};
  return wait == 0 && cost;
}

#endif
