#include "os/quick_clock.h"

#include <time.h>

/* Microseconds a tick since the last reading, or 0 if that is no measure: the store was idle, or a
 * thread was interrupted while reading, or the counter is slow or was stopped. */
static uint64_t measure(const tg_quick_clock *clock, uint64_t before, uint64_t nanoseconds,
                        uint64_t after) {
  uint64_t last_before = atomic_load_explicit(&clock->before, memory_order_relaxed);
  /* From before the last reading to after this one: at least the ticks between the two. */
  uint64_t ticks = after - last_before;
  uint64_t doubt = (after - before) + (clock->after - last_before);
  uint64_t elapsed = nanoseconds - clock->nanoseconds;
  if (ticks >= 4 * TG_QUICK_SPAN || doubt >= ticks / 128 || elapsed > ticks)
    return 0;
  return (elapsed << 32) / (ticks * 1000);
}

void tg_quick_clock_set(tg_quick_clock *clock, uint64_t before, uint64_t nanoseconds,
                        uint64_t after) {
  if (after - atomic_load_explicit(&clock->before, memory_order_relaxed) < TG_QUICK_SPAN / 2)
    return;
  /* The exchange lets one thread update at a time. The others have their own real reading. */
  uint64_t version = atomic_load_explicit(&clock->version, memory_order_relaxed);
  if (version % 2 || !atomic_compare_exchange_strong(&clock->version, &version, version + 1))
    return;
  uint64_t rate = measure(clock, before, nanoseconds, after);
  uint64_t into_microsecond = rate ? (nanoseconds % 1000 << 32) / (rate * 1000) : 0;
  atomic_store_explicit(&clock->origin, after - into_microsecond, memory_order_release);
  atomic_store_explicit(&clock->microseconds, nanoseconds / 1000, memory_order_release);
  atomic_store_explicit(&clock->rate, rate, memory_order_release);
  atomic_store_explicit(&clock->before, before, memory_order_relaxed);
  clock->nanoseconds = nanoseconds;
  clock->after = after;
  atomic_store_explicit(&clock->version, version + 2, memory_order_release);
}

#ifdef TG_HAS_COUNTER

int64_t tg_quick_clock_read_afresh(tg_quick_clock *clock) {
  struct timespec time = {0};
  uint64_t before = __builtin_ia32_rdtsc();
  clock_gettime(TG_STEADY_CLOCK, &time);
  uint64_t after = __builtin_ia32_rdtsc();
  uint64_t nanoseconds = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
  tg_quick_clock_set(clock, before, nanoseconds, after);
  return (int64_t)(nanoseconds / 1000);
}

#endif
