#include "table/entry.h"

int tg_group_search(const tg_group *group, uint64_t id) {
  const uint8_t *tags = group->tags;
  const uint8_t *end = tags + TG_GROUP_SLOTS;
  for (const uint8_t *at = tags; (at = memchr(at, tg_tag(id), (size_t)(end - at))); at++)
    if (group->entries[at - tags].id == id)
      return (int)(at - tags);
  return -1;
}

void tg_group_insert(tg_table *table, tg_group *group, int slot, tg_entry entry, tg_time time) {
  const tg_entry *old = &group->entries[slot];
  bool same_count = group->tags[slot] && !time.is_supplied &&
                    old->count >> TG_LIST_SLOTS_SHIFT == entry.count >> TG_LIST_SLOTS_SHIFT;
  if (!group->tags[slot])
    group->used++;
  else if (!same_count)
    tg_class_drop(table, old, time);
  if (!same_count)
    tg_class_add(table, tg_entry_class(&entry), 1);
  tg_group_put(group, slot, entry);
}

unsigned tg_list_slots_for(uint32_t records) {
  size_t bytes = (records + (size_t)tg_min(records / 2 + 1, 16)) * TG_RECORD_SIZE;
  return (unsigned)tg_min((int64_t)((bytes + sizeof(tg_entry) - 1) / sizeof(tg_entry)), UINT8_MAX);
}

uint32_t tg_records_filled(const tg_records *list) {
  uint32_t filled = list->length;
  for (uint32_t i = 0; list->has_empty && i < list->length; i++)
    filled -= tg_records_get(list, i).units == 0;
  return filled;
}

tg_entry tg_entry_move_list(const tg_group *from, tg_entry entry, tg_group *to, unsigned slots) {
  tg_records list = tg_entry_records(from, &entry, 0);
  unsigned start = slots ? (unsigned)(TG_GROUP_SLOTS - to->heap + to->heap_used) : 0;
  to->heap_used = (uint16_t)(to->heap_used + slots);
  uint32_t length = 0;
  for (uint32_t i = 0; i < list.length && length < tg_list_capacity(slots); i++) {
    tg_record record = tg_records_get(&list, i);
    if (record.units)
      tg_record_pack((unsigned char *)&to->entries[start] + TG_RECORD_SIZE * length++, record, 0);
  }
  entry.count = (uint64_t)tg_entry_class(&entry) << TG_CLASS_SHIFT |
                (uint64_t)slots << TG_LIST_SLOTS_SHIFT | (uint64_t)start << TG_LIST_START_SHIFT |
                (entry.count & TG_UNITS_MASK);
  entry.extra =
      slots ? tg_list_extra(entry.extra, 0, length, list.total, false) : entry.extra & TG_OF_BLOB;
  return entry;
}

/* A record that was being changed in place is either old or new, so the list is counted again. */
void tg_group_finish_write(tg_group *group, unsigned slot) {
  tg_entry entry = group->intent;
  tg_records list = tg_entry_records(group, &entry, 0);
  int64_t total = 0;
  for (uint32_t i = 0; i < list.length; i++)
    total += tg_records_get(&list, i).units;
  if (list.ring)
    entry.extra = tg_list_extra(entry.extra, list.head, list.length, total, true);
  group->entries[slot] = entry;
  group->tags[slot] = tg_tag(entry.id);
}

/* ---- Permits of processes that have died ---- */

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
