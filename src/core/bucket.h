/* The token bucket, the leaky bucket and GCRA, which share their state: the instant at which the
 * bucket is full again, and the end of its pause. They differ only in their default burst, in their
 * most cost, and in whether what is owed is reported as a delay. N is above 0 throughout.
 *
 * The bucket is full at exactly `full - count / N`, and `until` is the later of `full` and the
 * pause's end. With a pause, `extra` gives how much earlier the other of the two is: 2d + 1 if that
 * is the pause's end, and 2d + 2 if it is `full`.
 *
 * With none, `extra` is the mark of the greatest N that has written the bucket since it was last
 * full. Under a greater N than that, it owes the same units in less time. A pause, or an `extra` of
 * 0, counts as the greatest N of all. Release 0.2 reads a mark as a pause that ended long ago. */
#ifndef TG_CORE_BUCKET_H
#define TG_CORE_BUCKET_H

#include "base/exact.h"
#include "core/limit.h"

/* A bucket as it is at some instant. */
typedef struct tg_bucket {
  tg_span owed;   /* the time until it is full */
  int64_t paused; /* the time until its pause ends */
  int64_t mark;   /* or 0 */
} tg_bucket;

#define TG_LEAST_MARK (8 * TG_HORIZON + 1)

static inline int64_t tg_bucket_mark(int64_t count) {
  return TG_LEAST_MARK + 2 * count;
}

/* Whether the state was left under a lesser N. */
TG_INLINE bool tg_bucket_has_risen(const tg_limit *limit, tg_state state) {
  return state.extra < limit->mark && state.extra > TG_LEAST_MARK && state.extra % 2;
}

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

TG_INLINE tg_bucket tg_bucket_at(const tg_limit *limit, tg_state state, int64_t now) {
  int64_t owed = state.until - now, paused = 0, mark = state.extra;
  if (TG_RARELY(state.extra != limit->mark)) {
    if (owed > 0 && tg_bucket_has_risen(limit, state)) {
      int64_t former = (state.extra - TG_LEAST_MARK) / 2;
      tg_wide ticks = tg_product(owed, former) - (uint64_t)tg_min(state.count, former - 1);
      return (tg_bucket){tg_bucket_span(limit, ticks), 0, limit->mark};
    }
    if (state.extra && (state.extra <= TG_LEAST_MARK || state.extra % 2 == 0)) {
      int64_t other = owed - (state.extra - 1) / 2;
      paused = tg_max(state.extra % 2 ? other : owed, 0);
      owed = state.extra % 2 ? owed : other;
      mark = 0;
    }
  }
  if (owed <= 0)
    return (tg_bucket){{0, 0}, paused, limit->mark};
  /* A slack of N or more was left under a greater N. */
  return (tg_bucket){{owed, tg_min(state.count, limit->count - 1)}, paused, mark};
}

TG_INLINE tg_state tg_bucket_state(tg_bucket bucket, int64_t now) {
  int64_t lead = bucket.owed.whole - bucket.paused;
  /* Only a clock that ran back by decades leaves it further, and then `extra` would not fit. */
  if (TG_RARELY(bucket.paused && lead <= 4 * TG_HORIZON))
    return (tg_state){now + tg_max(bucket.owed.whole, bucket.paused), bucket.owed.slack,
                      lead >= 0 ? 2 * lead + 1 : 2 - 2 * lead};
  return (tg_state){now + bucket.owed.whole, bucket.owed.slack, bucket.mark};
}

/* The time until it is as new. */
TG_INLINE int64_t tg_bucket_rest(tg_bucket bucket) {
  return tg_max(bucket.owed.whole, bucket.paused);
}

/* The least wait until `cost`, from 1 to the most cost, fits. */
TG_INLINE int64_t tg_bucket_wait(const tg_limit *limit, tg_bucket bucket, int64_t cost) {
  tg_span room =
      cost == 1 ? limit->tolerance : tg_bucket_time_for(limit, tg_max(limit->capacity - cost, 0));
  return tg_max(bucket.owed.whole - room.whole + (room.slack > bucket.owed.slack), bucket.paused);
}

TG_INLINE tg_bucket tg_bucket_take(const tg_limit *limit, tg_bucket bucket, int64_t cost) {
  tg_span from = TG_RARELY(bucket.paused && bucket.paused >= bucket.owed.whole)
                     ? (tg_span){bucket.paused, 0}
                     : bucket.owed;
  tg_span price = cost == 1 ? limit->interval : tg_bucket_time_for(limit, cost);
  int64_t slack = from.slack + price.slack;
  bool carry = slack >= limit->count;
  bucket.owed = (tg_span){from.whole + price.whole - carry, carry ? slack - limit->count : slack};
  return bucket;
}

TG_INLINE int64_t tg_bucket_used(const tg_limit *limit, tg_bucket bucket) {
  return tg_scale(bucket.owed.whole, limit->count, limit->window - 1 - bucket.owed.slack,
                  limit->window);
}

static inline tg_state tg_bucket_adjust(const tg_limit *limit, tg_state state, int64_t now,
                                        int64_t delta) {
  tg_bucket bucket = tg_bucket_at(limit, state, now);
  tg_wide owed = tg_bucket_ticks(limit, bucket.owed);
  tg_wide change = tg_product(delta < 0 ? -delta : delta, limit->window);
  tg_wide most = tg_product(TG_HORIZON, limit->count);
  tg_wide settled;
  if (delta < 0)
    settled = owed > change ? owed - change : 0;
  else if (owed > most) /* a far booking: a charge must not shorten it */
    settled = owed;
  else
    settled = owed + change < most ? owed + change : most;
  bucket.owed = tg_bucket_span(limit, settled);
  return settled == owed ? state : tg_bucket_state(bucket, now);
}

static inline tg_state tg_bucket_pause(const tg_limit *limit, tg_state state, int64_t now,
                                       int64_t duration) {
  tg_span least = {duration + limit->tolerance.whole, limit->tolerance.slack};
  tg_bucket bucket = tg_bucket_at(limit, state, now);
  bool owes_less = tg_bucket_ticks(limit, bucket.owed) < tg_bucket_ticks(limit, least);
  if (!owes_less && bucket.paused >= duration)
    return state;
  return tg_bucket_state(
      (tg_bucket){owes_less ? least : bucket.owed, tg_max(bucket.paused, duration), 0}, now);
}

#endif
