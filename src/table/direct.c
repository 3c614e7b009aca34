/* The hot path: a plain acquire under one limit, on a table that keeps its own time. It gives the
 * results of the general path in local.c, and leaves anything unusual to it.
 *
 * The common case, cost 1 on a known key, is compiled once for each algorithm, so that it runs
 * straight through with its values in registers. */
#include "os/quick_clock.h"
#include "table/local.h"

/* How many keys of a batch are fetched from memory at once. */
#define BATCH_STRIDE 64
#define CROWDED_GROUP (TG_GROUP_SLOTS / 4)

#define OUT_OF_LINE static __attribute__((noinline))

TG_INLINE tg_place locate(const tidegate_limiter *limiter, const tg_table *table, const void *key,
                          size_t key_length) {
  tg_place place =
      tg_table_place(table, tg_siphash(&table->secret, key, key_length) ^ limiter->seeds[0]);
  tg_place_prefetch(place);
  return place;
}

/* Any request whose group is locked. Unlocks it. Returns false if the general path must decide. */
OUT_OF_LINE bool decide_locked(const tidegate_limiter *limiter, uint64_t id, int64_t now,
                               int64_t cost, tidegate_result *result) {
  tg_table *table = limiter->table;
  const tg_limit *limit = limiter->limits;
  tg_place place = tg_table_place(table, id);
  /* Someone who read the clock later got here first. By the earlier reading, their charge would
   * look larger than it is, and the last of a burst could be denied. */
  now = tg_group_time(place.group, now);
  if ((uint64_t)now < tg_word_get(&place.group->stamp) || !tg_instant_valid(now)) {
    tg_group_unlock(place.group);
    return false;
  }
  if (!atomic_load_explicit(&table->crowded, memory_order_relaxed) &&
      atomic_load_explicit(&place.group->used, memory_order_relaxed) > CROWDED_GROUP)
    atomic_store_explicit(&table->crowded, true, memory_order_relaxed);
  int slot = tg_place_find(place);
  tg_state state =
      slot < 0 ? tg_absent_state(place.group, limit, now) : tg_entry_state(&place.entries[slot]);
  *result = tg_acquire_one(limit, &state, now, cost);
  bool added = result->allowed && slot < 0;
  if (result->allowed) {
    tg_word_set(&place.group->stamp, (uint64_t)now);
    tg_place_write(place, added ? tg_place_make_room(place, now, NULL, 0) : slot, added, limit,
                   state, result->remaining);
  }
  tg_group_unlock(place.group);
  if (added)
    tg_table_note_growth(table, place.group);
  return true;
}

OUT_OF_LINE bool decide_unlocked(const tidegate_limiter *limiter, uint64_t id, int64_t now,
                                 int64_t cost, tidegate_result *result) {
  tg_group *group = tg_table_place(limiter->table, id).group;
  return cost >= 1 && cost <= limiter->limits->most_cost &&
         (tg_group_try_lock(limiter->table, group) || tg_group_spin(limiter->table, group)) &&
         decide_locked(limiter, id, now, cost, result);
}

/* `now` is read before the lock, while the place is being fetched from memory. */
TG_INLINE bool decide(tidegate_algorithm algorithm, const tidegate_limiter *limiter, tg_place place,
                      int64_t now, int64_t cost, bool guess, tidegate_result *result) {
  if (TG_RARELY(cost != 1 || !tg_group_try_lock(limiter->table, place.group)))
    return decide_unlocked(limiter, place.id, now, cost, result);
  /* Unless the table is crowded, the entry is at home, and looking there first saves a fetch. A
   * batch has fetched the tags already, and would lose more by guessing wrong. */
  int slot = (int)tg_home(place.id);
  if (!guess || TG_RARELY(place.entries[slot].id != place.id))
    slot = tg_place_find_near(place);
  if (TG_RARELY(slot < 0 || (uint64_t)now < tg_word_get(&place.group->stamp) ||
                !tg_instant_valid(now)))
    return decide_locked(limiter, place.id, now, 1, result);
  tg_state state = tg_entry_state(&place.entries[slot]);
  const tg_limit *limit = limiter->limits;
  /* What tg_direct_path made sure of. */
  if (limit->algorithm != algorithm)
    __builtin_unreachable();
  *result = tg_acquire_one(limit, &state, now, 1);
  if (result->allowed) {
    tg_word_set(&place.group->stamp, (uint64_t)now);
    tg_place_write(place, slot, false, limit, state, result->remaining);
  }
  tg_group_unlock(place.group);
  return true;
}

OUT_OF_LINE tidegate_status decide_generally(tidegate_limiter *limiter, const void *key,
                                             size_t key_length, int64_t cost,
                                             tidegate_result *result) {
  return tidegate_acquire_all(&(tidegate_item){limiter, key, key_length, cost}, 1, result);
}

TG_INLINE tidegate_status acquire(tidegate_algorithm algorithm, tidegate_limiter *limiter,
                                  const void *key, size_t key_length, int64_t cost,
                                  tidegate_result *result) {
  tg_place place = locate(limiter, limiter->table, key, key_length);
  if (atomic_load_explicit(&limiter->table->crowded, memory_order_relaxed))
    tg_place_prefetch_near(place);
  int64_t now = tg_quick_clock_read(&limiter->table->clock) + limiter->table->anchor;
  if (TG_RARELY(!decide(algorithm, limiter, place, now, cost, true, result)))
    return decide_generally(limiter, key, key_length, cost, result);
  return TIDEGATE_OK;
}

TG_INLINE tidegate_status acquire_batch(tidegate_algorithm algorithm, tidegate_limiter *limiter,
                                        const tidegate_request *requests, size_t count,
                                        tidegate_result *results) {
  tg_table *table = limiter->table;
  for (size_t first = 0; first < count; first += BATCH_STRIDE) {
    const tidegate_request *request = requests + first;
    size_t stride = count - first < BATCH_STRIDE ? count - first : BATCH_STRIDE;
    uint64_t ids[BATCH_STRIDE];
    for (size_t i = 0; i < stride; i++) {
      tg_place place = locate(limiter, table, request[i].key, request[i].key_length);
      tg_place_prefetch_near(place);
      ids[i] = place.id;
    }
    int64_t now = tg_quick_clock_read(&table->clock) + table->anchor;
    for (size_t i = 0; i < stride; i++, request++) {
      tidegate_result *result = &results[first + i];
      if (decide(algorithm, limiter, tg_table_place(table, ids[i]), now, request->cost, false,
                 result))
        continue;
      tidegate_status status =
          decide_generally(limiter, request->key, request->key_length, request->cost, result);
      if (status != TIDEGATE_OK)
        return status;
    }
  }
  return TIDEGATE_OK;
}

#define DEFINE_PATH(name, algorithm)                                                               \
  static tidegate_status name##_acquire(tidegate_limiter *limiter, const void *key,                \
                                        size_t key_length, int64_t cost,                           \
                                        tidegate_result *result) {                                 \
    return acquire(algorithm, limiter, key, key_length, cost, result);                             \
  }                                                                                                \
  static tidegate_status name##_batch(tidegate_limiter *limiter, const tidegate_request *requests, \
                                      size_t count, tidegate_result *results) {                    \
    return acquire_batch(algorithm, limiter, requests, count, results);                            \
  }                                                                                                \
  static const tg_path name = {name##_acquire, name##_batch}

DEFINE_PATH(bucket, TIDEGATE_TOKEN_BUCKET);
DEFINE_PATH(gcra, TIDEGATE_GCRA);
DEFINE_PATH(leaky, TIDEGATE_LEAKY_BUCKET);
DEFINE_PATH(fixed, TIDEGATE_FIXED_WINDOW);
DEFINE_PATH(sliding, TIDEGATE_SLIDING_WINDOW);

const tg_path *tg_direct_path(const tidegate_limiter *limiter) {
  static const tg_path *const paths[TIDEGATE_ALGORITHMS] = {[TIDEGATE_TOKEN_BUCKET] = &bucket,
                                                            [TIDEGATE_GCRA] = &gcra,
                                                            [TIDEGATE_LEAKY_BUCKET] = &leaky,
                                                            [TIDEGATE_FIXED_WINDOW] = &fixed,
                                                            [TIDEGATE_SLIDING_WINDOW] = &sliding};
  if (!limiter->table || limiter->store->options.clock || limiter->rule.count > 1 ||
      limiter->limits->count == 0)
    return NULL;
  return paths[limiter->limits->algorithm];
}
