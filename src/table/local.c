/* Any decision on a table: lock every group involved, read, decide, write. */
#include "table/local.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/error.h"
#include "os/os.h"

typedef struct locks {
  size_t count;
  tg_group *groups[TIDEGATE_MAX_CALL_LIMITS]; /* in order of address, which rules out deadlock */
} locks;

int64_t tg_local_now(const tidegate_store *store) {
  return store->options.clock ? store->options.clock(store->options.context)
                              : tg_os_steady() + store->table->anchor;
}

static void add_lock(locks *held, tg_group *group) {
  for (size_t i = 0; i < held->count; i++)
    if (held->groups[i] == group)
      return;
  size_t at = held->count++;
  for (; at && held->groups[at - 1] > group; at--)
    held->groups[at] = held->groups[at - 1];
  held->groups[at] = group;
}

static void unlock_first(const locks *held, size_t count) {
  while (count)
    tg_group_unlock(held->groups[--count]);
}

static tidegate_status lock_all(tidegate_store *store, const locks *held, tidegate_error *error) {
  for (size_t i = 0; i < held->count; i++) {
    if (tg_group_try_lock(store->table, held->groups[i]))
      continue;
    tg_lock_outcome outcome = tg_group_lock(store->table, held->groups[i]);
    if (outcome == TG_LOCKED)
      continue;
    unlock_first(held, i);
    tidegate_error stall;
    tg_error_set(&stall, TIDEGATE_ERR_UNAVAILABLE,
                 "a process has stopped while holding a lock in %.160s", store->url);
    if (outcome == TG_STALLED)
      tg_store_notify(store, TIDEGATE_NOTICE_OUTAGE, stall.message);
    return tg_fail(error, TIDEGATE_ERR_UNAVAILABLE, "%s", stall.message);
  }
  return TIDEGATE_OK;
}

/* Returns the number of checks. */
static size_t locate(const tg_table *table, const tg_plan *plan, tg_place *places, locks *held) {
  size_t count = 0;
  held->count = 0;
  for (const tidegate_item *item = plan->items; item < plan->items + plan->item_count; item++) {
    uint64_t hash = tg_siphash(&table->secret, item->key, item->key_length);
    for (size_t i = 0; i < item->limiter->rule.count; i++, count++) {
      places[count] = tg_table_place(table, hash ^ item->limiter->seeds[i]);
      tg_place_prefetch(places[count]);
      tg_place_prefetch_near(places[count]);
      add_lock(held, places[count].group);
    }
  }
  return count;
}

static tidegate_status decide(tidegate_store *store, tg_plan *plan, tidegate_result *result,
                              tidegate_error *error) {
  tg_check *checks = plan->decision.checks;
  tg_place places[TIDEGATE_MAX_CALL_LIMITS];
  locks held;
  size_t count = locate(store->table, plan, places, &held);
  tidegate_status status = lock_all(store, &held, error);
  if (status != TIDEGATE_OK)
    return status;

  /* Read under the locks, so that a key sees times in the order of its requests. */
  int64_t now = tg_local_now(store);
  for (size_t i = 0; !store->options.clock && i < held.count; i++)
    now = tg_group_time(held.groups[i], now);
  if (!tg_instant_valid(now)) {
    unlock_first(&held, held.count);
    return tg_fail_plainly(error, TIDEGATE_ERR_INSTANT);
  }
  const tg_entry *entries[TIDEGATE_MAX_CALL_LIMITS];
  for (size_t i = 0; i < count; i++) {
    int slot = tg_place_find(places[i]);
    entries[i] = slot < 0 ? NULL : &places[i].entries[slot];
    checks[i].before = entries[i] ? tg_entry_state(entries[i])
                                  : tg_absent_state(places[i].group, checks[i].limit, now);
  }
  tg_decide(&plan->decision, now, result);

  uint64_t added = 0;
  for (size_t i = 0; i < count; i++) {
    if (tg_state_equal(checks[i].before, checks[i].after))
      continue;
    /* An earlier check on the same state may have added the entry. */
    int slot = entries[i] ? (int)(entries[i] - places[i].entries) : tg_place_find(places[i]);
    bool is_new = slot < 0;
    if (is_new) {
      slot = tg_place_make_room(places[i], now, entries, count);
      entries[i] = &places[i].entries[slot];
      added |= UINT64_C(1) << i;
    }
    if (!store->options.clock)
      tg_word_set(&places[i].group->stamp, (uint64_t)now);
    tg_place_write(places[i], slot, is_new, checks[i].limit, checks[i].after,
                   checks[i].figures.remaining);
  }
  unlock_first(&held, held.count);
  for (size_t i = 0; i < count; i++)
    if (added >> i & 1)
      tg_table_note_growth(store->table, places[i].group);
  return TIDEGATE_OK;
}

tidegate_status tg_local_clear(tidegate_store *store, tidegate_error *error) {
  tg_table *table = store->table;
  for (tg_group *group = table->groups; group < table->groups + table->group_count; group++) {
    if (!atomic_load_explicit(&group->used, memory_order_relaxed))
      continue;
    tidegate_status status = lock_all(store, &(locks){1, {group}}, error);
    if (status != TIDEGATE_OK)
      return status;
    tg_group_clear(table, group);
    tg_group_unlock(group);
  }
  return TIDEGATE_OK;
}

static tidegate_status acquire_each(tidegate_limiter *limiter, const tidegate_request *requests,
                                    size_t count, tidegate_result *results) {
  tidegate_status status = TIDEGATE_OK;
  for (size_t i = 0; i < count && status == TIDEGATE_OK; i++)
    status = tidegate_acquire(limiter, requests[i].key, requests[i].key_length, requests[i].cost,
                              &results[i]);
  return status;
}

static void close_table(tidegate_store *store) {
  tg_table *table = store->table;
  tg_presence_close(&table->presence);
  tg_os_unmap(table->mapping, table->mapping_size);
  if (table->presence.file >= 0)
    close(table->presence.file);
  free(table);
}

static const tg_store_kind local = {
    .decide = decide, .acquire_batch = acquire_each, .close = close_table};

tidegate_status tg_local_adopt(tidegate_store *store, const tg_table *table, int file,
                               tidegate_error *error) {
  tg_table *copy = malloc(sizeof *copy);
  if (!copy)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  memcpy(copy, table, sizeof *copy);
  tidegate_status status = tg_presence_open(&copy->presence, file, error);
  if (status != TIDEGATE_OK) {
    free(copy);
    return status;
  }
  store->kind = &local;
  store->table = copy;
  return TIDEGATE_OK;
}
