/* The common case, cost 1 on a known key, is compiled once for each algorithm, so that it runs
 * straight through with its values in registers. A supplied clock takes the same path, so the code
 * that the tests check is the code that users run. */
#include "table/direct.h"

#include "core/algorithm.h"
#include "table/room.h"

/* How many keys of a batch are fetched from memory at once. */
#define BATCH_STRIDE 64

#define OUT_OF_LINE static __attribute__((noinline))

OUT_OF_LINE int64_t wait_for_one(const tg_limit *limit, tg_state state, int64_t now) {
  return tg_wait(limit, state, &(tg_records){0}, now, 1);
}

/* What tg_decide does for one limit. `cost` is from 1 to the most cost. `state` changes only if the
 * request is allowed. */
TG_INLINE void acquire_one(tidegate_algorithm algorithm, const tg_limit *limit, tg_state *state,
                           int64_t now, int64_t cost, tidegate_result *result) {
  bool is_shut = false; /* by a pause or a booking */
  int64_t used = 0, retry_after = 0, reset_after = 0, delay = 0;
  if (limit->algorithm != algorithm)
    __builtin_unreachable();
  switch (tg_family_of(algorithm)) {
  case TG_BUCKET: {
    tg_bucket bucket = tg_bucket_at(limit, *state, now);
    retry_after = tg_bucket_wait(limit, bucket, cost);
    if (!retry_after) {
      delay = algorithm == TIDEGATE_LEAKY_BUCKET ? bucket.owed.whole : 0;
      bucket = tg_bucket_take(limit, (tg_bucket){bucket.owed, 0}, cost);
      *state = tg_bucket_state(bucket, now);
    }
    used = tg_bucket_used(limit, bucket);
    is_shut = bucket.paused;
    reset_after = state->until - now;
    break;
  }
  case TG_WINDOW: {
    tg_window window = tg_window_at(limit, *state, now);
    is_shut = now < window.start;
    used = tg_window_used(limit, window, tg_max(now, window.start));
    if (cost <= limit->count - used && !is_shut) {
      int64_t start = window.start;
      window = tg_window_take(limit, window, now, cost);
      used = TG_RARELY(window.start != start) ? tg_window_used(limit, window, now) : used + cost;
      *state = tg_window_state(limit, window);
    } else {
      retry_after = tg_window_wait(limit, window, now, cost);
    }
    reset_after = tg_window_wait(limit, window, now, limit->count);
    break;
  }
  case TG_QUOTA: {
    tg_state quota = tg_quota_at(limit, *state, now);
    retry_after = tg_quota_wait(limit, quota, now, cost);
    if (!retry_after)
      *state = quota = tg_quota_take(quota, cost);
    used = quota.count;
    is_shut = now < quota.until - quota.extra;
    reset_after = tg_quota_wait(limit, quota, now, limit->count);
    break;
  }
  case TG_ROLLING:
  case TG_CAP:
  case TG_BAN:
    __builtin_unreachable();
  }
  int64_t remaining = is_shut ? 0 : tg_max(limit->capacity - used, 0);
  memset(result, 0, offsetof(tidegate_result, limit));
  result->allowed = !retry_after;
  result->limit = limit->count;
  result->remaining = remaining;
  result->used = used;
  result->retry_after = retry_after;
  result->reset_after = reset_after;
  result->delay = delay;
  result->now = result->charged_at = now;
  result->next_after = remaining                  ? 0
                       : retry_after && cost == 1 ? retry_after
                                                  : wait_for_one(limit, *state, now);
}

TG_INLINE tg_entry entry_for(const tg_direct *self, uint64_t id, uint64_t class_bits,
                             tg_state state, tg_time time, const tidegate_result *result) {
  return (tg_entry){id,
                    tg_rank(tg_share_used(&self->limit, result->remaining), state.until, time.bias),
                    class_bits | (uint64_t)state.count, (uint64_t)state.extra};
}

/* Decides on an entry that is there, and unlocks. */
TG_INLINE void decide_at(tidegate_algorithm algorithm, const tg_direct *self, tg_group *group,
                         int slot, tg_time time, int64_t cost, tidegate_result *result) {
  const tg_entry *entry = &group->entries[slot];
  tg_state state = tg_entry_plain_state(entry, time.bias);
  acquire_one(algorithm, &self->limit, &state, time.now, cost, result);
  if (result->allowed) {
    if (time.stamp)
      tg_word_set(&group->stamp, (uint64_t)time.stamp);
    tg_group_write(group, slot,
                   entry_for(self, entry->id, entry->count >> TG_CLASS_SHIFT << TG_CLASS_SHIFT,
                             state, time, result));
  }
  tg_unlock(&group->owner);
}

/* The same for a key with no entry. False, still locked, if the general path must decide. */
static bool decide_new(const tg_direct *self, tg_place place, tg_time time, int64_t cost,
                       tidegate_result *result) {
  tg_table *table = self->table;
  if (table->version1.groups ||
      (time.is_supplied && time.now < tg_class_forgotten(table, self->class_tag, time)))
    return false;
  int slot = tg_place_vacancy(place, &(tg_want){.time = time});
  if (slot < 0)
    return false;
  tg_state state = {0};
  acquire_one(self->limit.algorithm, &self->limit, &state, time.now, cost, result);
  uint64_t class = tg_class_claim(table, self->class_tag);
  if (time.stamp)
    tg_word_set(&place.group->stamp, (uint64_t)time.stamp);
  tg_group_insert(table, place.group, slot,
                  entry_for(self, place.id, class << TG_CLASS_SHIFT, state, time, result), time);
  tg_unlock(&place.group->owner);
  return true;
}

/* Any request. `place.group` is locked, unless it is NULL. */
OUT_OF_LINE tidegate_status decide_slowly(const tg_direct *self, const tidegate_request *request,
                                          tg_place place, const int64_t *reading,
                                          tidegate_result *result) {
  tg_clock clock = self->clock;
  if (reading)
    clock = (tg_clock){clock.read, clock.context, .has_reading = true, .reading = *reading};
  if (!place.group)
    return self->acquire_generally(self, request, &clock, result);
  if (tg_table_confirms(self->table, place.id, place.word) &&
      place.group->contended < TG_OFTEN_CONTENDED && request->cost >= 1 &&
      request->cost <= self->limit.most_cost) {
    tg_time time = tg_table_time(self->table, &clock, tg_word_get(&place.group->stamp));
    int slot = tg_instant_valid(time.now) ? tg_place_find(place) : -2;
    if (slot >= 0)
      decide_at(self->limit.algorithm, self, place.group, slot, time, request->cost, result);
    if (slot >= 0 || (slot == -1 && decide_new(self, place, time, request->cost, result)))
      return TIDEGATE_OK;
  }
  tg_unlock(&place.group->owner);
  return self->acquire_generally(self, request, &clock, result);
}

TG_INLINE tg_place locate(const tg_direct *self, uint64_t id) {
  uint32_t word = tg_table_guess(self->table, id);
  return (tg_place){.id = id, .group = &self->table->pages[word >> TG_PAGE_SHIFT], .word = word};
}

TG_INLINE int64_t read_steady(const tg_direct *self) {
  return tg_quick_clock_read(&self->table->clock) + self->table->anchor;
}

OUT_OF_LINE tidegate_status decide_unlocked(const tg_direct *self, const void *key,
                                            size_t key_length, int64_t cost, uint64_t id,
                                            tidegate_result *result) {
  tg_place place = locate(self, id);
  if (!tg_word_is_known(self->table, place.word) ||
      !(tg_try_lock(self->table, &place.group->owner) || tg_group_spin(self->table, place.group)))
    place.group = NULL;
  return decide_slowly(self, &(tidegate_request){key, key_length, cost}, place, NULL, result);
}

/* `steady` is read before the lock, while the place is being fetched from memory. */
TG_INLINE tidegate_status decide(tidegate_algorithm algorithm, const tg_direct *self,
                                 const void *key, size_t key_length, int64_t cost, tg_place place,
                                 int64_t steady, tidegate_result *result) {
  tg_table *table = self->table;
  if (TG_RARELY(cost != 1 || !tg_word_is_known(table, place.word)))
    return decide_unlocked(self, key, key_length, cost, place.id, result);
  if (TG_RARELY(!tg_try_lock(table, &place.group->owner))) {
    place.group = tg_group_spin(table, place.group) ? place.group : NULL;
    return decide_slowly(self, &(tidegate_request){key, key_length, 1}, place, NULL, result);
  }
  int slot = tg_place_find_near(place);
  int64_t skew = tg_table_skew(table);
  tg_time time = {steady + skew, TG_ORIGIN - skew, steady, false};
  /* Someone who read the clock later may have got here first. By the earlier reading, their charge
   * would look larger than it is, and the last of a burst could be denied. */
  bool is_stale = (uint64_t)steady < tg_word_get(&place.group->stamp) ||
                  steady >= atomic_load_explicit(&table->next_look, memory_order_relaxed);
  if (TG_RARELY(self->clock.read)) {
    time = (tg_time){self->clock.read(self->clock.context), time.bias, 0, true};
    is_stale = false;
  }
  if (TG_RARELY(slot < 0 || is_stale || !tg_instant_valid(time.now) ||
                !tg_table_confirms(table, place.id, place.word))) {
    int64_t reading = time.now;
    return decide_slowly(self, &(tidegate_request){key, key_length, 1}, place, &reading, result);
  }
  decide_at(algorithm, self, place.group, slot, time, 1, result);
  return TIDEGATE_OK;
}

TG_INLINE tidegate_status acquire(tidegate_algorithm algorithm, const tg_direct *self,
                                  const void *key, size_t key_length, int64_t cost,
                                  tidegate_result *result) {
  tg_place place = locate(self, tg_siphash(&self->table->secret, key, key_length) ^ self->seed);
  tg_place_prefetch(place);
  return decide(algorithm, self, key, key_length, cost, place, read_steady(self), result);
}

TG_INLINE tidegate_status acquire_batch(tidegate_algorithm algorithm, const tg_direct *self,
                                        const tidegate_request *requests, size_t count,
                                        tidegate_result *results) {
  for (size_t first = 0; first < count; first += BATCH_STRIDE) {
    const tidegate_request *request = requests + first;
    size_t stride = count - first < BATCH_STRIDE ? count - first : BATCH_STRIDE;
    tg_place places[BATCH_STRIDE];
    for (size_t i = 0; i < stride; i++) {
      places[i] =
          locate(self, tg_siphash(&self->table->secret, request[i].key, request[i].key_length) ^
                           self->seed);
      tg_place_prefetch(places[i]);
    }
    int64_t steady = read_steady(self);
    for (size_t i = 0; i < stride; i++, request++) {
      tidegate_status status = decide(algorithm, self, request->key, request->key_length,
                                      request->cost, places[i], steady, &results[first + i]);
      if (TG_RARELY(status != TIDEGATE_OK))
        return status;
    }
  }
  return TIDEGATE_OK;
}

#define DEFINE_PATH(algorithm)                                                                     \
  static tidegate_status acquire_##algorithm(const tg_direct *self, const void *key,               \
                                             size_t key_length, int64_t cost,                      \
                                             tidegate_result *result) {                            \
    return acquire(algorithm, self, key, key_length, cost, result);                                \
  }                                                                                                \
  static tidegate_status batch_##algorithm(const tg_direct *self,                                  \
                                           const tidegate_request *requests, size_t count,         \
                                           tidegate_result *results) {                             \
    return acquire_batch(algorithm, self, requests, count, results);                               \
  }
#define CHOOSE_PATH(algorithm)                                                                     \
  case algorithm:                                                                                  \
    direct->acquire = acquire_##algorithm;                                                         \
    direct->acquire_batch = batch_##algorithm;                                                     \
    break;
#define EACH_PATH(X)                                                                               \
  X(TIDEGATE_TOKEN_BUCKET)                                                                         \
  X(TIDEGATE_GCRA)                                                                                 \
  X(TIDEGATE_LEAKY_BUCKET)                                                                         \
  X(TIDEGATE_FIXED_WINDOW) X(TIDEGATE_SLIDING_WINDOW) X(TIDEGATE_CALENDAR_QUOTA)

EACH_PATH(DEFINE_PATH)

void tg_direct_choose(tg_direct *direct) {
  if (direct->limit.count == 0)
    return;
  switch (direct->limit.algorithm) {
    EACH_PATH(CHOOSE_PATH)
  case TIDEGATE_ROLLING_WINDOW:
  case TIDEGATE_CAP:
  case TIDEGATE_BAN:
    break;
  }
}
