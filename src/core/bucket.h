/* The token bucket, the leaky bucket and GCRA, which share one piece of state: the instant at
 * which the bucket is full again. They differ only in their default burst, in their most cost, and
 * in whether what is owed is reported as a delay. N is above 0 throughout. */
#ifndef TG_CORE_BUCKET_H
#define TG_CORE_BUCKET_H

#include "core/exact.h"
#include "core/limit.h"

/* A tick is 1/N of a microsecond, so one unit takes exactly W ticks. */
TG_INLINE tg_wide tg_bucket_ticks(const tg_limit *limit, tg_span span) {
  return tg_product(span.whole, limit->count) - (uint64_t)span.slack;
}

TG_INLINE tg_span tg_bucket_span(const tg_limit *limit, tg_wide ticks) {
  int64_t whole = (int64_t)((ticks + (uint64_t)limit->count - 1) / (uint64_t)limit->count);
  return (tg_span){whole, (int64_t)(tg_product(whole, limit->count) - ticks)};
}

TG_INLINE tg_span tg_bucket_time_for(const tg_limit *limit, int64_t units) {
  int64_t whole = tg_scale(units, limit->window, limit->count - 1, limit->count);
  /* The products may wrap, but their difference is small. */
  return (tg_span){whole, (int64_t)((uint64_t)whole * (uint64_t)limit->count -
                                    (uint64_t)units * (uint64_t)limit->window)};
}

/* The time until the bucket is full. Its `whole` is that time rounded up. */
TG_INLINE tg_span tg_bucket_owed(const tg_limit *limit, tg_state state, int64_t now) {
  if (state.until <= now)
    return (tg_span){0, 0};
  /* Only a damaged store holds a slack of N or more. */
  return (tg_span){state.until - now, tg_min(state.count, limit->count - 1)};
}

TG_INLINE tg_state tg_bucket_owing(tg_span owed, int64_t now) {
  return (tg_state){now + owed.whole, owed.slack, 0};
}

/* The least wait until `cost`, from 1 to the most cost, fits. */
TG_INLINE int64_t tg_bucket_wait(const tg_limit *limit, tg_span owed, int64_t cost) {
  tg_span room =
      cost == 1 ? limit->tolerance : tg_bucket_time_for(limit, tg_max(limit->capacity - cost, 0));
  return tg_max(owed.whole - room.whole + (room.slack > owed.slack), 0);
}

TG_INLINE tg_span tg_bucket_take(const tg_limit *limit, tg_span owed, int64_t cost) {
  tg_span price = cost == 1 ? limit->interval : tg_bucket_time_for(limit, cost);
  int64_t slack = owed.slack + price.slack;
  bool carry = slack >= limit->count;
  return (tg_span){owed.whole + price.whole - carry, carry ? slack - limit->count : slack};
}

TG_INLINE int64_t tg_bucket_remaining(const tg_limit *limit, tg_span owed) {
  int64_t used = tg_scale(owed.whole, limit->count, limit->window - 1 - owed.slack, limit->window);
  return tg_max(limit->capacity - used, 0);
}

static inline tg_state tg_bucket_adjust(const tg_limit *limit, tg_state state, int64_t now,
                                        int64_t delta) {
  tg_wide owed = tg_bucket_ticks(limit, tg_bucket_owed(limit, state, now));
  tg_wide change = tg_product(delta < 0 ? -delta : delta, limit->window);
  tg_wide most = tg_product(TG_HORIZON, limit->count);
  tg_wide settled;
  if (delta < 0)
    settled = owed > change ? owed - change : 0;
  else if (owed > most) /* a far booking: a charge must not shorten it */
    settled = owed;
  else
    settled = owed + change < most ? owed + change : most;
  return settled == owed ? state : tg_bucket_owing(tg_bucket_span(limit, settled), now);
}

static inline tg_state tg_bucket_pause(const tg_limit *limit, tg_state state, int64_t now,
                                       int64_t duration) {
  tg_span least = {duration + limit->tolerance.whole, limit->tolerance.slack};
  tg_span owed = tg_bucket_owed(limit, state, now);
  if (tg_bucket_ticks(limit, owed) >= tg_bucket_ticks(limit, least))
    return state;
  return tg_bucket_owing(least, now);
}

#endif
