#include "local/local.h"

#include <stdlib.h>

#include "core/error.h"
#include "local/backend.h"
#include "local/outage.h"
#include "local/run.h"
#include "local/several.h"
#include "os/proc.h"
#include "table/whole.h"

#define DEFAULT_CAP ((uint64_t)256 << 20)

static tidegate_status decide(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  if (tg_plan_is_for_permit(plan))
    return plan->call.operation == TIDEGATE_RENEW ? tg_local_renew(plan, error)
                                                  : tg_local_release(plan, result, error);
  tg_job job = {.decision = &plan->decision, .clock = plan->clock};
  tidegate_status status = tg_plan_is_for_fallback(plan)
                               ? tg_fail_plainly(error, TIDEGATE_ERR_UNAVAILABLE)
                               : tg_local_run(plan, 0, &job, result, error);
  if (status != TIDEGATE_ERR_UNAVAILABLE)
    return status;
  plan->clock = job.clock;
  return tg_outage_decide(plan, result, error);
}

static tidegate_status acquire_generally(const tg_direct *direct, const tidegate_request *request,
                                         const tg_clock *clock, tidegate_result *result) {
  tidegate_item item = {(tidegate_limiter *)direct, request->key, request->key_length,
                        request->cost};
  tidegate_call call = {.size = sizeof call, .items = &item, .count = 1};
  tg_plan plan;
  tidegate_status status = tg_plan_make(&call, &plan, NULL);
  plan.clock = *clock;
  *result = (tidegate_result){0};
  return status == TIDEGATE_OK ? tg_plan_perform(&plan, result, NULL) : status;
}

void tg_local_choose_path(tidegate_limiter *limiter) {
  limiter->direct = (tg_direct){.table = limiter->store->table,
                                .seed = limiter->seeds->present,
                                .limit = limiter->limits[0],
                                .class_tag = limiter->seeds->class_tag,
                                .clock = tg_store_clock(limiter->store),
                                .acquire_generally = acquire_generally};
  if (limiter->store->table)
    limiter->direct.acquire = tg_several_acquire_one;
  if (limiter->store->table && limiter->rule.count == 1)
    tg_direct_choose(&limiter->direct);
}

static tidegate_status acquire_each(tidegate_limiter *limiter, const tidegate_request *requests,
                                    size_t count, tidegate_result *results) {
  tidegate_status status = TIDEGATE_OK;
  for (size_t i = 0; i < count && status == TIDEGATE_OK; i++)
    status = tg_several_acquire_one(&limiter->direct, requests[i].key, requests[i].key_length,
                                    requests[i].cost, &results[i]);
  return status;
}

static void count(tidegate_store *store, tidegate_stats *stats) {
  tg_clock clock = tg_store_clock(store);
  tg_table_count(store->table, tg_table_time(store->table, &clock, 0), stats);
}

static void close_local(tidegate_store *store) {
  tg_local *local = store->backend;
  tg_local_drop_late_releases(store);
  if (local->is_present)
    tg_presence_close(&local->table.presence);
  tg_region_close(&local->table.region);
  free(local);
}

static const tg_store_kind kind = {.decide = decide,
                                   .acquire_batch = acquire_each,
                                   .tend = tg_local_make_late_releases,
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
      tg_presence_open(&local->table.presence, &local->table.region.file, error);
  local->is_present = status == TIDEGATE_OK;
  return status;
}

size_t tg_local_cap(const tidegate_store *store, size_t room) {
  if (store->options.max_memory)
    return store->options.max_memory;
  uint64_t memory = tg_os_memory(8 * DEFAULT_CAP);
#ifndef TIDEGATE_PORTABLE
  memory = tg_cgroup_memory(memory);
#endif
  return (size_t)tg_max(tg_min((int64_t)(memory / 8), (int64_t)(room / 4)), TG_MIN_MEMORY);
}

tidegate_status tg_local_clear(tidegate_store *store, tidegate_error *error) {
  tg_lock_outcome outcome = tg_table_clear(store->table);
  return outcome == TG_LOCKED ? TIDEGATE_OK : tg_local_stalled(store, outcome, error);
}
