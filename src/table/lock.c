/* Waiting for a group's lock. Holders keep it for nanoseconds, so a waiter spins first. Past that
 * the holder is descheduled, stopped or dead. Waiters poll, which keeps unlocking a plain store. */
#include "os/os.h"
#include "table/table.h"

#define SPINS 7
/* Waiters set these in the lock word, and unlocking clears them. They tell one long hold from many
 * short ones by the same owner. */
#define WATCHED (UINT64_C(1) << 62)
#define OVERDUE (UINT64_C(1) << 63)

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* Looks less and less often, since each look takes the lock's cache line from its holder. */
bool tg_group_spin(const tg_table *table, tg_group *group) {
  for (unsigned round = 0; round < SPINS; round++) {
    for (unsigned i = 0; i < 2U << round; i++)
      relax();
    if (!tg_word_get(&group->owner) && tg_group_try_lock(table, group))
      return true;
  }
  return false;
}

static bool take_from_the_dead(const tg_table *table, tg_group *group, uint64_t owner) {
  /* The exchange picks one of the waiters who saw the same death. */
  if (!tg_presence_is_dead(&table->presence, owner & ~(WATCHED | OVERDUE)) ||
      !atomic_compare_exchange_strong(&group->owner, &owner, table->presence.id))
    return false;
  tg_group_repair(table, group);
  return true;
}

tg_lock_outcome tg_group_lock(tg_table *table, tg_group *group) {
  if (tg_group_spin(table, group))
    return TG_LOCKED;
  uint64_t hold = 0;
  int64_t since = 0;
  for (unsigned round = 0;; round++) {
    /* Timed before the look at the lock, so that a waiter who was itself stopped tries again. */
    int64_t now = tg_os_steady();
    uint64_t owner = tg_word_get(&group->owner);
    if (owner ? take_from_the_dead(table, group, owner) : tg_group_try_lock(table, group))
      return TG_LOCKED;
    if (owner && owner == tg_word_get(&table->stall))
      return TG_STILL_STALLED;
    if (owner && (owner | OVERDUE) != hold) {
      hold = owner | WATCHED | OVERDUE;
      atomic_compare_exchange_strong(&group->owner, &owner, owner | WATCHED);
      since = tg_os_steady();
    } else if (owner && now - since > table->timeout &&
               atomic_compare_exchange_strong(&group->owner, &owner, hold)) {
      bool known = atomic_exchange(&table->stall, hold) == hold && owner == hold;
      return known ? TG_STILL_STALLED : TG_STALLED;
    }
    tg_os_back_off(round);
  }
}
