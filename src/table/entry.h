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

/* The entry's slot if it is near its home, or -1. */
TG_INLINE int tg_place_find_near(tg_place place) {
  uint64_t matches =
      tg_zero_bytes(tg_near_tags(place) ^ UINT64_C(0x0101010101010101) * tg_tag(place.id));
  for (; matches; matches &= matches - 1) {
    unsigned slot = tg_home(place.id, place.word) + (unsigned)__builtin_ctzll(matches) / 8;
    if (!TG_RARELY(place.group->entries[slot].id != place.id))
      return (int)slot;
  }
  return -1;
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

tg_state tg_entry_state(const tg_entry *entry, int64_t bias);

/* `bias` is for tags that are instants. */
tg_records tg_entry_records(const tg_group *group, const tg_entry *entry, int64_t bias);

TG_INLINE bool tg_entry_is_of_holders(const tg_entry *entry) {
  return tg_entry_list_slots(entry) && entry->extra >> TG_OF_HOLDERS_SHIFT & 1;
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

TG_INLINE void tg_group_write(tg_group *group, int slot, tg_entry entry) {
  group->intent = entry;
  tg_group_set_pending(group, slot + 1);
  group->entries[slot] = entry;
  tg_group_set_pending(group, 0);
}

/* Writes an entry with no list over whatever the slot holds. */
void tg_group_insert(tg_table *table, tg_group *group, int slot, tg_entry entry, tg_time time);

/* The ring positions that writing `list` needs, besides those of the entry's present records. With
 * `replaces`, it is not the entry's own list, but one to take its place. */
TG_INLINE uint32_t tg_records_arriving(const tg_records *list, bool replaces) {
  return replaces ? tg_records_count(list) : list->adds;
}

/* Writes the entry's state and list as one. Its ring must have the room. */
void tg_group_write_list(tg_group *group, int slot, uint64_t rank, int64_t count,
                         const tg_records *list, bool replaces, int64_t bias);

/* The slots that suit a list of that many records, with room to grow. */
unsigned tg_list_slots_for(uint32_t records);
uint32_t tg_records_filled(const tg_records *list);

/* Copies an entry's records, but the empty ones, to new slots in the heap of `to`, which must have
 * them. Returns the entry as it is with that list, or with none if `slots` is 0. */
tg_entry tg_entry_move_list(const tg_group *from, tg_entry entry, tg_group *to, unsigned slots);

/* Finishes the write of an entry that a dead holder left pending. */
void tg_group_finish_write(tg_group *group, unsigned slot);

#endif
