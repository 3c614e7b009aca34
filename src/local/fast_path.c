/* The fast path for a call with several limits, a rolling window or a cap. */
#include "local/local.h"

#include "core/cap.h"
#include "local/backend.h"
#include "local/blocks.h"
#include "store/registry.h"
#include "table/entry.h"
#include "table/fast_check.h"
#include "table/lock.h"

/* Returns the end of the checks, or NULL. */
TG_INLINE tg_fast_check *find_places(const tidegate_call *call, const tidegate_store *store,
                                     tg_fast_check *checks, uint64_t *names) {
  const tg_table *table = store->table;
  tg_fast_check *next = checks;
  for (size_t i = 0; i < call->count; i++) {
    const tidegate_item *item = &call->items[i];
    const tidegate_limiter *limiter = item->limiter;
    if (TG_RARELY(!limiter || limiter->store != store || !item->key ||
                  item->key_length > TIDEGATE_MAX_KEY || item->cost < 1 ||
                  item->cost > limiter->most_cost ||
                  next > checks + TG_MOST_FAST_CHECKS - TIDEGATE_MAX_LIMITS))
      return NULL;
    *names |= limiter->name_bit;
    uint64_t hash = tg_table_hash(table, item->key, item->key_length);
    const tg_seeds *seeds = limiter->seeds;
    const tg_limit *limit = limiter->limits, *end = limit + limiter->rule.count;
    do {
      tg_place place = tg_table_guess_place(table, hash ^ seeds->present);
      if (TG_RARELY(!tg_word_is_known(table, place.word)))
        return NULL;
      next->limit = limit;
      next->cost = item->cost;
      next->has_former = seeds->former;
      next->class_tag = seeds++->class_tag;
      next->id = place.id;
      next->group = place.group;
      next++->word = place.word;
    } while (++limit < end);
  }
  return next;
}

static void unlock(const tg_fast_check *checks, const tg_fast_check *end) {
  for (; checks < end; checks++)
    if (checks->has_lock)
      tg_unlock(&checks->group->owner);
}

/* Whether an earlier check has locked the group, for another entry. The lock passes to this one. */
static bool share_lock(tg_fast_check *checks, tg_fast_check *self) {
  tg_fast_check *holder = NULL;
  for (; checks < self; checks++) {
    if (checks->id == self->id)
      return false;
    holder = checks->group == self->group ? checks : holder;
  }
  if (holder)
    holder->has_lock = false;
  return holder;
}

/* It never waits, so the order of the locks does not matter. If it fails, none is left locked. */
TG_INLINE bool lock_all(tg_table *table, tg_fast_check *checks, tg_fast_check *end, tg_clock *clock,
                        tg_time *time) {
  int64_t steady = 0, latest = 0;
  bool is_timed = !clock->read && tg_table_steady_quickly(table, &steady), lacks_entry = false;
  for (tg_fast_check *self = checks; self < end; self++) {
    tg_place place = {.id = self->id, .group = self->group, .word = self->word};
    bool shares_group = self > checks && self[-1].group == self->group;
    self->has_lock =
        (!shares_group && tg_try_lock(table, &place.group->owner)) || share_lock(checks, self);
    if (TG_RARELY(!self->has_lock)) {
      unlock(checks, self);
      return false;
    }
    /* A cap takes over any idle entry nearby, so it is seldom at home. */
    int slot = self->limit->family == TG_CAP ? tg_place_find_near(place)
                                             : tg_place_guess_near(table, place);
    if (TG_RARELY(slot < 0) && (slot = tg_place_find(place)) < 0)
      lacks_entry |=
          self->limit->family != TG_BAN || !tg_table_confirms(table, place.id, place.word);
    self->entry = slot < 0 ? NULL : &place.group->entries[slot];
    latest = tg_max(latest, (int64_t)tg_word_get(&place.group->stamp));
  }
  /* A reading from before the locks stands, unless someone with a later one got here first. */
  if (TG_RARELY(!is_timed || steady < latest))
    *time = tg_table_time(table, clock, (uint64_t)latest);
  else
    *time = tg_table_time_at(table, steady);
  if (!TG_RARELY(!tg_instant_valid(time->now) ||
                 (lacks_entry &&
                  !tg_fast_checks_add_entries(table, checks, (size_t)(end - checks), time))))
    return true;
  unlock(checks, end);
  return false;
}

static void write_permit(const tg_fast_check *checks, const tg_fast_check *end, int64_t epoch,
                         bool is_allowed, tg_permit *permit) {
  *permit = (tg_permit){0};
  for (const tg_fast_check *self = checks; is_allowed && self < end; self++) {
    if (self->limit->family != TG_CAP)
      continue;
    permit->id = permit->table = 1;
    permit->process = tg_permit_process();
    permit->epoch = epoch;
    permit->caps |= UINT64_C(1) << (self - checks);
    permit->mark += self->id;
  }
}

__attribute__((noinline)) static bool may_be_blocked(const tidegate_item *items, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (tg_blocks_may_have(items->limiter->store, &items[i]))
      return true;
  return false;
}

TG_INLINE void leave_notes(const tidegate_call *call, const tg_fast_check *check,
                           const tidegate_result *result) {
  for (size_t i = 0; i < call->count; i++) {
    const tidegate_item *item = &call->items[i];
    int64_t wait = 0;
    for (size_t left = result->allowed || call->no_strike ? 0 : item->limiter->rule.count; left--;)
      wait = tg_max(wait, check++->wait);
    if (item->limiter->name_bit)
      tg_record_call(item, call->labels ? call->labels[i] : NULL, result, wait);
  }
}

TG_INLINE bool acquire(const tidegate_call *call, tg_clock *clock, tidegate_result *result) {
  const tidegate_store *store = call->items->limiter->store;
  tg_fast_check checks[TG_MOST_FAST_CHECKS];
  uint64_t names = 0;
  tg_fast_check *end = find_places(call, store, checks, &names);
  tg_fast_call pass;
  if (TG_RARELY(!end || tg_local_has_late_releases(store) ||
                (tg_blocks_may_have_name(store->table, names) &&
                 may_be_blocked(call->items, call->count)) ||
                !lock_all(store->table, checks, end, clock, &pass.time)))
    return false;
  pass.table = store->table;
  pass.takes_permits = call->permit && !call->no_permit;
  pass.may_strike = false;
  pass.queue = 0;

  int64_t wait = 0;
  bool is_usual = true;
  for (tg_fast_check *self = checks; is_usual && self < end; self++) {
    self->wait = tg_fast_kinds[self->limit->algorithm].wait(self, &pass);
    is_usual = self->wait >= 0;
    wait = tg_max(wait, self->wait);
  }
  if (TG_RARELY(!is_usual || (wait && pass.may_strike) ||
                (call->patience != TIDEGATE_ANY_QUEUE &&
                 pass.queue > tg_min(call->timeout, TG_HORIZON)))) {
    unlock(checks, end);
    return false;
  }

  if (call->permit)
    write_permit(checks, end, tg_table_epoch(pass.table), !wait, (tg_permit *)call->permit);
  memset(result, 0, offsetof(tidegate_result, limit));
  result->allowed = !wait;
  result->remaining = INT64_MAX;
  result->retry_after = wait;
  result->reset_after = result->next_after = 0;
  result->delay = wait ? 0 : pass.queue;
  result->now = result->charged_at = pass.time.now;
  pass.result = result;
  pass.figures = call->figures;
  for (const tg_fast_check *self = checks; self < end; self++) {
    tg_fast_kinds[self->limit->algorithm].settle(self, &pass);
    if (pass.time.stamp)
      tg_word_set(&self->group->stamp, (uint64_t)pass.time.stamp);
    if (self->has_lock)
      tg_unlock(&self->group->owner);
  }
  if (result->banned)
    result->remaining = 0;
  if (names)
    leave_notes(call, checks, result);
  return true;
}

bool tg_fast_acquire_all(const tidegate_call *call, tg_clock *clock, tidegate_result *result) {
  return acquire(call, clock, result);
}

tidegate_status tg_fast_acquire(const tg_fast_path *fast_path, const void *key, size_t key_length,
                                int64_t cost, tidegate_result *result) {
  const tidegate_item item = {(tidegate_limiter *)fast_path, key, key_length, cost};
  tg_clock clock = {.read = fast_path->clock.read, .context = fast_path->clock.context};
  if (acquire(&(const tidegate_call){.items = &item, .count = 1}, &clock, result))
    return TIDEGATE_OK;
  return fast_path->acquire_generally(fast_path, &(tidegate_request){key, key_length, cost}, &clock,
                                      result);
}

__attribute__((flatten)) bool tg_fast_release(const tidegate_item *item, tidegate_permit *given,
                                              int64_t *remaining) {
  const tidegate_limiter *limiter = item->limiter;
  tg_table *table = limiter->store->table;
  const tg_permit *permit = (const tg_permit *)given;
  size_t index = (size_t)__builtin_ctzll(permit->caps | 1U << TIDEGATE_MAX_LIMITS);
  if (index >= limiter->rule.count || permit->caps >> index != 1 || permit->table != 1 ||
      permit->process != tg_permit_process() || limiter->limits[index].family != TG_CAP)
    return false;
  /* The permit names its entry, so the hash only confirms it, and nothing waits for that. */
  tg_place place = tg_table_guess_place(table, permit->mark);
  if ((tg_table_hash(table, item->key, item->key_length) ^ limiter->seeds[index].present) !=
          place.id ||
      !tg_word_is_known(table, place.word) || !tg_try_lock(table, &place.group->owner))
    return false;
  int slot = tg_place_find(place);
  bool is_usual = slot >= 0 && tg_entry_is_of_holders(&place.group->entries[slot]);
  if (is_usual) {
    const tg_entry *entry = &place.group->entries[slot];
    tg_records list = tg_entry_records(place.group, entry, 0);
    tg_state state = tg_cap_release(tg_entry_state(entry, 0), &list, 0, (int64_t)table->liveness.id,
                                    permit->epoch);
    if (list.changes)
      tg_group_write_list(place.group, slot, state.until ? entry->rank : 0, state.count, &list,
                          false, 0);
    place.group->released = (uint32_t)slot;
    *remaining = limiter->limits[index].count - tg_cap_used(state, &list, 0);
    *given = (tidegate_permit){0};
  }
  tg_unlock(&place.group->owner);
  return is_usual;
}
