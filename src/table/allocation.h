/* Finding room in a group: among what is as new, by growing, or at last by evicting. */
#ifndef TG_TABLE_ALLOCATION_H
#define TG_TABLE_ALLOCATION_H

#include "table/lock.h"
#include "table/rebuild.h"

/* A slot for a new entry that costs nothing to take, or -1. */
int tg_place_vacancy(const tg_table *table, tg_place place, const tg_want *want);

typedef struct tg_allocation {
  enum {
    TG_ALLOCATED,
    TG_ENTRIES_MOVED, /* entries or their records have moved, so start again */
    TG_GROUP_FULL,    /* all that the group holds has a better claim */
    TG_ALLOCATION_STALLED
  } kind;
  int slot;
  tg_lock_outcome stall;
  bool has_evicted;
} tg_allocation;

tg_allocation tg_place_allocate(tg_table *table, tg_place place, const tg_want *want);

/* A small table has few locks. tg_place_spread splits a group that is contended, and says so. */
TG_INLINE bool tg_group_is_contended(const tg_group *group) {
  return (int16_t)atomic_load_explicit(&group->contended, memory_order_relaxed) > 0;
}

bool tg_place_spread(tg_table *table, tg_place place, const tg_want *want);

#endif
