#include "local/outage.h"

#include "base/error.h"
#include "local/backend.h"

/* When a caller who is denied by on_failure=deny should try again. */
#define RETRY_AFTER TIDEGATE_SECOND

int64_t tg_outage_steady(const tidegate_store *store) {
  return store->options.fallback ? tg_table_steady(store->options.fallback->table) : tg_os_steady();
}

int64_t tg_outage_now(const tidegate_store *store, tg_clock *clock) {
  if (clock->read)
    return tg_clock_read(clock);
  return clock->is_foreign ? tg_outage_steady(store) + clock->offset : tg_os_unix_time();
}

tg_on_failure tg_outage_on_failure(const tg_plan *plan) {
  tg_on_failure strictest = TG_ON_FAILURE_ALLOW;
  for (const tidegate_item *item = plan->call.items; item < plan->call.items + plan->call.count;
       item++)
    strictest = item->limiter->on_failure > strictest ? item->limiter->on_failure : strictest;
  return strictest;
}

static void deny(tg_decision *decision, tidegate_result *result) {
  bool admits = decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_PEEK;
  bool could_fit = result->retry_after != TIDEGATE_NEVER;
  result->remaining = 0;
  result->reset_after = result->next_after = RETRY_AFTER;
  for (size_t i = 0; i < decision->count; i++) {
    tidegate_figures *figures = &decision->checks[i].figures;
    figures->remaining = 0;
    figures->reset_after = figures->next_after = RETRY_AFTER;
    if (admits && decision->checks[i].cost) {
      figures->denied = true;
      figures->retry_after = tg_max(figures->retry_after, RETRY_AFTER);
      result->allowed = false;
      result->unavailable = could_fit;
      result->delay = 0;
      result->retry_after = tg_max(result->retry_after, RETRY_AFTER);
    }
  }
}

/* Answers as for a new key, and stores nothing. */
static tidegate_status decide_blindly(tg_plan *plan, tg_on_failure policy, tidegate_result *result,
                                      tidegate_error *error) {
  tg_decision *decision = &plan->decision;
  int64_t now = tg_outage_now(plan->store, &plan->clock);
  if (!tg_instant_valid(now))
    return tg_fail_plainly(error, TIDEGATE_ERR_INSTANT);
  for (size_t i = 0; i < decision->count; i++) {
    decision->checks[i].before = (tg_state){0};
    decision->checks[i].records = (tg_records){0};
  }
  tg_decide(decision, now, result);
  if (policy == TG_ON_FAILURE_DENY)
    deny(decision, result);
  return TIDEGATE_OK;
}

/* A table with a stopped holder can still be read, so its fallback starts from that. */
static tidegate_status decide_from_unlocked_read(tg_plan *plan, unsigned depth,
                                                 tidegate_result *result, tidegate_error *error) {
  tg_check known[TIDEGATE_MAX_CALL_LIMITS];
  tg_local_read_unlocked(plan, depth);
  memcpy(known, plan->decision.checks, plan->decision.count * sizeof *known);
  tg_job job = {.decision = &plan->decision,
                .clock = plan->clock,
                .source = TG_AT_LEAST_KNOWN,
                .known = known};
  return tg_local_run(plan, depth + 1, &job, result, error);
}

static tidegate_status decide_by_on_failure(tg_plan *plan, tidegate_result *result,
                                            tidegate_error *error) {
  tidegate_status status = TIDEGATE_ERR_UNAVAILABLE;
  const tidegate_store *store = plan->store;
  tg_on_failure policy = tg_outage_on_failure(plan);
  for (unsigned depth = 0; policy == TG_ON_FAILURE_LOCAL && store->options.fallback; depth++) {
    tg_job job = {.decision = &plan->decision, .clock = plan->clock};
    status = store->table ? decide_from_unlocked_read(plan, depth, result, error)
                          : tg_local_run(plan, depth + 1, &job, result, error);
    if (status != TIDEGATE_ERR_UNAVAILABLE)
      return status;
    store = store->options.fallback;
    policy = store->on_failure;
  }
  return policy == TG_ON_FAILURE_LOCAL ? status : decide_blindly(plan, policy, result, error);
}

tidegate_status tg_outage_decide(tg_plan *plan, bool is_refused, tidegate_result *result,
                                 tidegate_error *error) {
  tidegate_store *store = plan->store;
  if (plan->decision.operation == TIDEGATE_RESET || plan->call.keys_are_digests ||
      (tg_outage_on_failure(plan) == TG_ON_FAILURE_LOCAL && !store->options.fallback))
    return TIDEGATE_ERR_UNAVAILABLE;
  plan->decision.is_refused = is_refused;
  for (size_t i = 0; i < plan->decision.count; i++)
    plan->decision.checks[i].is_settled = plan->decision.checks[i].has_no_room = false;
  *result = (tidegate_result){.allowed = true};
  tidegate_status status =
      tg_plan_is_for_permit(plan) ? TIDEGATE_OK : decide_by_on_failure(plan, result, error);
  if (status == TIDEGATE_OK) {
    if (is_refused && result->allowed)
      deny(&plan->decision, result);
    result->degraded = true;
    atomic_fetch_add_explicit(&store->degraded, 1, memory_order_relaxed);
  }
  return status;
}

void tg_outage_prepare(tg_plan *plan, const tidegate_result *result, uint64_t only_raised) {
  if (!plan->store->options.fallback || tg_outage_on_failure(plan) != TG_ON_FAILURE_LOCAL ||
      tg_plan_is_for_permit(plan) || plan->call.keys_are_digests)
    return;
  const tg_decision *made = &plan->decision;
  tg_decision copy;
  memcpy(&copy, made, offsetof(tg_decision, checks) + made->count * sizeof *made->checks);
  copy.operation =
      made->operation == TIDEGATE_ACQUIRE && result->allowed ? TIDEGATE_RENEW : TIDEGATE_PEEK;
  tg_job job = {.decision = &copy,
                .clock = plan->clock,
                .source = TG_AS_KNOWN,
                .known = made->checks,
                .only_raised = only_raised};
  tg_local_run(plan, 1, &job, NULL, NULL);
}
