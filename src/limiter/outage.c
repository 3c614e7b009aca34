#include "limiter/outage.h"

#include "core/error.h"
#include "core/exact.h"
#include "os/os.h"

/* When a caller who is denied by on_failure=deny should try again. */
#define RETRY_AFTER TIDEGATE_SECOND

static tidegate_status decide_locally(tidegate_store *fallback, tg_plan *plan,
                                      tidegate_result *result, tidegate_error *error) {
  const tidegate_item *given = plan->items;
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
  for (size_t i = 0; i < plan->item_count; i++) {
    items[i] = given[i];
    items[i].limiter = given[i].limiter->fallback;
  }
  plan->items = items;
  tidegate_status status = fallback->kind->decide(fallback, plan, result, error);
  if (status == TIDEGATE_ERR_UNAVAILABLE)
    status = tg_outage_decide(plan, result, error);
  plan->items = given;
  return status;
}

static void deny(tg_decision *decision, tidegate_result *result) {
  bool admits = decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_PEEK;
  result->remaining = 0;
  result->reset_after = RETRY_AFTER;
  for (size_t i = 0; i < decision->count; i++) {
    tidegate_figures *figures = &decision->checks[i].figures;
    figures->remaining = 0;
    figures->reset_after = RETRY_AFTER;
    if (admits && decision->checks[i].cost) {
      figures->denied = true;
      figures->retry_after = tg_max(figures->retry_after, RETRY_AFTER);
      result->allowed = false;
      result->retry_after = tg_max(result->retry_after, RETRY_AFTER);
    }
  }
}

/* Answers as for a new key, and stores nothing. */
static tidegate_status decide_blindly(const tidegate_store *store, tg_decision *decision,
                                      tidegate_result *result, tidegate_error *error) {
  int64_t now =
      store->options.clock ? store->options.clock(store->options.context) : tg_os_unix_time();
  if (!tg_instant_valid(now))
    return tg_fail_plainly(error, TIDEGATE_ERR_INSTANT);
  for (size_t i = 0; i < decision->count; i++)
    decision->checks[i].before = (tg_state){0};
  tg_decide(decision, now, result);
  if (store->on_failure == TG_POLICY_DENY)
    deny(decision, result);
  return TIDEGATE_OK;
}

tidegate_status tg_outage_decide(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  tidegate_store *store = plan->items->limiter->store;
  tidegate_store *fallback = store->options.fallback;
  if (plan->decision.operation == TIDEGATE_RESET ||
      (store->on_failure == TG_POLICY_LOCAL && !fallback))
    return TIDEGATE_ERR_UNAVAILABLE;
  tidegate_status status = fallback ? decide_locally(fallback, plan, result, error)
                                    : decide_blindly(store, &plan->decision, result, error);
  if (status == TIDEGATE_OK) {
    result->degraded = true;
    atomic_fetch_add_explicit(&store->degraded, 1, memory_order_relaxed);
  }
  return status;
}
