/* The steady clock for a store that reads it thousands of times a second, at under half the cost.
 *
 * The real clock is read once in every TG_QUICK_SPAN ticks of the processor's counter, about 100
 * microseconds, and in between the ticks since are added. Their rate is measured over the span
 * before, so nothing is assumed of the counter, and errors do not add up: whatever the counter does
 * in a suspend or a migration, a reading is within TG_QUICK_ERROR of one that the real clock gave.
 * The measurement errs on the slow side, so normally a reading is behind by a fraction of a
 * microsecond and never ahead. A store that is less busy gets the real clock every time. */
#ifndef TG_OS_QUICK_CLOCK_H
#define TG_OS_QUICK_CLOCK_H

#include <stdatomic.h>

#include "base/exact.h"
#include "os/os.h"

#define TG_QUICK_SPAN (UINT64_C(1) << 18)
/* In microseconds: a span at the slowest rate that is accepted, a tick a nanosecond. */
#define TG_QUICK_ERROR ((int64_t)TG_QUICK_SPAN / 1000 + 1)

/* All zeros is valid. */
typedef struct tg_quick_clock {
  _Atomic uint64_t version; /* odd during an update, so that no reader mixes two readings */
  _Atomic uint64_t origin;  /* the counter at `microseconds` */
  _Atomic uint64_t microseconds;
  _Atomic uint64_t rate; /* microseconds a tick, with 32 binary places. 0 while it is unknown */
  /* The last real reading, and the counter on either side of it. */
  _Atomic uint64_t before;
  uint64_t nanoseconds, after;
} tg_quick_clock;

/* Takes in a real reading. */
void tg_quick_clock_set(tg_quick_clock *clock, uint64_t before, uint64_t nanoseconds,
                        uint64_t after);

/* False if it is time for a real reading. */
TG_INLINE bool tg_quick_clock_get(const tg_quick_clock *clock, uint64_t counter, int64_t *now) {
  uint64_t version = atomic_load_explicit(&clock->version, memory_order_acquire);
  uint64_t ticks = counter - atomic_load_explicit(&clock->origin, memory_order_acquire);
  uint64_t rate = atomic_load_explicit(&clock->rate, memory_order_acquire);
  *now = (int64_t)(atomic_load_explicit(&clock->microseconds, memory_order_acquire) +
                   (ticks * rate >> 32));
  return !TG_RARELY(ticks >= TG_QUICK_SPAN) && !TG_RARELY(!rate) &&
         atomic_load_explicit(&clock->version, memory_order_relaxed) == (version & ~UINT64_C(1));
}

#if defined(__x86_64__) && !defined(TIDEGATE_PORTABLE)

#define TG_HAS_COUNTER

int64_t tg_quick_clock_read_afresh(tg_quick_clock *clock);

TG_INLINE int64_t tg_quick_clock_read(tg_quick_clock *clock) {
  int64_t now;
  if (TG_RARELY(!tg_quick_clock_get(clock, __builtin_ia32_rdtsc(), &now)))
    return tg_quick_clock_read_afresh(clock);
  return now;
}

#else

TG_INLINE int64_t tg_quick_clock_read(tg_quick_clock *clock) {
  (void)clock;
  return tg_os_steady();
}

#endif

#endif
