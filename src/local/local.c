#include "local/local.h"

#include <stdlib.h>

#include "base/error.h"
#include "local/backend.h"
#include "local/blocks.h"
#include "local/outage.h"
#include "os/proc.h"
#include "store/registry.h"
#include "table/scan.h"

#define DEFAULT_CAP ((uint64_t)256 << 20)

static tidegate_status decide(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  tidegate_status status;
  if (tg_plan_is_for_permit(plan))
    return plan->call.operation == TIDEGATE_RENEW ? tg_local_renew(plan, error)
                                                  : tg_local_release(plan, result, error);
  if (TG_RARELY(tg_blocks_may_have_name(plan->store->table, TG_NAME_BITS)))
    tg_blocks_check_plan(plan->store, plan);
  if (TG_RARELY(plan->blocked)) {
    tg_plan_deny_blocked(plan, result);
    return TIDEGATE_OK;
  }
  if (TG_RARELY(plan->overridden) && (status = tg_plan_apply_overrides(plan, error)) != TIDEGATE_OK)
    return status;
  tg_job job = {.decision = &plan->decision, .clock = plan->clock};
  status = tg_plan_is_for_fallback(plan) ? tg_fail_plainly(error, TIDEGATE_ERR_UNAVAILABLE)
                                         : tg_local_run(plan, 0, &job, result, error);
  if (status != TIDEGATE_ERR_UNAVAILABLE)
    return status;
  plan->clock = job.clock;
  return tg_outage_decide(plan, false, result, error);
}

static tidegate_status acquire_generally(const tg_fast_path *fast_path,
                                         const tidegate_request *request, const tg_clock *clock,
                                         tidegate_result *result) {
  tidegate_item item = {(tidegate_limiter *)fast_path, request->key, request->key_length,
                        request->cost};
  tidegate_call call = {.size = sizeof call, .items = &item, .count = 1};
  tg_plan plan;
  tidegate_status status = tg_plan_make(&call, &plan, NULL);
  plan.clock = *clock;
  plan.is_noted_elsewhere = item.limiter->acquire_unnoted;
  *result = (tidegate_result){0};
  return status == TIDEGATE_OK ? tg_plan_perform(&plan, result, NULL) : status;
}

static bool may_be_blocked(const tidegate_item *item) {
  const tidegate_store *store = item->limiter->store;
  return TG_RARELY(tg_blocks_may_have_name(store->table, item->limiter->name_bit)) &&
         tg_blocks_may_have(store, item);
}

static void note(const tidegate_item *item, const tidegate_result *result) {
  bool denies = !result->allowed && !result->blocked && !result->unavailable;
  tg_record_call(item, NULL, result, denies ? result->retry_after : 0);
}

/* The fast path knows nothing of names, so one that has none pays nothing for them. */
static tidegate_status acquire_named(const tg_fast_path *fast_path, const void *key,
                                     size_t key_length, int64_t cost, tidegate_result *result) {
  const tidegate_item item = {(tidegate_limiter *)fast_path, key, key_length, cost};
  tidegate_status status =
      may_be_blocked(&item)
          ? acquire_generally(fast_path, &(tidegate_request){key, key_length, cost},
                              &fast_path->clock, result)
          : item.limiter->acquire_unnoted(fast_path, key, key_length, cost, result);
  if (status == TIDEGATE_OK)
    note(&item, result);
  return status;
}

void tg_local_choose_path(tidegate_limiter *limiter) {
  limiter->fast_path = (tg_fast_path){.table = limiter->store->table,
                                      .seed = limiter->seeds->present,
                                      .limit = limiter->limits[0],
                                      .class_tag = limiter->seeds->class_tag,
                                      .has_former = limiter->seeds->former,
                                      .clock = tg_store_clock(limiter->store),
                                      .acquire_generally = acquire_generally};
  if (limiter->store->table)
    limiter->fast_path.acquire = tg_fast_acquire;
  if (limiter->store->table && limiter->rule.count == 1)
    tg_fast_path_choose(&limiter->fast_path);
  if (limiter->name_bit && limiter->fast_path.acquire_batch) {
    limiter->acquire_unnoted = limiter->fast_path.acquire;
    limiter->fast_path.acquire = acquire_named;
  }
}

static tidegate_status acquire_batch(tidegate_limiter *limiter, const tidegate_request *requests,
                                     size_t count, tidegate_result *results) {
  const tg_fast_path *fast_path = &limiter->fast_path;
  bool at_once =
      fast_path->acquire_batch && !tg_blocks_may_have_name(fast_path->table, limiter->name_bit);
  tidegate_status status =
      at_once ? fast_path->acquire_batch(fast_path, requests, count, results) : TIDEGATE_OK;
  for (size_t i = 0; i < count && status == TIDEGATE_OK; i++) {
    const tidegate_item item = {limiter, requests[i].key ? requests[i].key : "",
                                requests[i].key_length, requests[i].cost};
    if (at_once)
      note(&item, &results[i]);
    else
      status = fast_path->acquire(fast_path, item.key, item.key_length, item.cost, &results[i]);
  }
  return status;
}

static void digest(const tidegate_store *store, const void *key, size_t length,
                   unsigned char bytes[TIDEGATE_DIGEST_SIZE]) {
  memset(bytes, 0, TIDEGATE_DIGEST_SIZE);
  tg_store_word(bytes, tg_table_hash(store->table, key, length));
}

static bool may_block(tidegate_store *store, const tidegate_item *item) {
  return tg_blocks_may_have(store, item);
}

static void poll_store(tidegate_store *store) {
  tg_local_make_late_releases(store);
  tg_local_erase(store);
}

static void count(tidegate_store *store, tidegate_stats *stats) {
  tg_clock clock = tg_store_clock(store);
  tg_table_count(store->table, tg_table_time(store->table, &clock, 0), stats);
}

static void close_local(tidegate_store *store) {
  tg_local *local = store->backend;
  tg_local_drop_late_releases(store);
  if (local->has_liveness)
    tg_liveness_close(&local->table.liveness);
  tg_region_close(&local->table.region);
  free(local);
}

static const tg_store_kind kind = {.decide = decide,
                                   .acquire_batch = acquire_batch,
                                   .digest = digest,
                                   .keep = tg_local_keep,
                                   .ask = tg_local_ask,
                                   .may_block = may_block,
                                   .poll = poll_store,
                                   .count = count,
                                   .close = close_local};

tidegate_status tg_local_begin(tidegate_store *store, tidegate_error *error) {
  tg_local *local = calloc(1, sizeof *local);
  if (!local)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  local->table.region.file.number = -1;
  store->kind = &kind;
  store->backend = local;
  store->table = &local->table;
  return TIDEGATE_OK;
}

tidegate_status tg_local_join(tidegate_store *store, tidegate_error *error) {
  tg_local *local = store->backend;
  const char *prefix = store->prefix ? store->prefix : "";
  store->scope = tg_siphash(&local->table.secret, prefix, strlen(prefix));
  tidegate_status status =
      tg_liveness_open(&local->table.liveness, &local->table.region.file, error);
  local->has_liveness = status == TIDEGATE_OK;
  return status;
}

size_t tg_local_cap(const tidegate_store_options *options, size_t room) {
  if (options->max_memory)
    return options->max_memory;
  uint64_t memory = tg_os_memory(8 * DEFAULT_CAP);
#ifndef TIDEGATE_PORTABLE
  memory = tg_cgroup_memory(memory);
#endif
  return (size_t)tg_max(tg_min((int64_t)(memory / 8), (int64_t)(room / 4)), TG_MIN_MEMORY);
}

tidegate_status tidegate_store_clear(tidegate_store *store, tidegate_error *error) {
  if (!store || !store->table)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "only a memory or shared store can be cleared");
  tg_lock_outcome outcome = tg_table_clear(store->table);
  return outcome == TG_LOCKED ? TIDEGATE_OK : tg_local_stalled(store, outcome, error);
}

/* ---- The memory store ---- */

tidegate_status tg_memory_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  if (url->user || url->password || *url->host || *url->path)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "memory:// takes no name; for a store that processes share, use shared://NAME");
  tidegate_status status = tg_url_finish(url, error);
  if (status == TIDEGATE_OK)
    status = tg_local_begin(store, error);
  if (status == TIDEGATE_OK)
    status = tg_os_random(&store->table->secret, sizeof store->table->secret, error);
  if (status != TIDEGATE_OK)
    return status;

  tg_table *table = store->table;
  /* The system gives few random bytes at a time. */
  for (uint64_t i = 0, word; i < sizeof table->aes_key / sizeof word; i++) {
    word = tg_siphash(&table->secret, &i, sizeof i);
    memcpy((char *)&table->aes_key + i * sizeof word, &word, sizeof word);
  }
  table->aes_below = tg_aes_is_there() ? TG_AES_MOST + 1 : 0;
  size_t cap = tg_local_cap(&store->options, SIZE_MAX);
  if (!tg_region_map(&table->region, cap) ||
      !tg_region_back(&table->region, 0, tg_table_first_size(cap)))
    return tg_os_fail(error, "reserve", "the store's memory");
  table->anchor = tg_os_anchor();
  table->timeout = TIDEGATE_FOREVER;
  tg_table_create((tg_header *)table->region.memory, cap);
  tg_table_attach(table, 0);
  return tg_local_join(store, error);
}
