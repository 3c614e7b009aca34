/* Holders keep a lock for nanoseconds, so a waiter spins first. Past that the holder is
 * descheduled, stopped or dead. Waiters poll, which keeps unlocking a plain store. */
#include "table/lock.h"

#include "os/os.h"
#include "table/entry.h"

#define SPINS 7
/* Waiters set these in the lock word, and unlocking clears them. They tell one long hold from many
 * short ones by the same owner. */
#define WATCHED (UINT64_C(1) << 62)
#define OVERDUE (UINT64_C(1) << 63)
#define STALLS (sizeof((tg_table *)0)->stalls / sizeof(tg_word))

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* Looks less and less often, since each look takes the lock's cache line from its holder. */
static bool spin(const tg_table *table, tg_word *lock) {
  for (unsigned round = 0; round < SPINS; round++) {
    for (unsigned i = 0; i < 2U << round; i++)
      relax();
    if (!tg_word_get(lock) && tg_try_lock(table, lock))
      return true;
  }
  return false;
}

bool tg_group_spin(const tg_table *table, tg_group *group) {
  return spin(table, &group->owner);
}

/* The exchange picks one of the waiters who saw the same death. */
static bool take_over(const tg_table *table, tg_word *lock, uint64_t owner) {
  return owner ? tg_liveness_is_dead(&table->liveness, owner & ~(WATCHED | OVERDUE)) &&
                     atomic_compare_exchange_strong(lock, &owner, table->liveness.id)
               : tg_try_lock(table, lock);
}

static bool is_known_stall(const tg_table *table, uint64_t hold) {
  for (size_t i = 0; hold & OVERDUE && i < STALLS; i++)
    if (tg_word_get(&table->stalls[i]) == hold)
      return true;
  return false;
}

static tg_lock_outcome wait_for(tg_table *table, tg_word *lock) {
  uint64_t hold = 0;
  int64_t since = 0;
  for (unsigned round = 0;; round++) {
    /* Timed before the look at the lock, so that a waiter who was itself stopped tries again. */
    int64_t now = tg_os_steady();
    uint64_t owner = tg_word_get(lock);
    if (take_over(table, lock, owner))
      return TG_LOCKED;
    if (is_known_stall(table, owner))
      return TG_STILL_STALLED;
    if (owner && (owner | OVERDUE) != hold) {
      hold = owner | WATCHED | OVERDUE;
      atomic_compare_exchange_strong(lock, &owner, owner | WATCHED);
      since = tg_os_steady();
    } else if (owner && now - since > table->timeout &&
               atomic_compare_exchange_strong(lock, &owner, hold)) {
      tg_word_set(&table->stalls[table->stall_count++ % STALLS], hold);
      return TG_STALLED;
    }
    tg_os_back_off(round);
  }
}

tg_lock_outcome tg_group_lock(tg_table *table, tg_group *group) {
  if (tg_group_try_lock(table, group) || tg_group_spin(table, group))
    return TG_LOCKED;
  tg_lock_outcome outcome = wait_for(table, &group->owner);
  if (outcome == TG_LOCKED)
    tg_group_finish(table, group);
  return outcome;
}

tg_lock_outcome tg_place_lock(tg_table *table, tg_place *place) {
  for (;;) {
    tg_group *group = place->group;
    tg_lock_outcome outcome = tg_group_lock(table, group);
    if (outcome != TG_LOCKED)
      return outcome;
    *place = tg_table_locate(table, place->id);
    if (place->group == group)
      return TG_LOCKED;
    tg_unlock(&group->owner);
  }
}

/* The scratch page is not free until the group that a dead rebuilder left has taken it in. A live
 * holder of that group may be waiting for the rebuilder's lock, but has finished with it first. */
static tg_lock_outcome await_scratch(tg_table *table) {
  tg_table_refresh(table);
  if (table->header->page >= table->page_count)
    return TG_LOCKED;
  tg_group *group = &table->pages[table->header->page];
  int64_t since = tg_os_steady();
  for (unsigned round = 0; group->pending == TG_REBUILT; round++) {
    if (take_over(table, &group->owner, tg_word_get(&group->owner))) {
      tg_group_finish(table, group);
      tg_unlock(&group->owner);
    } else if (tg_os_steady() - since > tg_min(table->timeout, TIDEGATE_SECOND)) {
      return TG_STALLED;
    } else {
      tg_os_back_off(round);
    }
  }
  return TG_LOCKED;
}

tg_lock_outcome tg_word_lock(tg_table *table, tg_word *lock, bool waits) {
  return take_over(table, lock, tg_word_get(lock)) ? TG_LOCKED
         : !waits                                  ? TG_STILL_STALLED
         : spin(table, lock)                       ? TG_LOCKED
                                                   : wait_for(table, lock);
}

tg_lock_outcome tg_rebuilder_lock(tg_table *table, bool waits) {
  tg_word *lock = &table->header->rebuilder;
  tg_lock_outcome outcome = tg_word_lock(table, lock, waits);
  if (outcome != TG_LOCKED)
    return outcome;
  outcome = await_scratch(table);
  if (outcome != TG_LOCKED)
    tg_unlock(lock);
  return outcome;
}

/* ---- Repair ---- */

/* After a power cut or damage, the scratch page may hold another rebuild. */
static bool is_rebuild_of(tg_table *table, const tg_group *group) {
  const tg_header *header = table->header;
  tg_table_refresh(table);
  return header->page == group - table->pages &&
         tg_word_get(&table->pages[TG_SCRATCH_PAGE].stamp) == header->page &&
         header->sibling < table->page_count &&
         (uint64_t)header->node.depth + !!header->sibling <= table->depth &&
         header->node.index < table->roots << header->node.depth;
}

static void finish_rebuild(tg_table *table, tg_group *group) {
  tg_header *header = table->header;
  size_t kept = offsetof(tg_group, heap);
  memcpy((char *)group + kept, (char *)&table->pages[TG_SCRATCH_PAGE] + kept, sizeof *group - kept);
  tg_node node = header->node;
  if (header->sibling) {
    node = (tg_node){node.depth + 1, 2 * node.index};
    __atomic_store_n(&header->top, header->sibling + 1, __ATOMIC_RELAXED);
    /* A repeat finds it there, and must not read a group that others may be using. */
    _Atomic uint32_t *other = tg_node_word(table, (tg_node){node.depth, node.index + 1});
    if (!*other)
      *other = tg_word_for(header->sibling, &table->pages[header->sibling]);
  }
  *tg_node_word(table, node) = tg_word_for(header->page, group);
}

void tg_group_finish(tg_table *table, tg_group *group) {
  unsigned pending = atomic_load_explicit(&group->pending, memory_order_acquire);
  if (pending == TG_REBUILT && is_rebuild_of(table, group))
    finish_rebuild(table, group);
  else if (pending >= 1 && pending <= TG_GROUP_SLOTS)
    tg_group_finish_write(group, pending - 1);
  tg_group_set_pending(group, 0);
}
