/* The hot path: a plain acquire under one limit, on a table that keeps its own time. It gives the
 * results of the general path in local.c, and leaves anything unusual to it. */
#include "os/os.h"
#include "table/local.h"

/* How many keys of a batch are fetched from memory at once. */
#define BATCH_STRIDE 32

TG_INLINE tg_place place_of(const tidegate_limiter *limiter, const tg_table *table, const void *key,
                            size_t key_length) {
  return tg_table_place(table, tg_siphash(&table->secret, key, key_length) ^ limiter->seeds[0]);
}

/* Takes over the group's lock. */
__attribute__((noinline)) static void decide_newcomer(const tg_table *table, const tg_limit *limit,
                                                      uint64_t id, int64_t now, int64_t cost,
                                                      tidegate_result *result) {
  tg_place place = tg_table_place(table, id);
  tg_state state = tg_absent_state(place.group, limit, now);
  bool changed = tg_acquire_one(limit, &state, now, cost, result);
  if (changed) {
    tg_word_set(&place.group->stamp, (uint64_t)now);
    tg_place_write(place, tg_place_make_room(place, now, NULL, 0), true, limit, state,
                   result->remaining);
  }
  tg_group_unlock(place.group);
  if (changed)
    tg_table_note_growth(table, place.group);
}

/* `now` was read before the lock, to overlap with the fetch from memory. Returns false if the
 * general path must decide. */
TG_INLINE bool decide(tg_table *table, const tg_limit *limit, tg_place place, int64_t *now,
                      int64_t cost, tidegate_result *result) {
  if (TG_RARELY(!tg_group_try_lock(table, place.group)) && !tg_group_spin(table, place.group))
    return false;
  /* Someone who read the clock later got here first. By the earlier reading, their charge would
   * look larger than it is, and the last of a burst could be denied. */
  if (TG_RARELY((uint64_t)*now < tg_word_get(&place.group->stamp)))
    *now = tg_os_steady() + table->anchor;
  if (TG_RARELY(!tg_instant_valid(*now))) {
    tg_group_unlock(place.group);
    return false;
  }
  int slot = tg_place_find(place);
  if (TG_RARELY(slot < 0)) {
    decide_newcomer(table, limit, place.id, *now, cost, result);
    return true;
  }
  tg_state state = tg_entry_state(&place.entries[slot]);
  if (tg_acquire_one(limit, &state, *now, cost, result)) {
    tg_word_set(&place.group->stamp, (uint64_t)*now);
    tg_place_write(place, slot, false, limit, state, result->remaining);
  }
  tg_group_unlock(place.group);
  return true;
}

tidegate_status tg_local_acquire(tidegate_limiter *limiter, const void *key, size_t key_length,
                                 int64_t cost, tidegate_result *result) {
  tg_table *table = limiter->store->table;
  tg_place place = place_of(limiter, table, key, key_length);
  tg_place_prefetch(place);
  int64_t now = tg_os_steady() + table->anchor;
  if (decide(table, &limiter->limits[0], place, &now, cost, result))
    return TIDEGATE_OK;
  return tidegate_acquire_all(&(tidegate_item){limiter, key, key_length, cost}, 1, result);
}

tidegate_status tg_local_acquire_batch(tidegate_limiter *limiter, const tidegate_request *requests,
                                       size_t count, tidegate_result *results) {
  tg_table *table = limiter->store->table;
  int64_t now = tg_os_steady() + table->anchor;
  for (size_t first = 0; first < count; first += BATCH_STRIDE) {
    const tidegate_request *request = requests + first;
    size_t stride = count - first < BATCH_STRIDE ? count - first : BATCH_STRIDE;
    uint64_t ids[BATCH_STRIDE];
    for (size_t i = 0; i < stride; i++) {
      tg_place place = place_of(limiter, table, request[i].key, request[i].key_length);
      tg_place_prefetch(place);
      ids[i] = place.id;
    }
    for (size_t i = 0; i < stride; i++, request++) {
      tidegate_result *result = &results[first + i];
      if (limiter->direct && decide(table, &limiter->limits[0], tg_table_place(table, ids[i]), &now,
                                    request->cost, result))
        continue;
      tidegate_status status = tidegate_acquire_all(
          &(tidegate_item){limiter, request->key, request->key_length, request->cost}, 1, result);
      if (status != TIDEGATE_OK)
        return status;
    }
  }
  return TIDEGATE_OK;
}
