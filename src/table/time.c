#include "table/time.h"

/* The system clock is looked at this often, and a smaller step than this is not followed. */
#define GRAIN INT64_C(1000)

static bool is_near(int64_t a, int64_t b) {
  return a - b < 2 * GRAIN && b - a < 2 * GRAIN;
}

/* A process speaks up only when its own reading changes, so two that disagree do not take turns. */
static void follow_system_clock(tg_table *table, int64_t steady) {
  atomic_store_explicit(&table->next_look, steady + GRAIN, memory_order_relaxed);
  if (is_near(tg_os_unix_time() - (steady - table->anchor), table->system_anchor))
    return;
  int64_t anchor = tg_os_anchor();
  if (!is_near(atomic_exchange(&table->system_anchor, anchor), anchor) &&
      !is_near(anchor - table->anchor, table->header->skew))
    table->header->skew = anchor - table->anchor;
}

tg_time tg_table_time(tg_table *table, tg_clock *clock, uint64_t latest) {
  if (clock->read)
    return (tg_time){tg_clock_read(clock),
                     TG_ORIGIN - (clock->is_foreign ? 0 : tg_table_skew(table)), 0, true};
  int64_t steady = tg_quick_clock_read(&table->clock) + table->anchor;
  if (clock->is_foreign)
    return (tg_time){steady + clock->offset, TG_ORIGIN, 0, false};
  if (steady >= atomic_load_explicit(&table->next_look, memory_order_relaxed))
    follow_system_clock(table, steady);
  return tg_table_time_at(table, tg_not_before(latest, steady));
}
