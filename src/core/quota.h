/* The calendar quota: a fixed window whose edges follow the calendar. It has `count` units in the
 * period that ends at `until`, which is `extra` long, and in the future if it holds a booking. */
#ifndef TG_CORE_QUOTA_H
#define TG_CORE_QUOTA_H

#include "base/exact.h"
#include "core/limit.h"

/* The state of the period that takes new requests. */
TG_INLINE tg_state tg_quota_at(const tg_limit *limit, tg_state state, int64_t now) {
  if (state.until > now)
    return state;
  tg_period period = tg_calendar_period(&limit->calendar, now);
  return (tg_state){period.end, 0, period.end - period.start};
}

/* The same for a later turn. If the calendar has changed, the period under way keeps its end, so
 * the next one starts no sooner. */
TG_INLINE tg_state tg_quota_for_turn(const tg_limit *limit, tg_state state, int64_t now,
                                     int64_t turn) {
  tg_state quota = tg_quota_at(limit, state, turn);
  if (TG_RARELY(state.until > now && state.until <= turn))
    quota.extra = tg_min(quota.extra, quota.until - state.until);
  return quota;
}

/* The rest take what tg_quota_at gave. */

TG_INLINE int64_t tg_quota_wait(const tg_limit *limit, tg_state quota, int64_t now, int64_t cost) {
  return tg_max(quota.until - (quota.count + cost <= limit->count ? quota.extra : 0) - now, 0);
}

TG_INLINE tg_state tg_quota_take(tg_state quota, int64_t cost) {
  quota.count += tg_min(cost, TIDEGATE_MAX_COUNT - quota.count);
  return quota;
}

TG_INLINE int64_t tg_quota_remaining(const tg_limit *limit, tg_state quota, int64_t now) {
  return now < quota.until - quota.extra ? 0 : tg_max(limit->count - quota.count, 0);
}

static inline tg_state tg_quota_refund(tg_state state, int64_t now, int64_t units,
                                       int64_t charged_at) {
  if (state.until > tg_max(now, charged_at) && charged_at >= state.until - state.extra)
    state.count = tg_max(state.count - units, 0);
  return state;
}

/* The most that a key which is as new by `instant` can have used. */
static inline tg_state tg_quota_spent_by(const tg_limit *limit, int64_t instant) {
  int64_t end = tg_calendar_period(&limit->calendar, instant).start;
  return (tg_state){end, TIDEGATE_MAX_COUNT,
                    end - tg_calendar_period(&limit->calendar, end - 1).start};
}

#endif
