#include "table/entry.h"

#define BITS(word, shift, count) ((uint32_t)((word) >> (shift)) & ((1U << (count)) - 1))

int tg_group_search(const tg_group *group, uint64_t id) {
  const uint8_t *tags = group->tags;
  const uint8_t *end = tags + TG_GROUP_SLOTS;
  for (const uint8_t *at = tags; (at = memchr(at, tg_tag(id), (size_t)(end - at))); at++)
    if (group->entries[at - tags].id == id)
      return (int)(at - tags);
  return -1;
}

tg_state tg_entry_state(const tg_entry *entry, int64_t bias) {
  tg_state state = tg_entry_plain_state(entry, bias);
  state.until = tg_max(state.until, 0);
  return tg_entry_list_slots(entry) ? (tg_state){state.until, state.count & TG_UNITS_MASK, 0}
                                    : state;
}

static uint32_t capacity_of(unsigned slots) {
  return (uint32_t)(slots * sizeof(tg_entry) / TG_RECORD_SIZE);
}

tg_records tg_entry_records(const tg_group *group, const tg_entry *entry, int64_t bias) {
  uint32_t start = BITS(entry->count, TG_LIST_START_SHIFT, 8), slots = tg_entry_list_slots(entry);
  if (!slots || start + slots > TG_GROUP_SLOTS)
    return (tg_records){0};
  tg_records list = {.ring = (const unsigned char *)&group->entries[start],
                     .bias = tg_entry_is_of_holders(entry) ? 0 : bias,
                     .capacity = capacity_of(slots),
                     .head = BITS(entry->extra, TG_HEAD_SHIFT, 10),
                     .length = BITS(entry->extra, TG_LENGTH_SHIFT, 10),
                     .has_empty = BITS(entry->extra, TG_HAS_EMPTY_SHIFT, 1)};
  if (list.head >= list.capacity || list.length > list.capacity)
    list.head = list.length = 0;
  else
    list.total = list.stored_total = (int64_t)entry->extra & TG_UNITS_MASK;
  return list;
}

static uint64_t extra_with(uint64_t extra, uint32_t head, uint32_t length, int64_t total,
                           bool has_empty) {
  return (extra & UINT64_C(1) << TG_OF_HOLDERS_SHIFT) |
         (uint64_t)(has_empty && length) << TG_HAS_EMPTY_SHIFT |
         (uint64_t)length << TG_LENGTH_SHIFT | (uint64_t)head << TG_HEAD_SHIFT |
         (uint64_t)(total & TG_UNITS_MASK);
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
  group->intent = entry;
  tg_group_set_pending(group, slot + 1);
  group->entries[slot] = entry;
  group->tags[slot] = tg_tag(entry.id);
  tg_group_set_pending(group, 0);
}

/* New records go where the entry does not yet reach, so they need no journal. */
void tg_group_write_list(tg_group *group, int slot, uint64_t rank, int64_t count,
                         const tg_records *list, bool replaces, int64_t bias) {
  tg_entry entry = group->entries[slot];
  tg_records own = tg_entry_records(group, &entry, bias);
  unsigned char *ring = (unsigned char *)own.ring;
  uint32_t length = tg_records_count(list), arriving = tg_records_arriving(list, replaces);
  for (uint32_t i = 0; i < arriving; i++)
    tg_record_pack(ring + tg_records_offset(&own, own.length + i),
                   tg_records_get(list, length - arriving + i), own.bias);
  uint32_t head =
      (uint32_t)(tg_records_offset(&own, replaces ? own.length : list->dropped) / TG_RECORD_SIZE);
  entry.rank = rank;
  entry.count = (entry.count & ~(uint64_t)TG_UNITS_MASK) | (uint64_t)count;
  entry.extra = extra_with(entry.extra, head, length, list->total, list->has_empty);
  group->intent = entry;
  tg_group_set_pending(group, slot + 1);
  if (list->changes && !replaces)
    tg_record_pack(ring + tg_records_offset(&own, list->changed), list->change, own.bias);
  group->entries[slot] = entry;
  tg_group_set_pending(group, 0);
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
  for (uint32_t i = 0; i < list.length && length < capacity_of(slots); i++) {
    tg_record record = tg_records_get(&list, i);
    if (record.units)
      tg_record_pack((unsigned char *)&to->entries[start] + TG_RECORD_SIZE * length++, record, 0);
  }
  entry.count = (uint64_t)tg_entry_class(&entry) << TG_CLASS_SHIFT |
                (uint64_t)slots << TG_LIST_SLOTS_SHIFT | (uint64_t)start << TG_LIST_START_SHIFT |
                (entry.count & TG_UNITS_MASK);
  entry.extra = slots ? extra_with(entry.extra, 0, length, list.total, false) : 0;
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
    entry.extra = extra_with(entry.extra, list.head, list.length, total, true);
  group->entries[slot] = entry;
  group->tags[slot] = tg_tag(entry.id);
}
