/* The common case, a known key, is compiled for each algorithm: once for a cost of 1 by the table's
 * clock, and once for any cost, a peek or a supplied clock. Both come from decide_quickly, so the
 * code that the vectors check is the code that users run. */
#include "table/fast_path.h"

#include "table/allocation.h"
#include "table/fast_step.h"

/* How many keys of a batch are fetched from memory at once. */
#define BATCH_STRIDE 64

TG_INLINE void report(const tg_limit *limit, tg_state state, int64_t now, int64_t retry_after,
                      tidegate_result *result) {
  tidegate_figures figures;
  tg_describe(limit, state, &(tg_records){0}, now, &figures);
  int64_t next_after = figures.remaining ? 0 : tg_wait(limit, state, &(tg_records){0}, now, 1);
  const tidegate_result flags = {.allowed = !retry_after};
  memcpy(result, &flags, offsetof(tidegate_result, limit));
  result->limit = limit->count;
  result->retry_after = retry_after;
  result->remaining = figures.remaining;
  result->used = figures.used;
  result->reset_after = figures.reset_after;
  result->next_after = next_after;
}

/* Decides on an entry that is there, and unlocks. It leaves the result's instants to the caller.
 * The arithmetic comes before every store, after which the compiler must read the limit again. */
TG_INLINE tidegate_status decide_at(const tg_limit *limit, tg_group *group, tg_entry *entry,
                                    tg_state state, int64_t now, int64_t bias, int64_t cost,
                                    bool peeks, tidegate_result *result) {
  if (cost > limit->most_cost || limit->most_cost < 1)
    __builtin_unreachable();
  int64_t wait = tg_wait(limit, state, &(tg_records){0}, now, cost);
  int64_t delay = wait ? 0 : tg_queue(limit, state, now, cost);
  if (wait || peeks) {
    report(limit, state, now, wait, result);
    tg_unlock(&group->owner);
    result->delay = delay;
    return TIDEGATE_OK;
  }
  tg_state after = tg_take(limit, state, &(tg_records){0}, now, now, cost);
  report(limit, after, now, 0, result);
  result->delay = delay;
  tg_step_write(group, entry, state, after,
                tg_rank(tg_share_used(limit, result->remaining), after.until, bias));
  tg_unlock(&group->owner);
  return TIDEGATE_OK;
}

/* The same for a key with no entry. False, still locked, if the general path must decide. */
static bool decide_new(const tg_fast_path *self, tg_place place, tg_time time, int64_t cost,
                       tidegate_result *result) {
  tg_table *table = self->table;
  if (!tg_table_confirms(table, place.id, place.word) || table->version1.groups ||
      self->has_former ||
      (time.is_supplied && time.now < tg_class_forgotten(table, self->class_tag, time)))
    return false;
  int slot = tg_place_vacancy(table, place, &(tg_want){.time = time});
  if (slot < 0)
    return false;
  tg_state state = tg_take(&self->limit, (tg_state){0}, &(tg_records){0}, time.now, time.now, cost);
  result->delay = 0;
  report(&self->limit, state, time.now, 0, result);
  uint64_t share = tg_share_used(&self->limit, result->remaining);
  uint64_t class = tg_class_claim(table, self->class_tag);
  tg_group_insert(table, place.group, slot,
                  (tg_entry){place.id, tg_rank(share, state.until, time.bias),
                             class << TG_CLASS_SHIFT | (uint64_t)state.count,
                             (uint64_t)state.extra},
                  time);
  tg_unlock(&place.group->owner);
  return true;
}

/* Any request. `given` has any reading of the clock that was taken already. */
TG_OUT_OF_LINE tidegate_status decide_slowly(const tg_fast_path *self, const void *key,
                                             size_t key_length, int64_t cost,
                                             tidegate_result *result, uint64_t id,
                                             const tg_clock *given) {
  tg_table *table = self->table;
  tg_clock clock = *given;
  tg_place place = tg_table_locate(table, id);
  tg_group *group = place.group;
  if (cost >= 1 && cost <= self->limit.most_cost &&
      (tg_try_lock(table, &group->owner) || tg_group_spin(table, group))) {
    tg_time time = tg_table_time(table, &clock, tg_word_get(&group->stamp));
    if (tg_instant_valid(time.now) && !tg_group_is_contended(group)) {
      int slot = tg_place_find(place);
      result->now = result->charged_at = time.now;
      if (time.stamp)
        tg_word_set(&group->stamp, (uint64_t)time.stamp);
      if (slot >= 0 && !tg_must_convert(&self->limit, &group->entries[slot]))
        return self->decide_entry(self, group, &group->entries[slot], &time, cost, result);
      if (slot < 0 && decide_new(self, place, time, cost, result))
        return TIDEGATE_OK;
    }
    tg_unlock(&group->owner);
  }
  return self->acquire_generally(self, &(tidegate_request){key, key_length, cost}, &clock, result);
}

/* Decides and unlocks, unless the entry is out of the ordinary. */
TG_INLINE bool decide_ordinarily(tidegate_algorithm algorithm, const tg_fast_path *self,
                                 tg_group *group, tg_entry *entry, int64_t stored_now, int64_t cost,
                                 bool peeks, tidegate_result *result) {
  tg_state state = tg_entry_plain_state(entry, 0);
  const tg_limit *limit = &self->limit;
  tg_assume_algorithm(limit, algorithm);
  if (TG_RARELY(!tg_is_ordinary(limit, state, stored_now)))
    return false;
  decide_at(limit, group, entry, state, stored_now, 0, cost, peeks, result);
  return true;
}

TG_INLINE tidegate_status decide_entry(tidegate_algorithm algorithm, const tg_fast_path *self,
                                       tg_group *group, tg_entry *entry, const tg_time *time,
                                       int64_t cost, tidegate_result *result) {
  tg_assume_algorithm(&self->limit, algorithm);
  return decide_at(&self->limit, group, entry, tg_entry_plain_state(entry, time->bias), time->now,
                   time->bias, cost, false, result);
}

/* What decide_quickly is asked. `steady` was read before the lock, while the place was being
 * fetched from memory. A `supplied` clock is read in its place, under the lock. */
typedef struct fast_request {
  int64_t steady, cost;
  bool peeks;
  tg_clock *supplied;
} fast_request;

TG_INLINE bool decide_quickly(tidegate_algorithm algorithm, const tg_fast_path *self,
                              const tg_table *table, tg_place place, fast_request asked,
                              tidegate_result *result) {
  tg_group *group = place.group;
  int64_t steady = asked.steady, skew = tg_table_skew(table);
  result->now = result->charged_at = steady + skew;
  if (TG_RARELY(!tg_word_is_known(table, place.word) || !tg_group_try_lock(table, group)))
    return false;
  int slot = tg_place_guess_near(table, place);
  /* Someone who read the clock later may have got here first. By the earlier reading, their charge
   * would look larger than it is, and the last of a burst could be denied. */
  bool is_timely = (uint64_t)steady >= tg_word_get(&group->stamp);
  if (TG_RARELY(asked.supplied)) {
    result->now = result->charged_at = tg_clock_read(asked.supplied);
    is_timely = tg_instant_valid(result->now);
    steady = is_timely ? result->now - skew : 0;
  }
  if (!TG_RARELY(slot < 0 || !is_timely)) {
    if (!asked.supplied)
      tg_word_set(&group->stamp, (uint64_t)steady);
    if (decide_ordinarily(algorithm, self, group, &group->entries[slot], steady + TG_ORIGIN,
                          asked.cost, asked.peeks, result))
      return true;
  }
  tg_unlock(&group->owner);
  return false;
}

TG_INLINE bool decide_known(tidegate_algorithm algorithm, const tg_fast_path *self, uint64_t id,
                            int64_t cost, bool peeks, tg_clock *clock, tidegate_result *result) {
  const tg_table *table = self->table;
  tg_place place = tg_table_guess_place(table, id);
  fast_request asked = {.cost = cost, .peeks = peeks, .supplied = clock->read ? clock : NULL};
  return !TG_RARELY(cost < 1 || cost > self->limit.most_cost) &&
         (asked.supplied || tg_table_steady_quickly(table, &asked.steady)) &&
         decide_quickly(algorithm, self, table, place, asked, result);
}

TG_INLINE tidegate_status acquire_any(tidegate_algorithm algorithm, const tg_fast_path *self,
                                      const void *key, size_t key_length, int64_t cost,
                                      tidegate_result *result) {
  tg_clock clock = {.read = self->clock.read, .context = self->clock.context};
  uint64_t id = tg_table_hash(self->table, key, key_length) ^ self->seed;
  return decide_known(algorithm, self, id, cost, false, &clock, result)
             ? TIDEGATE_OK
             : decide_slowly(self, key, key_length, cost, result, id, &clock);
}

TG_INLINE tidegate_status acquire_one(tidegate_algorithm algorithm, const tg_fast_path *self,
                                      const void *key, size_t key_length, tidegate_result *result) {
  const tg_table *table = self->table;
  tg_place place = tg_table_guess_place(table, tg_table_hash(table, key, key_length) ^ self->seed);
  int64_t steady;
  if (TG_RARELY(!tg_table_steady_quickly(table, &steady) ||
                !decide_quickly(algorithm, self, table, place,
                                (fast_request){.steady = steady, .cost = 1}, result)))
    return decide_slowly(self, key, key_length, 1, result, place.id, &self->clock);
  return TIDEGATE_OK;
}

/* The tags say which line of memory to fetch for each entry. They are only a hint without a lock.
 */
__attribute__((noinline, no_sanitize("thread"))) static void fetch(const tg_fast_path *self,
                                                                   const tidegate_request *requests,
                                                                   size_t count, uint64_t *ids,
                                                                   uint32_t *words) {
  const tg_table *table = self->table;
  for (size_t i = 0; i < count; i++)
    ids[i] = tg_table_hash(table, requests[i].key, requests[i].key_length) ^ self->seed;
  for (size_t i = 0; i < count; i++) {
    tg_place place = tg_table_place(table, ids[i], words[i] = tg_table_guess(table, ids[i]));
    __builtin_prefetch(&place.group->tags[tg_home(place.id, place.word)]);
    __builtin_prefetch(place.group, 1);
  }
  for (size_t i = 0; tg_table_is_large(table) && i < count; i++) {
    tg_place place = tg_table_place(table, ids[i], words[i]);
    uint64_t matches = tg_word_is_known(table, place.word) ? tg_near_matches(place) : 0;
    unsigned offset = (unsigned)__builtin_ctzll(matches | UINT64_C(1) << 63) / 8;
    __builtin_prefetch(&place.group->entries[tg_home(place.id, place.word) + offset], 1);
  }
}

TG_INLINE tidegate_status acquire_batch(tidegate_algorithm algorithm, const tg_fast_path *self,
                                        const tidegate_request *requests, size_t count,
                                        tidegate_result *results) {
  tg_table *table = self->table;
  for (size_t first = 0; first < count; first += BATCH_STRIDE) {
    const tidegate_request *request = requests + first;
    size_t stride = count - first < BATCH_STRIDE ? count - first : BATCH_STRIDE;
    uint64_t ids[BATCH_STRIDE];
    uint32_t words[BATCH_STRIDE];
    fetch(self, request, stride, ids, words);
    int64_t steady = 0;
    bool is_timed = false;
    for (size_t i = 0; i < stride; i++, request++) {
      is_timed = is_timed || (!self->clock.read && tg_table_steady_quickly(table, &steady));
      if (!TG_RARELY(
              !is_timed || request->cost != 1 ||
              !decide_quickly(algorithm, self, table, tg_table_place(table, ids[i], words[i]),
                              (fast_request){.steady = steady, .cost = 1}, &results[first + i])))
        continue;
      is_timed = false;
      tidegate_status status = decide_slowly(self, request->key, request->key_length, request->cost,
                                             &results[first + i], ids[i], &self->clock);
      if (status != TIDEGATE_OK)
        return status;
    }
  }
  return TIDEGATE_OK;
}

#define DEFINE_PATH(algorithm)                                                                     \
  TG_OUT_OF_LINE tidegate_status any_##algorithm(const tg_fast_path *self, const void *key,        \
                                                 size_t key_length, int64_t cost,                  \
                                                 tidegate_result *result) {                        \
    return acquire_any(algorithm, self, key, key_length, cost, result);                            \
  }                                                                                                \
  static tidegate_status acquire_##algorithm(const tg_fast_path *self, const void *key,            \
                                             size_t key_length, int64_t cost,                      \
                                             tidegate_result *result) {                            \
    return TG_RARELY(cost != 1) ? any_##algorithm(self, key, key_length, cost, result)             \
                                : acquire_one(algorithm, self, key, key_length, result);           \
  }                                                                                                \
  static bool peek_##algorithm(const tg_fast_path *self, const void *key, size_t key_length,       \
                               int64_t cost, tg_clock *clock, tidegate_result *result) {           \
    uint64_t id = tg_table_hash(self->table, key, key_length) ^ self->seed;                        \
    return decide_known(algorithm, self, id, cost, true, clock, result);                           \
  }                                                                                                \
  static tidegate_status entry_##algorithm(const tg_fast_path *self, tg_group *group,              \
                                           tg_entry *entry, const tg_time *time, int64_t cost,     \
                                           tidegate_result *result) {                              \
    return decide_entry(algorithm, self, group, entry, time, cost, result);                        \
  }                                                                                                \
  static tidegate_status batch_##algorithm(const tg_fast_path *self,                               \
                                           const tidegate_request *requests, size_t count,         \
                                           tidegate_result *results) {                             \
    return acquire_batch(algorithm, self, requests, count, results);                               \
  }
#define CHOOSE_PATH(algorithm)                                                                     \
  case algorithm:                                                                                  \
    fast_path->acquire = fast_path->clock.read ? any_##algorithm : acquire_##algorithm;            \
    fast_path->peek = peek_##algorithm;                                                            \
    fast_path->decide_entry = entry_##algorithm;                                                   \
    fast_path->acquire_batch = batch_##algorithm;                                                  \
    break;

TG_EACH_PLAIN_ALGORITHM(DEFINE_PATH)

void tg_fast_path_choose(tg_fast_path *fast_path) {
  if (fast_path->limit.count == 0)
    return;
  switch (fast_path->limit.algorithm) {
    TG_EACH_PLAIN_ALGORITHM(CHOOSE_PATH)
  case TIDEGATE_ROLLING_WINDOW:
  case TIDEGATE_CAP:
  case TIDEGATE_BAN:
    break;
  }
}
