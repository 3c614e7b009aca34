/* The questions that every family of limits answers, for any limit and any cost. `list` is the
 * state's, and is read only if the family has records. */
#ifndef TG_CORE_ALGORITHM_H
#define TG_CORE_ALGORITHM_H

#include "core/ban.h"
#include "core/bucket.h"
#include "core/cap.h"
#include "core/quota.h"
#include "core/rolling.h"
#include "core/window.h"

/* The least wait until `cost` fits, or TIDEGATE_NEVER. */
TG_INLINE int64_t tg_wait(const tg_limit *limit, tg_state state, const tg_records *list,
                          int64_t now, int64_t cost) {
  if (TG_RARELY(cost == 0))
    return 0;
  if (TG_RARELY(cost > limit->most_cost))
    return TIDEGATE_NEVER;
  switch (limit->family) {
  case TG_BUCKET:
    return tg_bucket_wait(limit, tg_bucket_at(limit, state, now), cost);
  case TG_WINDOW:
    return tg_window_wait(limit, tg_window_at(limit, state, now), now, cost);
  case TG_QUOTA:
    return tg_quota_wait(limit, tg_quota_at(limit, state, now), now, cost);
  case TG_ROLLING:
    return tg_rolling_wait(limit, state, list, now, cost);
  case TG_CAP:
    return tg_cap_used(state, list, now) < limit->count ? 0 : TG_CAP_RETRY_AFTER;
  case TG_BAN:
    return tg_ban_left(limit, state, now);
  }
  __builtin_unreachable();
}

/* The queue ahead of a request, which only a leaky bucket has. */
TG_INLINE int64_t tg_queue(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  return limit->algorithm == TIDEGATE_LEAKY_BUCKET && cost
             ? tg_bucket_rest(tg_bucket_at(limit, state, now))
             : 0;
}

/* Charges `cost`, above 0, as if the request came at `turn`. A cap's permit is taken apart. */
TG_INLINE tg_state tg_take(const tg_limit *limit, tg_state state, tg_records *list, int64_t now,
                           int64_t turn, int64_t cost) {
  switch (limit->family) {
  case TG_BUCKET: {
    tg_bucket bucket = tg_bucket_at(limit, state, now);
    if (turn > now + tg_max(bucket.owed.whole - 1, 0))
      bucket = (tg_bucket){{turn - now, 0}, bucket.paused, limit->mark};
    return tg_bucket_state(tg_bucket_take(limit, bucket, cost), now);
  }
  case TG_WINDOW:
    return tg_window_state(limit,
                           tg_window_take(limit, tg_window_at(limit, state, turn), turn, cost));
  case TG_QUOTA:
    return tg_quota_take(tg_quota_for_turn(limit, state, now, turn), cost);
  case TG_ROLLING:
    return tg_rolling_take(limit, state, list, now, tg_rolling_front(limit, state, turn), cost);
  case TG_CAP:
  case TG_BAN:
    return state;
  }
  __builtin_unreachable();
}

/* Sets the figures that describe a state, whatever was asked. */
TG_INLINE void tg_describe(const tg_limit *limit, tg_state state, const tg_records *list,
                           int64_t now, tidegate_figures *figures) {
  figures->used = figures->remaining = figures->reset_after = 0;
  if (TG_RARELY(limit->count == 0))
    return;
  switch (limit->family) {
  case TG_BUCKET: {
    tg_bucket bucket = tg_bucket_at(limit, state, now);
    figures->used = tg_bucket_used(limit, bucket);
    figures->remaining = bucket.paused ? 0 : tg_max(limit->capacity - figures->used, 0);
    figures->reset_after = tg_bucket_rest(bucket);
    return;
  }
  case TG_WINDOW: {
    tg_window window = tg_window_at(limit, state, now);
    figures->used = tg_window_used(limit, window, tg_max(now, window.start));
    figures->remaining = now < window.start ? 0 : tg_max(limit->count - figures->used, 0);
    figures->reset_after = tg_window_wait(limit, window, now, limit->count);
    return;
  }
  case TG_QUOTA:
    state = tg_quota_at(limit, state, now);
    figures->used = state.count;
    figures->remaining = tg_quota_remaining(limit, state, now);
    figures->reset_after = tg_quota_wait(limit, state, now, limit->count);
    return;
  case TG_ROLLING:
    figures->used = tg_rolling_used(limit, state, list, now);
    if (tg_rolling_front(limit, state, now) == now)
      figures->remaining = tg_max(limit->count - figures->used, 0);
    figures->reset_after = tg_rolling_wait(limit, state, list, now, limit->count);
    return;
  case TG_CAP:
    figures->used = tg_cap_used(state, list, now);
    figures->remaining = tg_max(limit->count - figures->used, 0);
    return;
  case TG_BAN:
    figures->used = tg_ban_at(limit, state, now).strikes;
    figures->reset_after = tg_ban_left(limit, state, now);
    figures->remaining = figures->reset_after ? 0 : tg_max(limit->count - figures->used, 1);
    return;
  }
}

/* The state to assume for a key of which a store knows only that it is as new by `instant`. */
static inline tg_state tg_spent_by(const tg_limit *limit, int64_t instant) {
  switch (limit->family) {
  case TG_BUCKET:
    return (tg_state){instant, 0, 0};
  case TG_WINDOW:
    return tg_window_spent_by(limit, instant);
  case TG_QUOTA:
    return tg_quota_spent_by(limit, instant);
  case TG_ROLLING:
    return (tg_state){instant, TIDEGATE_MAX_COUNT, 0};
  case TG_CAP:
  case TG_BAN:
    return (tg_state){0};
  }
  __builtin_unreachable();
}

#endif
