/* A table's locks, which survive their holders' deaths. */
#ifndef TG_TABLE_LOCK_H
#define TG_TABLE_LOCK_H

#include "table/table.h"

typedef enum tg_lock_outcome {
  TG_LOCKED,
  TG_STALLED,      /* a live holder kept the lock past the timeout */
  TG_STILL_STALLED /* the same hold as before, so it was not waited for again */
} tg_lock_outcome;

TG_INLINE bool tg_try_lock(const tg_table *table, tg_word *lock) {
  uint64_t nobody = 0;
  return atomic_compare_exchange_strong_explicit(lock, &nobody, table->liveness.id,
                                                 memory_order_acquire, memory_order_relaxed);
}

TG_INLINE void tg_unlock(tg_word *lock) {
  atomic_store_explicit(lock, 0, memory_order_release);
}

TG_INLINE bool tg_group_try_lock(const tg_table *table, tg_group *group) {
  if (!TG_RARELY(!tg_try_lock(table, &group->owner)))
    return true;
  uint16_t seen = atomic_load_explicit(&group->contended, memory_order_relaxed);
  atomic_store_explicit(&group->contended, (uint16_t)(seen + 1), memory_order_relaxed);
  return false;
}

/* Waits some microseconds for a lock that tg_try_lock did not get. */
bool tg_group_spin(const tg_table *table, tg_group *group);

tg_lock_outcome tg_group_lock(tg_table *table, tg_group *group);

/* Locks the group that an id belongs to. */
tg_lock_outcome tg_place_lock(tg_table *table, tg_place *place);

/* Takes any lock word in the table. Without `waits`, a live holder is a stall at once. */
tg_lock_outcome tg_word_lock(tg_table *table, tg_word *lock, bool waits);

/* The same for the header's `rebuilder`. */
tg_lock_outcome tg_rebuilder_lock(tg_table *table, bool waits);

/* ---- The last steps of a change, which are taken again by whoever finds their author dead ---- */

/* Finishes whatever the group has pending. */
void tg_group_finish(tg_table *table, tg_group *group);

#endif
