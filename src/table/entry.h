/* Finding, reading and writing an entry, under its group's lock. Whatever a damaged file holds,
 * nothing here reaches outside the group. */
#ifndef TG_TABLE_ENTRY_H
#define TG_TABLE_ENTRY_H

#include "core/limit.h"
#include "core/records.h"
#include "table/classes.h"

/* Sets the top bit of the lowest zero byte, and perhaps of some above it. */
TG_INLINE uint64_t tg_zero_bytes(uint64_t word) {
  return (word - 0x0101010101010101) & ~word & 0x8080808080808080;
}

TG_INLINE uint64_t tg_near_tags(tg_place place) {
  return tg_load_word(&place.group->tags[tg_home(place.id, place.word)]);
}

TG_INLINE uint64_t tg_near_matches(tg_place place) {
  return tg_zero_bytes(tg_near_tags(place) ^ UINT64_C(0x0101010101010101) * tg_tag(place.id));
}

/* The entry's slot if it is near its home, or -1. An entry that is found in a locked group is the
 * live one, however stale the place's word. */
TG_INLINE int tg_place_find_near(tg_place place) {
  uint64_t matches = tg_near_matches(place);
  for (; matches; matches &= matches - 1) {
    unsigned slot = tg_home(place.id, place.word) + (unsigned)__builtin_ctzll(matches) / 8;
    if (!TG_RARELY(place.group->entries[slot].id != place.id))
      return (int)slot;
  }
  return -1;
}

/* The same. Most entries of a small table are at home, and a wrong guess there costs little. */
TG_INLINE int tg_place_guess_near(const tg_table *table, tg_place place) {
  unsigned home = tg_home(place.id, place.word);
  if (!tg_table_is_large(table) && !TG_RARELY(place.group->entries[home].id != place.id))
    return (int)home;
  return tg_place_find_near(place);
}

int tg_group_search(const tg_group *group, uint64_t id);

/* The entry's slot, or -1. */
TG_INLINE int tg_place_find(tg_place place) {
  int slot = tg_place_find_near(place);
  /* The entry would have taken a near slot that is still empty. */
  if (slot >= 0 || tg_zero_bytes(tg_near_tags(place)))
    return slot;
  return tg_group_search(place.group, place.id);
}

/* For an entry with no list. */
TG_INLINE tg_state tg_entry_plain_state(const tg_entry *entry, int64_t bias) {
  return (tg_state){(int64_t)(entry->rank & TG_UNTIL_MASK) - bias,
                    (int64_t)(entry->count & TG_COUNT_MASK),
                    (int64_t)(entry->extra & TG_EXTRA_MASK)};
}

TG_INLINE bool tg_entry_is_of_holders(const tg_entry *entry) {
  return tg_entry_list_slots(entry) && entry->extra >> TG_OF_HOLDERS_SHIFT & 1;
}

#define TG_BITS(word, shift, count) ((uint32_t)((word) >> (shift)) & ((1U << (count)) - 1))

static inline tg_state tg_entry_state(const tg_entry *entry, int64_t bias) {
  tg_state state = tg_entry_plain_state(entry, bias);
  state.until = tg_max(state.until, 0);
  return tg_entry_list_slots(entry) ? (tg_state){state.until, state.count & TG_UNITS_MASK, 0}
                                    : state;
}

static inline uint32_t tg_list_capacity(unsigned slots) {
  return (uint32_t)(slots * sizeof(tg_entry) / TG_RECORD_SIZE);
}

/* `bias` is for tags that are instants. */
static inline tg_records tg_entry_records(const tg_group *group, const tg_entry *entry,
                                          int64_t bias) {
  uint32_t start = TG_BITS(entry->count, TG_LIST_START_SHIFT, 8),
           slots = tg_entry_list_slots(entry);
  if (!slots || start + slots > TG_GROUP_SLOTS)
    return (tg_records){0};
  tg_records list = {.ring = (const unsigned char *)&group->entries[start],
                     .bias = tg_entry_is_of_holders(entry) ? 0 : bias,
                     .capacity = tg_list_capacity(slots),
                     .head = TG_BITS(entry->extra, TG_HEAD_SHIFT, 10),
                     .length = TG_BITS(entry->extra, TG_LENGTH_SHIFT, 10),
                     .has_empty = TG_BITS(entry->extra, TG_HAS_EMPTY_SHIFT, 1)};
  if (list.head >= list.capacity || list.length > list.capacity)
    list.head = list.length = 0;
  else
    list.total = list.stored_total = (int64_t)entry->extra & TG_UNITS_MASK;
  return list;
}

static inline uint64_t tg_list_extra(uint64_t extra, uint32_t head, uint32_t length, int64_t total,
                                     bool has_empty) {
  return (extra & (TG_OF_BLOB | UINT64_C(1) << TG_OF_HOLDERS_SHIFT)) |
         (uint64_t)(has_empty && length) << TG_HAS_EMPTY_SHIFT |
         (uint64_t)length << TG_LENGTH_SHIFT | (uint64_t)head << TG_HEAD_SHIFT |
         (uint64_t)(total & TG_UNITS_MASK);
}

TG_INLINE uint64_t tg_rank(uint64_t share, int64_t until, int64_t bias) {
  return share << TG_SHARE_SHIFT | ((uint64_t)(until + bias) & TG_UNTIL_MASK);
}

/* The fences stop the compiler from moving the writes on either side across this one. That is
 * enough, since only a process that takes over after this one's death reads a write half done. */
TG_INLINE void tg_group_set_pending(tg_group *group, int pending) {
  atomic_signal_fence(memory_order_seq_cst);
  atomic_store_explicit(&group->pending, (uint16_t)pending, memory_order_release);
  atomic_signal_fence(memory_order_seq_cst);
}

/* A copy of the whole would wait for the stores that made it to reach the cache. */
TG_INLINE void tg_entry_set(tg_entry *to, tg_entry entry) {
  to->id = entry.id;
  to->rank = entry.rank;
  to->count = entry.count;
  to->extra = entry.extra;
}

TG_INLINE void tg_group_write(tg_group *group, int slot, tg_entry entry) {
  tg_entry_set(&group->intent, entry);
  tg_group_set_pending(group, slot + 1);
  tg_entry_set(&group->entries[slot], entry);
  tg_group_set_pending(group, 0);
}

/* The same, for an entry with another id. */
TG_INLINE void tg_group_put(tg_group *group, int slot, tg_entry entry) {
  tg_entry_set(&group->intent, entry);
  tg_group_set_pending(group, slot + 1);
  tg_entry_set(&group->entries[slot], entry);
  group->tags[slot] = tg_tag(entry.id);
  tg_group_set_pending(group, 0);
}

/* Writes an entry with no list over whatever the slot holds. */
void tg_group_insert(tg_table *table, tg_group *group, int slot, tg_entry entry, tg_time time);

/* The ring positions that writing `list` needs, besides those of the entry's present records. With
 * `replaces`, it is not the entry's own list, but one to take its place. */
TG_INLINE uint32_t tg_records_arriving(const tg_records *list, bool replaces) {
  return replaces ? tg_records_count(list) : list->adds;
}

/* Writes the entry's state and list as one. Its ring must have the room. New records go where the
 * entry does not yet reach, so they need no journal. */
static inline void tg_group_write_list(tg_group *group, int slot, uint64_t rank, int64_t count,
                                       const tg_records *list, bool replaces, int64_t bias) {
  tg_entry entry = group->entries[slot];
  tg_records own = tg_entry_records(group, &entry, bias);
  unsigned char *ring = (unsigned char *)own.ring;
  uint32_t length = tg_records_count(list), arriving = tg_records_arriving(list, replaces);
  if (!ring)
    return;
  for (uint32_t i = 0; i < arriving; i++)
    tg_record_pack(ring + tg_records_offset(&own, own.length + i),
                   tg_records_get(list, length - arriving + i), own.bias);
  uint32_t head =
      (uint32_t)(tg_records_offset(&own, replaces ? own.length : list->dropped) / TG_RECORD_SIZE);
  entry.rank = rank;
  entry.count = (entry.count & ~(uint64_t)TG_UNITS_MASK) | (uint64_t)count;
  entry.extra = tg_list_extra(entry.extra, head, length, list->total, list->has_empty);
  tg_entry_set(&group->intent, entry);
  tg_group_set_pending(group, slot + 1);
  if (list->changes && !replaces)
    tg_record_pack(ring + tg_records_offset(&own, list->changed), list->change, own.bias);
  tg_entry_set(&group->entries[slot], entry);
  tg_group_set_pending(group, 0);
}

/* The slots that suit a list of that many records, with room to grow. */
unsigned tg_list_slots_for(uint32_t records);
uint32_t tg_records_filled(const tg_records *list);

/* Copies an entry's records, but the empty ones, to new slots in the heap of `to`, which must have
 * them. Returns the entry as it is with that list, or with none if `slots` is 0. */
tg_entry tg_entry_move_list(const tg_group *from, tg_entry entry, tg_group *to, unsigned slots);

/* Finishes the write of an entry that a dead holder left pending. */
void tg_group_finish_write(tg_group *group, unsigned slot);

/* ---- Permits of processes that have died ---- */

/* For a cap's entry, with its group locked. */
void tg_holders_sweep(tg_table *table, tg_group *group, int slot);

#endif
