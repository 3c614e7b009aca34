/* What the fast paths have in common. Each is compiled once for each algorithm, so that it runs
 * straight through the core's functions with its values in registers. */
#ifndef TG_TABLE_FAST_STEP_H
#define TG_TABLE_FAST_STEP_H

#include "core/algorithm.h"
#include "table/entry.h"

#define TG_OUT_OF_LINE static __attribute__((noinline))

/* clang-format off */
#define TG_EACH_PLAIN_ALGORITHM(X)                                                                 \
  X(TIDEGATE_TOKEN_BUCKET) X(TIDEGATE_GCRA) X(TIDEGATE_LEAKY_BUCKET)                               \
  X(TIDEGATE_FIXED_WINDOW) X(TIDEGATE_SLIDING_WINDOW) X(TIDEGATE_CALENDAR_QUOTA)
/* clang-format on */

TG_INLINE void tg_assume_algorithm(const tg_limit *limit, tidegate_algorithm algorithm) {
  if (limit->algorithm != algorithm || limit->family != tg_family_of(algorithm) || !limit->count)
    __builtin_unreachable();
}

/* Whether a bucket, window or quota needs nothing but its own numbers to go on: no pause, and no
 * edge of a new window. Such a state may be moved in time, so it can be decided as it is stored. */
TG_INLINE bool tg_is_ordinary(const tg_limit *limit, tg_state state, int64_t now) {
  if (limit->family == TG_BUCKET)
    return state.extra == limit->mark && state.count < limit->count;
  return state.count && state.until - (tg_window_slides(limit) ? limit->window : 0) > now;
}

/* Whether even a denial would write the entry, which is for the general path to do. */
TG_INLINE bool tg_must_convert(const tg_limit *limit, const tg_entry *entry) {
  return limit->family == TG_BUCKET && tg_bucket_has_risen(limit, tg_entry_plain_state(entry, 0));
}

/* Gives an entry that has no list its new state. One that differs in a single number needs no
 * journal, since the share in `rank` is only advice. */
TG_INLINE void tg_step_write(tg_group *group, tg_entry *entry, tg_state before, tg_state after,
                             uint64_t rank) {
  uint64_t count = entry->count + (uint64_t)(after.count - before.count);
  if (after.extra == before.extra && after.count == before.count) {
    entry->rank = rank;
  } else if (after.extra == before.extra && after.until == before.until) {
    entry->count = count;
    entry->rank = rank;
  } else {
    tg_group_write(group, (int)(entry - group->entries),
                   (tg_entry){entry->id, rank, count, (uint64_t)after.extra});
  }
}

#endif
