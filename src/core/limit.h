/* A checked limit, and the state that one key has under it. */
#ifndef TG_CORE_LIMIT_H
#define TG_CORE_LIMIT_H

#include <tidegate.h>

#include "core/calendar.h"

#define TG_MIN_WINDOW INT64_C(1000)
#define TG_MAX_WINDOW (366 * TG_DAY)
/* The longest refill, debt, pause or wait for a turn. */
#define TG_HORIZON (3660 * TG_DAY)
/* The start of the year 2200. With a few horizons on top, instants still fit in 53 bits. */
#define TG_LAST_INSTANT (INT64_C(7258118400) * TIDEGATE_SECOND)
/* Later than any state's `until`, except that of one which lasts until it is changed. */
#define TG_BEYOND (TG_LAST_INSTANT + 4 * TG_HORIZON)

/* Limits that share a kind of state. Each family is one file, which says what its state means. */
typedef enum tg_family { TG_BUCKET, TG_WINDOW, TG_QUOTA, TG_ROLLING, TG_CAP, TG_BAN } tg_family;

/* All zeros is a new key. `until` is the instant from which the key is as new, and the other two
 * hold no instant, so a store can move a state in time. `count` has 48 bits and `extra` 62. */
typedef struct tg_state {
  int64_t until;
  int64_t count;
  int64_t extra;
} tg_state;

/* An exact duration of `whole - slack / N` microseconds, with `slack` in [0, N). */
typedef struct tg_span {
  int64_t whole;
  int64_t slack;
} tg_span;

/* How much of its allowance a key has used, by which a full store chooses what to forget. */
enum { TG_SHARE_SPENT = 254, TG_SHARE_PINNED = 255 };

typedef struct tg_limit {
  tidegate_algorithm algorithm;
  tg_family family;
  int64_t count;           /* N */
  int64_t window;          /* W */
  int64_t capacity;        /* what a new key has remaining: B for a bucket, else N. 0 if N is 0 */
  int64_t most_cost;       /* a request that costs more can never fit */
  uint64_t share_per_unit; /* with 48 binary places */
  union {
    /* Worked out once, so that a bucket request of cost 1 needs no division by N. */
    struct {
      tg_span interval;  /* T */
      tg_span tolerance; /* (B - 1) * T */
      int64_t mark;      /* tg_bucket_mark if other counts may share its state, and otherwise 0 */
    };
    tg_calendar calendar;
    int64_t slice; /* a rolling window's */
    int64_t longest_ban;
  };
} tg_limit;

static inline tg_family tg_family_of(tidegate_algorithm algorithm) {
  switch (algorithm) {
  case TIDEGATE_TOKEN_BUCKET:
  case TIDEGATE_GCRA:
  case TIDEGATE_LEAKY_BUCKET:
    return TG_BUCKET;
  case TIDEGATE_SLIDING_WINDOW:
  case TIDEGATE_FIXED_WINDOW:
    return TG_WINDOW;
  case TIDEGATE_CALENDAR_QUOTA:
    return TG_QUOTA;
  case TIDEGATE_ROLLING_WINDOW:
    return TG_ROLLING;
  case TIDEGATE_CAP:
    return TG_CAP;
  case TIDEGATE_BAN:
    return TG_BAN;
  }
  __builtin_unreachable();
}

/* Whether it counts units over time, as a cap and a ban do not. */
static inline bool tg_is_rate(tg_family family) {
  return family != TG_CAP && family != TG_BAN;
}

static inline bool tg_has_records(tg_family family) {
  return family == TG_ROLLING || family == TG_CAP;
}

static inline uint64_t tg_share_used(const tg_limit *limit, int64_t remaining) {
  return remaining ? TG_SHARE_SPENT - 1 - ((uint64_t)remaining * limit->share_per_unit >> 48)
                   : TG_SHARE_SPENT;
}

static inline bool tg_state_equal(tg_state a, tg_state b) {
  return a.until == b.until && a.count == b.count && a.extra == b.extra;
}

static inline bool tg_instant_valid(int64_t instant) {
  return instant >= 0 && instant <= TG_LAST_INSTANT;
}

/* Why the limit at `index` is out of bounds or at odds with an earlier one, or NULL. */
const char *tg_limit_fault(const tidegate_rule *rule, size_t index);

/* Why sound limits make no rule, or NULL. */
const char *tg_rule_fault(const tidegate_rule *rule);

/* The burst that applies: 0 for any but a bucket. */
int64_t tg_limit_burst(const tidegate_limit *limit);

/* `limit` must be sound. `zone` is a calendar quota's, and NULL for UTC. */
tg_limit tg_limit_prepare(const tidegate_limit *limit, const tg_zone *zone);

#endif
