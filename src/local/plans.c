/* Carries out a plan on a store's table. */
#include <stdlib.h>

#include "base/error.h"
#include "local/backend.h"

typedef struct tg_late_release {
  struct tg_late_release *next;
  tg_limit limit;
  tg_target target;
  int64_t epoch;
  unsigned process;
} tg_late_release;

static const tidegate_limiter *limiter_at(const tidegate_limiter *limiter, uint64_t depth) {
  while (limiter && depth--)
    limiter = limiter->fallback;
  return limiter;
}

static tidegate_store *store_at(const tg_plan *plan, unsigned depth) {
  return limiter_at(plan->call.items->limiter, depth)->store;
}

static void find_targets(const tg_plan *plan, unsigned depth, tg_target *targets) {
  const tg_check *checks = plan->decision.checks;
  uint64_t hash = 0;
  for (size_t i = 0; i < plan->decision.count; i++) {
    const tidegate_item *item = &plan->call.items[checks[i].item];
    const tidegate_limiter *limiter = limiter_at(item->limiter, depth);
    if (i == 0 || checks[i].item != checks[i - 1].item)
      hash = plan->call.keys_are_digests
                 ? tg_load_word(item->key)
                 : tg_table_hash(limiter->store->table, item->key, item->key_length);
    const tg_seeds *seeds = &limiter->seeds[checks[i].index];
    targets[i] = (tg_target){hash ^ seeds->present, seeds->version1 ? hash ^ seeds->version1 : 0,
                             seeds->former ? hash ^ seeds->former : 0, seeds->class_tag};
  }
}

static uint64_t mark_of(const tg_plan *plan, const tg_target *targets) {
  uint64_t mark = 0;
  for (size_t i = 0; i < plan->decision.count; i++)
    if (plan->decision.checks[i].limit->family == TG_CAP &&
        plan->permit.caps >> plan->decision.checks[i].position & 1)
      mark += targets[i].id;
  return mark;
}

tidegate_status tg_local_stalled(const tidegate_store *store, tg_lock_outcome stall,
                                 tidegate_error *error) {
  tidegate_error fault;
  tg_error_set(&fault, TIDEGATE_ERR_UNAVAILABLE,
               "a process has stopped while holding a lock in %.160s", store->url);
  if (stall == TG_STALLED)
    tg_store_notify(store, TIDEGATE_NOTICE_OUTAGE, fault.message);
  return tg_fail(error, TIDEGATE_ERR_UNAVAILABLE, "%s", fault.message);
}

static void tell_of_eviction(const tidegate_store *store) {
  tg_local *local = store->backend;
  if (atomic_exchange(&local->told_of_eviction, true))
    return;
  tidegate_error warning;
  tg_error_set(&warning, TIDEGATE_OK,
               "%.100s is full at %zu KiB and has begun to forget the keys that have used least: "
               "raise max_memory, or free space on its file system",
               store->url, tg_table_size(local->table.header) >> 10);
  tg_store_notify(store, TIDEGATE_NOTICE_WARNING, warning.message);
}

/* ---- Releases that must wait ---- */

static void postpone(tg_local *local, tg_late_release *late) {
  late->next = local->late_releases;
  while (!atomic_compare_exchange_weak(&local->late_releases, &late->next, late))
    continue;
}

static bool try_release(tg_table *table, const tg_late_release *late, tg_clock clock) {
  tg_decision decision = {.operation = TIDEGATE_RELEASE, .epoch = late->epoch, .count = 1};
  decision.checks[0] = (tg_check){.limit = &late->limit, .cost = 1};
  tg_job job = {.decision = &decision, .targets = &late->target, .clock = clock};
  return tg_table_decide(table, &job, &(tidegate_result){0}) == TIDEGATE_OK;
}

/* With no clock, they are dropped. */
__attribute__((noinline)) static void make_late_releases(tg_local *local, const tg_clock *clock) {
  for (tg_late_release *late = atomic_exchange(&local->late_releases, NULL), *next; late;
       late = next) {
    next = late->next;
    if (!clock || late->process != tg_fork_generation() || try_release(&local->table, late, *clock))
      free(late);
    else
      postpone(local, late);
  }
}

void tg_local_make_late_releases(tidegate_store *store) {
  tg_clock clock = tg_store_clock(store);
  make_late_releases(store->backend, &clock);
}

void tg_local_drop_late_releases(tidegate_store *store) {
  make_late_releases(store->backend, NULL);
}

/* ---- Plans ---- */

static tidegate_status run(const tidegate_store *store, tg_job *job, tidegate_result *result,
                           tidegate_error *error) {
  tg_local *local = store->backend;
  if (TG_RARELY(tg_local_has_late_releases(store)))
    make_late_releases(local, &job->clock);
  tidegate_status status = tg_table_decide(&local->table, job, result);
  if (TG_RARELY(job->has_evicted))
    tell_of_eviction(store);
  if (status == TIDEGATE_ERR_UNAVAILABLE)
    return tg_local_stalled(store, job->stall, error);
  return status == TIDEGATE_OK ? status : tg_fail_plainly(error, status);
}

tidegate_status tg_local_run(tg_plan *plan, unsigned depth, tg_job *job, tidegate_result *result,
                             tidegate_error *error) {
  tg_target targets[TIDEGATE_MAX_CALL_LIMITS];
  find_targets(plan, depth, targets);
  job->targets = targets;
  tidegate_status status = run(store_at(plan, depth), job, result, error);
  job->targets = NULL;
  if (status == TIDEGATE_OK && plan->permit.caps) {
    plan->permit.table = depth + 1;
    plan->permit.epoch = job->decision->epoch;
    plan->permit.mark = mark_of(plan, targets);
  }
  return status;
}

void tg_local_read_unlocked(tg_plan *plan, unsigned depth) {
  tg_target targets[TIDEGATE_MAX_CALL_LIMITS];
  find_targets(plan, depth, targets);
  tg_job job = {.decision = &plan->decision, .targets = targets, .clock = plan->clock};
  tg_table_read_unlocked(store_at(plan, depth)->table, &job);
  plan->clock = job.clock;
}

tidegate_status tg_local_renew(tg_plan *plan, tidegate_error *error) {
  if (plan->permit.table)
    return TIDEGATE_OK;
  for (size_t i = 0; i < plan->decision.count; i++) {
    tg_check *check = &plan->decision.checks[i];
    check->after = (tg_state){0};
    check->figures = (tidegate_figures){0};
    plan->permit.caps |= UINT64_C(1) << check->position;
  }
  tg_job job = {.decision = &plan->decision,
                .clock = plan->clock,
                .source = TG_AS_KNOWN,
                .known = plan->decision.checks};
  tidegate_status status = tg_local_run(plan, 0, &job, NULL, error);
  if (status == TIDEGATE_OK) {
    plan->permit.process = tg_permit_process();
    *(tg_permit *)plan->call.permit = plan->permit;
  }
  return status;
}

tidegate_status tg_local_release(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  if (!plan->permit.table)
    return TIDEGATE_OK;
  const tidegate_limiter *limiter = limiter_at(plan->call.items->limiter, plan->permit.table - 1);
  tg_target targets[TIDEGATE_MAX_CALL_LIMITS];
  bool is_local = limiter && limiter->store->table;
  if (is_local)
    find_targets(plan, (unsigned)plan->permit.table - 1, targets);
  if (!is_local || mark_of(plan, targets) != plan->permit.mark)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the permit was taken for another rule or key");
  tg_job job = {.decision = &plan->decision, .targets = targets, .clock = plan->clock};
  tidegate_status status = run(limiter->store, &job, result, error);
  if (status != TIDEGATE_ERR_UNAVAILABLE)
    return status;
  for (size_t i = 0; i < plan->decision.count; i++) {
    tg_late_release *late = malloc(sizeof *late);
    if (!late)
      break;
    *late = (tg_late_release){NULL, *plan->decision.checks[i].limit, targets[i], plan->permit.epoch,
                              tg_fork_generation()};
    postpone(limiter->store->backend, late);
  }
  *result = (tidegate_result){.allowed = true, .degraded = true};
  return TIDEGATE_OK;
}
