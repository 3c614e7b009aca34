/* One process's view of a table, and the way from an id to its group. */
#ifndef TG_TABLE_TABLE_H
#define TG_TABLE_TABLE_H

#include "base/hash.h"
#include "os/liveness.h"
#include "os/quick_clock.h"
#include "os/region.h"
#include "table/layout.h"
#include "table/version1.h"

#define TG_HINT_DEPTH 8

typedef struct tg_table {
  tg_aes_key aes_key;
  /* Keys shorter than this are hashed by AES. It is 0 for a file, which another machine may open.
   */
  size_t aes_below;
  tg_secret secret;
  tg_header *header;
  tg_group *pages;
  uint64_t roots;
  /* The header's, as far as this process has checked them. */
  _Atomic uint32_t depth, page_count;
  atomic_bool is_large;
  _Atomic uint32_t hint_count; /* the nodes at that depth, or at TG_HINT_DEPTH if that is less */
  int64_t anchor;              /* the table's steady time less this process's steady clock */
  _Atomic int64_t next_look;   /* at the system clock, in steady time */
  tg_quick_clock clock;
  tg_liveness liveness;
  _Atomic(_Atomic uint32_t *) levels[TG_LEVELS];

  int64_t timeout; /* the longest wait for a lock */
  uint32_t most_pages;
  _Atomic int64_t system_anchor; /* tg_os_anchor, when this process last looked */
  _Atomic int64_t next_growth;   /* by the steady clock, after the region could not be backed */
  tg_word stalls[64];            /* the holds that have outlasted the timeout */
  _Atomic uint32_t stall_count;
  tg_word living[256]; /* holders of permits that were alive a moment ago */
  tg_version1 version1;
  tg_region region;
  /* For a table that is not large: the directory's word as it was last seen, for each of
   * `hint_count` nodes. It spares the fast paths a walk whose length they could not predict. */
  _Atomic uint32_t hints[TG_MOST_ROOTS << TG_HINT_DEPTH];
} tg_table;

/* How much of the region a new table of at most `bytes` needs backed, from its start. */
size_t tg_table_first_size(size_t bytes);

/* Makes a new table of zeroed memory. */
void tg_table_create(tg_header *header, size_t bytes);

/* The bytes that a table has, and the most that it may have. 0 if its header is damaged. */
size_t tg_table_size(const tg_header *header);
size_t tg_table_most_size(const tg_header *header);

/* Counts the pages that `bytes` have room for. Nobody else may be using the table. */
void tg_table_set_size(tg_header *header, size_t bytes);

/* Takes the table that starts at `offset` in the region. */
void tg_table_attach(tg_table *table, size_t offset);

/* Catches up with the growth that others have made. */
void tg_table_refresh(tg_table *table);

uint32_t tg_level_pages(const tg_table *table, uint32_t depth);

TG_INLINE uint64_t tg_word_get(const tg_word *word) {
  return atomic_load_explicit(word, memory_order_relaxed);
}

TG_INLINE void tg_word_set(tg_word *word, uint64_t value) {
  atomic_store_explicit(word, value, memory_order_relaxed);
}

TG_INLINE int64_t tg_table_epoch(const tg_table *table) {
  return (int64_t)(tg_word_get(&table->header->epoch) % (UINT64_C(1) << TG_HEAD_SHIFT));
}

/* An entry's id is this xor its limit's seed. */
TG_INLINE uint64_t tg_table_hash(const tg_table *table, const void *key, size_t length) {
  return length < table->aes_below ? tg_aes(&table->aes_key, key, length)
                                   : tg_siphash(&table->secret, key, length);
}

/* ---- Where an id belongs ---- */

typedef struct tg_place {
  uint64_t id;
  tg_group *group;
  uint32_t word; /* the directory's */
  tg_node node;
} tg_place;

TG_INLINE uint32_t tg_node_index(const tg_table *table, uint64_t id, uint32_t depth) {
  return (uint32_t)((id >> 32) * table->roots >> (32 - depth));
}

TG_INLINE uint32_t tg_hint_index(const tg_table *table, uint64_t id) {
  return (uint32_t)((id >> 32) * atomic_load_explicit(&table->hint_count, memory_order_relaxed) >>
                    32);
}

TG_INLINE _Atomic uint32_t *tg_node_word(const tg_table *table, tg_node node) {
  return &atomic_load_explicit(&table->levels[node.depth], memory_order_relaxed)[node.index];
}

TG_INLINE uint32_t tg_word_for(uint32_t page, const tg_group *group) {
  return page << TG_PAGE_SHIFT | (uint32_t)(TG_GROUP_SLOTS - 1 - group->heap % TG_GROUP_SLOTS) / 8;
}

TG_INLINE bool tg_word_is_known(const tg_table *table, uint32_t word) {
  return (word >> TG_PAGE_SHIFT) - 1 <
         atomic_load_explicit(&table->page_count, memory_order_relaxed) - 1;
}

/* By what this process knows of the directory, so the word may be stale, or not tg_word_is_known.
 */
TG_INLINE uint32_t tg_table_guess(const tg_table *table, uint64_t id) {
  uint32_t depth = atomic_load_explicit(&table->depth, memory_order_acquire);
  tg_node node = {depth, tg_node_index(table, id, depth)};
  uint32_t word = atomic_load_explicit(tg_node_word(table, node), memory_order_acquire);
  while (TG_RARELY(!word) && node.depth) {
    node = (tg_node){node.depth - 1, node.index / 2};
    word = atomic_load_explicit(tg_node_word(table, node), memory_order_acquire);
  }
  return word;
}

/* With the guessed group locked: whether the id still belongs there. */
TG_INLINE bool tg_table_confirms(const tg_table *table, uint64_t id, uint32_t word) {
  return atomic_load_explicit(&table->header->depth, memory_order_relaxed) ==
             atomic_load_explicit(&table->depth, memory_order_relaxed) &&
         tg_table_guess(table, id) == word;
}

/* Gives some group even if the directory is damaged. It may be split before it is locked, so ask
 * again then. */
tg_place tg_table_locate(tg_table *table, uint64_t id);

/* Where the ids of the group after this one begin, by their top 32 bits. 2^32 after the last. */
TG_INLINE uint64_t tg_place_end(const tg_table *table, tg_place place) {
  uint64_t end = (uint64_t)(place.node.index + 1) << (32 - place.node.depth);
  return (end + table->roots - 1) / table->roots;
}

/* Calls `visit` with each group, until that returns false. It meets every id that was in the table
 * when it began, if it takes each group's lock. The place's id is one that belongs there. */
bool tg_table_each(tg_table *table, bool (*visit)(tg_table *table, tg_place place, void *context),
                   void *context);

TG_INLINE unsigned tg_homes(uint32_t word) {
  return word % (1U << TG_PAGE_SHIFT) * 8 + 8;
}

TG_INLINE unsigned tg_home(uint64_t id, uint32_t word) {
  return (unsigned)(id & 0xffff) * (tg_homes(word) - TG_NEAR_SLOTS + 1) >> 16;
}

TG_INLINE uint8_t tg_tag(uint64_t id) {
  uint8_t tag = (uint8_t)(id >> 16);
  return (uint8_t)(tag + (tag == 0));
}

/* The group is valid only if the word tg_word_is_known. */
TG_INLINE tg_place tg_table_place(const tg_table *table, uint64_t id, uint32_t word) {
  return (tg_place){.id = id, .group = &table->pages[word >> TG_PAGE_SHIFT], .word = word};
}

/* Whether its entries outgrow a processor's nearer caches. */
TG_INLINE bool tg_table_is_large(const tg_table *table) {
  return atomic_load_explicit(&table->is_large, memory_order_relaxed);
}

TG_INLINE void tg_place_prefetch(tg_place place) {
  const tg_entry *home = &place.group->entries[tg_home(place.id, place.word)];
  __builtin_prefetch(home, 1);
  /* One entry in three is not at home when a group is two thirds full. */
  __builtin_prefetch(home + 2, 1);
  __builtin_prefetch(home + 4, 1);
  __builtin_prefetch(&place.group->tags[tg_home(place.id, place.word)]);
  __builtin_prefetch(place.group, 1);
}

/* The quickest guess, which starts to fetch the place from memory. tg_table_locate improves it. */
TG_INLINE tg_place tg_table_guess_place(const tg_table *table, uint64_t id) {
  if (!tg_table_is_large(table))
    return tg_table_place(
        table, id,
        atomic_load_explicit(&table->hints[tg_hint_index(table, id)], memory_order_acquire));
  tg_place place = tg_table_place(table, id, tg_table_guess(table, id));
  tg_place_prefetch(place);
  return place;
}

#endif
