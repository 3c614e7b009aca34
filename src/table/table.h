/* The keyed table, laid over any block of zeroed memory. It holds no pointers, so processes may
 * map it at different addresses. Its layout is a stored format: see docs/shared-store.md.
 *
 * An entry's id, a keyed hash, picks one group of 256 slots, and all that happens to the entry
 * happens under that group's lock. Groups are large so that chance does not overfill one while the
 * table has room: at two thirds full, a group holds 169 entries, give or take 13. */
#ifndef TG_TABLE_TABLE_H
#define TG_TABLE_TABLE_H

#include <stdatomic.h>

#include "core/algorithm.h"
#include "core/siphash.h"
#include "os/presence.h"
#include "os/quick_clock.h"

#define TG_GROUP_SLOTS 256
/* An entry goes in one of the eight slots from its home if it can, so one word of tags finds it. */
#define TG_NEAR_SLOTS 8
#define TG_UNTIL_MASK ((UINT64_C(1) << 53) - 1)
#define TG_SHARE_SHIFT 56
#define TG_PAGE 4096

/* A word that is also read without the lock, by statistics or by those waiting for the lock. */
typedef _Atomic uint64_t tg_word;

typedef struct tg_entry {
  uint64_t id;
  tg_word rank; /* the share used, in the top byte, then `until`: the least is evicted first */
  uint64_t count;
  uint64_t previous;
} tg_entry;

typedef struct tg_group {
  tg_word owner; /* the id of the lock's holder, or 0 */
  tg_word stamp; /* the time of the last write by the store's own clock */
  /* Every entry that was dropped for being as new was so by this instant. It matters only if the
   * clock runs backwards. */
  uint64_t forgotten;
  /* A write is copied here first. While `pending` is its slot plus one, whoever takes the lock
   * from a dead holder finishes it. */
  tg_entry intent;
  _Atomic uint16_t pending;
  _Atomic uint16_t used; /* slots that were ever filled */
  _Atomic uint32_t evictions;
  /* 0 for a slot that was never filled, else a byte of the entry's id. Slots are reused, never
   * emptied. */
  uint8_t tags[TG_GROUP_SLOTS];
} tg_group;

_Static_assert(sizeof(tg_entry) == 32 && sizeof(tg_group) == 320, "the stored layout changed");

/* One process's view of a table. */
typedef struct tg_table {
  tg_group *groups;
  tg_entry *entries;
  uint64_t group_count;
  tg_secret secret;
  int64_t anchor;  /* Unix time less the steady clock */
  int64_t timeout; /* the longest wait for a lock */
  tg_presence presence;
  tg_quick_clock clock;
  atomic_bool crowded; /* many entries are not at home. Only a hint for prefetching */
  tg_word stall;       /* identifies the hold on a lock that last outlasted the timeout */
  void *mapping;
  size_t mapping_size;
} tg_table;

/* How many groups fit in `bytes` with a page to spare, and how many bytes `groups` take. */
uint64_t tg_table_groups_within(size_t bytes);
size_t tg_table_size(uint64_t groups);
void tg_table_lay(tg_table *table, void *memory, uint64_t groups);

void tg_table_count(const tg_table *table, int64_t now, tidegate_stats *stats);

/* Mends what a power cut may have left: pages of different ages, and locks of an earlier boot.
 * Nobody else may be using the table. */
void tg_table_recover(tg_table *table);

TG_INLINE uint64_t tg_word_get(const tg_word *word) {
  return atomic_load_explicit(word, memory_order_relaxed);
}

TG_INLINE void tg_word_set(tg_word *word, uint64_t value) {
  atomic_store_explicit(word, value, memory_order_relaxed);
}

/* ---- Where an id belongs ---- */

typedef struct tg_place {
  uint64_t id;
  tg_group *group;
  tg_entry *entries; /* the group's */
} tg_place;

TG_INLINE tg_place tg_table_place(const tg_table *table, uint64_t id) {
  uint64_t index = (id >> 32) * table->group_count >> 32;
  return (tg_place){id, &table->groups[index], &table->entries[index * TG_GROUP_SLOTS]};
}

TG_INLINE unsigned tg_home(uint64_t id) {
  return (unsigned)(id & 0xffff) * (TG_GROUP_SLOTS - TG_NEAR_SLOTS + 1) >> 16;
}

TG_INLINE uint8_t tg_tag(uint64_t id) {
  uint8_t tag = (uint8_t)(id >> 16);
  return (uint8_t)(tag + (tag == 0));
}

TG_INLINE void tg_place_prefetch(tg_place place) {
  __builtin_prefetch(place.group, 1);
  __builtin_prefetch(&place.entries[tg_home(place.id)], 1);
}

/* What is needed too when the entry is not at home, as one in three is not at two thirds full. */
TG_INLINE void tg_place_prefetch_near(tg_place place) {
  __builtin_prefetch(&place.group->tags[tg_home(place.id)]);
  __builtin_prefetch(&place.entries[tg_home(place.id) + 2], 1);
  __builtin_prefetch(&place.entries[tg_home(place.id) + 4], 1);
}

/* ---- Locks ---- */

typedef enum tg_lock_outcome {
  TG_LOCKED,
  TG_STALLED,      /* a live holder kept the lock past the timeout */
  TG_STILL_STALLED /* the same hold as before, so it was not waited for again */
} tg_lock_outcome;

/* Waits for a lock that tg_group_try_lock did not get. */
tg_lock_outcome tg_group_lock(tg_table *table, tg_group *group);

/* The same, but gives up after some microseconds. */
bool tg_group_spin(const tg_table *table, tg_group *group);

TG_INLINE bool tg_group_try_lock(const tg_table *table, tg_group *group) {
  uint64_t nobody = 0;
  return atomic_compare_exchange_strong_explicit(&group->owner, &nobody, table->presence.id,
                                                 memory_order_acquire, memory_order_relaxed);
}

TG_INLINE void tg_group_unlock(tg_group *group) {
  atomic_store_explicit(&group->owner, 0, memory_order_release);
}

/* ---- Under the group's lock ---- */

/* `now`, by the table's own clock, or the group's last write if a quick reading put that just after
 * it. A stamp that is further ahead is damage. */
TG_INLINE int64_t tg_group_time(const tg_group *group, int64_t now) {
  uint64_t ahead = tg_word_get(&group->stamp) - (uint64_t)now;
  return ahead <= TG_QUICK_ERROR ? now + (int64_t)ahead : now;
}

/* Sets the top bit of the lowest zero byte, and perhaps of some above it. */
TG_INLINE uint64_t tg_zero_bytes(uint64_t word) {
  return (word - 0x0101010101010101) & ~word & 0x8080808080808080;
}

TG_INLINE uint64_t tg_near_tags(tg_place place) {
  return tg_load_word(&place.group->tags[tg_home(place.id)]);
}

/* The entry's slot if it is near its home, or -1. */
TG_INLINE int tg_place_find_near(tg_place place) {
  uint64_t matches =
      tg_zero_bytes(tg_near_tags(place) ^ UINT64_C(0x0101010101010101) * tg_tag(place.id));
  for (; matches; matches &= matches - 1) {
    unsigned slot = tg_home(place.id) + (unsigned)__builtin_ctzll(matches) / 8;
    if (!TG_RARELY(place.entries[slot].id != place.id))
      return (int)slot;
  }
  return -1;
}

int tg_group_search(const tg_group *group, const tg_entry *entries, uint64_t id);

/* The entry's slot, or -1. */
TG_INLINE int tg_place_find(tg_place place) {
  int slot = tg_place_find_near(place);
  /* The entry would have taken a near slot that is still empty. */
  if (slot >= 0 || tg_zero_bytes(tg_near_tags(place)))
    return slot;
  return tg_group_search(place.group, place.entries, place.id);
}

TG_INLINE int64_t tg_entry_until(const tg_entry *entry) {
  return (int64_t)(tg_word_get(&entry->rank) & TG_UNTIL_MASK);
}

/* The bounds keep the contents of a damaged file from overflowing anything. */
TG_INLINE tg_state tg_entry_state(const tg_entry *entry) {
  const uint64_t most = TIDEGATE_MAX_COUNT;
  return (tg_state){tg_entry_until(entry), (int64_t)(entry->count < most ? entry->count : most),
                    (int64_t)(entry->previous < most ? entry->previous : most)};
}

/* The state of a key with no entry: new, unless the clock has run back to when a dropped entry,
 * which may have been this key's, was not yet as new. */
TG_INLINE tg_state tg_absent_state(const tg_group *group, const tg_limit *limit, int64_t now) {
  int64_t forgotten = (int64_t)(group->forgotten & TG_UNTIL_MASK);
  return TG_RARELY(now < forgotten) ? tg_spent_by(limit, forgotten) : (tg_state){0};
}

/* Chooses the slot for a new entry, dropping another if it must, but none of those in `spared`. */
int tg_place_make_room(tg_place place, int64_t now, const tg_entry *const *spared, size_t count);

/* Call after adding an entry, with no lock held. */
void tg_table_note_growth(const tg_table *table, const tg_group *group);

TG_INLINE void tg_entry_set(tg_entry *entry, uint64_t id, uint64_t rank, uint64_t count,
                            uint64_t previous) {
  entry->id = id;
  tg_word_set(&entry->rank, rank);
  entry->count = count;
  entry->previous = previous;
}

/* The fences stop the compiler from moving the writes on either side across this one. That is
 * enough, since only a process that takes over after this one's death reads a write half done. */
TG_INLINE void tg_group_set_pending(tg_group *group, int pending) {
  atomic_signal_fence(memory_order_seq_cst);
  atomic_store_explicit(&group->pending, (uint16_t)pending, memory_order_release);
  atomic_signal_fence(memory_order_seq_cst);
}

TG_INLINE void tg_place_write(tg_place place, int slot, bool added, const tg_limit *limit,
                              tg_state state, int64_t remaining) {
  /* 255 only for a key with nothing left. */
  uint64_t share = remaining ? 254 - ((uint64_t)remaining * limit->share_per_unit >> 48) : 255;
  uint64_t rank = share << TG_SHARE_SHIFT | ((uint64_t)state.until & TG_UNTIL_MASK);
  tg_entry_set(&place.group->intent, place.id, rank, (uint64_t)state.count,
               (uint64_t)state.previous);
  tg_group_set_pending(place.group, slot + 1);
  tg_entry_set(&place.entries[slot], place.id, rank, (uint64_t)state.count,
               (uint64_t)state.previous);
  if (added)
    place.group->tags[slot] = tg_tag(place.id);
  tg_group_set_pending(place.group, 0);
}

/* Makes every entry as new. */
void tg_group_clear(const tg_table *table, tg_group *group);

/* Finishes the write that a dead holder left pending, if any. */
void tg_group_repair(const tg_table *table, tg_group *group);

#endif
