/* A table keeps its instants by a steady time, which no setting of the system clock moves. Callers
 * see them in Unix time, by a skew that follows the system clock. So a step of that clock grants
 * and withholds nothing, yet window edges fall where the clock now puts them. */
#ifndef TG_TABLE_TIME_H
#define TG_TABLE_TIME_H

#include "table/table.h"

/* Where a call's time comes from. All zeros is the table's own clock. */
typedef struct tg_clock {
  int64_t (*read)(void *context); /* a supplied clock, or NULL */
  void *context;
  bool has_reading; /* of the supplied clock, which is read once for a call */
  int64_t reading;
  /* The time is another machine's, and is stored as it is. It is `offset` ahead of the steady time.
   */
  bool is_foreign;
  int64_t offset;
} tg_clock;

TG_INLINE int64_t tg_clock_read(tg_clock *clock) {
  if (!clock->has_reading)
    clock->reading = clock->read(clock->context);
  clock->has_reading = true;
  return clock->reading;
}

typedef struct tg_time {
  int64_t now;
  int64_t bias;  /* what to add to an instant to store it */
  int64_t stamp; /* the steady time, if that is what `now` came from. Else 0 */
  bool is_supplied;
} tg_time;

/* `latest` is the greatest stamp of the groups that are locked. */
tg_time tg_table_time(tg_table *table, tg_clock *clock, uint64_t latest);

TG_INLINE int64_t tg_table_steady(const tg_table *table) {
  return tg_os_steady() + table->anchor;
}

TG_INLINE int64_t tg_table_skew(const tg_table *table) {
  return atomic_load_explicit(&table->header->skew, memory_order_relaxed);
}

/* The steady time, unless it is time for tg_table_time to look at the real clocks. */
TG_INLINE bool tg_table_steady_quickly(const tg_table *table, int64_t *steady) {
#ifdef TG_HAS_COUNTER
  bool is_known = tg_quick_clock_get(&table->clock, __builtin_ia32_rdtsc(), steady);
  *steady += table->anchor;
  return is_known;
#else
  *steady = tg_table_steady(table);
  return *steady < atomic_load_explicit(&table->next_look, memory_order_relaxed);
#endif
}

TG_INLINE tg_time tg_table_time_at(const tg_table *table, int64_t steady) {
  int64_t skew = tg_table_skew(table);
  return (tg_time){steady + skew, TG_ORIGIN - skew, steady, false};
}

/* `steady`, or the last write's stamp if a quick reading put that just after it. A stamp that is
 * further ahead is damage. */
TG_INLINE int64_t tg_not_before(uint64_t stamp, int64_t steady) {
  uint64_t ahead = stamp - (uint64_t)steady;
  return ahead <= TG_QUICK_ERROR ? steady + (int64_t)ahead : steady;
}

/* Whether an entry of this rank is as new. */
TG_INLINE bool tg_is_past(uint64_t rank, tg_time time) {
  return (int64_t)(rank & TG_UNTIL_MASK) <= time.now + time.bias;
}

#endif
