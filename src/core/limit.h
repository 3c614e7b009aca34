/* A checked limit, and the state that one key has under it. */
#ifndef TG_CORE_LIMIT_H
#define TG_CORE_LIMIT_H

#include <tidegate.h>

#define TG_DAY (86400 * TIDEGATE_SECOND)
#define TG_MIN_WINDOW INT64_C(1000)
#define TG_MAX_WINDOW (366 * TG_DAY)
/* The longest refill, debt, pause or wait for a turn. */
#define TG_HORIZON (3660 * TG_DAY)
/* The start of the year 2200. With a few horizons on top, instants still fit in 53 bits. */
#define TG_LAST_INSTANT (INT64_C(7258118400) * TIDEGATE_SECOND)

/* All zeros is a new key. `until` is the instant from which the key is as new.
 *
 * A bucket is full again at exactly `until - count / N`, with `count` in [0, N).
 *
 * A window has `count` units in its latest window and, if it slides, `previous` in the one before.
 * The latest starts at `until - W`, or at `until - 2W` if it slides. It is in the future when it
 * holds a booking. */
typedef struct tg_state {
  int64_t until;
  int64_t count;
  int64_t previous;
} tg_state;

/* An exact duration of `whole - slack / N` microseconds, with `slack` in [0, N). */
typedef struct tg_span {
  int64_t whole;
  int64_t slack;
} tg_span;

typedef struct tg_limit {
  tidegate_algorithm algorithm;
  int64_t count;     /* N */
  int64_t window;    /* W */
  int64_t capacity;  /* what a new key has remaining: B for a bucket, N for a window, 0 if N is 0 */
  int64_t most_cost; /* a request that costs more can never fit */
  uint64_t share_per_unit; /* 254 / capacity, with 48 binary places */
  /* Worked out once, so that a bucket request of cost 1 needs no division by N. */
  tg_span interval;  /* T */
  tg_span tolerance; /* (B - 1) * T */
} tg_limit;

static inline bool tg_is_window(tidegate_algorithm algorithm) {
  return algorithm == TIDEGATE_FIXED_WINDOW || algorithm == TIDEGATE_SLIDING_WINDOW;
}

static inline bool tg_state_equal(tg_state a, tg_state b) {
  return a.until == b.until && a.count == b.count && a.previous == b.previous;
}

static inline bool tg_instant_valid(int64_t instant) {
  return instant >= 0 && instant <= TG_LAST_INSTANT;
}

/* Why the limit at `index` is out of bounds or repeats an earlier one, or NULL if it is sound. */
const char *tg_limit_fault(const tidegate_rule *rule, size_t index);

/* The burst that applies: 0 for a window. */
int64_t tg_limit_burst(const tidegate_limit *limit);

/* `limit` must be sound. */
tg_limit tg_limit_prepare(const tidegate_limit *limit);

#endif
