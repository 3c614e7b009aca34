#include "table/holders.h"

/* Asking the kernel is slow, so its answer stands until the clock's bits above these change. */
#define FRESH_BITS 18

static bool is_dead(tg_table *table, uint64_t holder) {
  if (holder == table->liveness.id)
    return false;
  tg_word *known = &table->living[holder % (sizeof table->living / sizeof *table->living)];
  uint64_t lately = holder ^ (uint64_t)tg_quick_clock_read(&table->clock) >> FRESH_BITS << 32;
  if (tg_word_get(known) == lately)
    return false;
  bool dead = tg_liveness_is_dead(&table->liveness, holder);
  if (!dead)
    tg_word_set(known, lately);
  return dead;
}

void tg_holders_sweep(tg_table *table, tg_group *group, int slot) {
  const tg_entry *entry = &group->entries[slot];
  tg_records list = tg_entry_records(group, entry, 0);
  for (uint32_t i = 0; i < list.length; i++) {
    tg_record record = tg_records_get(&list, i);
    if (!record.units || !is_dead(table, (uint64_t)record.tag))
      continue;
    tg_records_set(&list, i, (tg_record){record.tag, 0});
    tg_group_write_list(group, slot, list.total ? entry->rank : 0, tg_entry_state(entry, 0).count,
                        &list, false, 0);
    list = tg_entry_records(group, entry, 0);
  }
  /* Only a holder that died in its first write leaves a cap that is in use with no permit. */
  if (!list.total && entry->rank)
    tg_group_write_list(group, slot, 0, 0, &list, false, 0);
}
