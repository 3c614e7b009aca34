/* tidegate_perform and its shorthands. */
#include "limiter/limiter.h"

#include <string.h>

#include "base/error.h"
#include "base/exact.h"
#include "limiter/wait_queue.h"
#include "local/blocks.h"
#include "local/local.h"
#include "redis/backend.h"

/* `clock` is NULL, or has any reading that was taken already. */
__attribute__((noinline)) static tidegate_status perform_generally(const tidegate_call *call,
                                                                   const tg_clock *clock,
                                                                   tidegate_result *result,
                                                                   tidegate_error *error) {
  if (!result)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the result is missing");
  *result = (tidegate_result){0};
  const tidegate_limiter *first =
      call && call->size && call->count && call->items ? call->items->limiter : NULL;
  if (first && first->store->kind->remote)
    return tg_redis_perform(first->store, call, NULL, result, error);
  tg_plan plan;
  tidegate_status status = tg_plan_make(call, &plan, error);
  if (clock)
    plan.clock = *clock;
  return status == TIDEGATE_OK ? tg_plan_perform(&plan, result, error) : status;
}

/* Whether the call asks for nothing that tidegate_acquire or tidegate_peek does not give, under one
 * plain limit. A one-shot store has errors to explain. */
TG_INLINE bool is_plain(const tidegate_call *call) {
  const tidegate_item *item = call->items;
  const tidegate_limiter *limiter = item->limiter;
  return call->count == 1 && limiter->fast_path.acquire_batch && item->key && item->cost > 0 &&
         item->key_length <= TIDEGATE_MAX_KEY && !(call->no_strike && limiter->name_bit) &&
         !tg_blocks_may_have_name(limiter->store->table, limiter->name_bit) &&
         !(call->labels && *call->labels) && !limiter->store->options.one_shot &&
         (call->patience == TIDEGATE_ANY_QUEUE ||
          (call->timeout >= 0 && limiter->fast_path.limit.algorithm != TIDEGATE_LEAKY_BUCKET));
}

TG_INLINE tidegate_status perform_plainly(const tidegate_call *call, tidegate_result *result,
                                          tidegate_error *error) {
  const tidegate_item *item = call->items;
  const tg_fast_path *fast_path = &item->limiter->fast_path;
  if (call->operation == TIDEGATE_PEEK) {
    tg_clock clock = tg_store_clock(item->limiter->store);
    if (TG_RARELY(
            !fast_path->peek(fast_path, item->key, item->key_length, item->cost, &clock, result)))
      return perform_generally(call, &clock, result, error);
  } else {
    tidegate_status status =
        fast_path->acquire(fast_path, item->key, item->key_length, item->cost, result);
    if (TG_RARELY(status != TIDEGATE_OK))
      return tg_fail_plainly(error, status);
  }
  if (call->permit && call->operation == TIDEGATE_ACQUIRE)
    *call->permit = (tidegate_permit){0};
  if (call->figures)
    *call->figures = (tidegate_figures){.denied = !result->allowed,
                                        .remaining = result->remaining,
                                        .retry_after = result->retry_after,
                                        .reset_after = result->reset_after,
                                        .used = result->used,
                                        .next_after = result->next_after};
  return TIDEGATE_OK;
}

/* The usual release: of one item's permit, on a local store, by a caller who wants no figures. */
static bool release_quickly(const tidegate_call *call, tidegate_result *result) {
  const tidegate_item *item = call->items;
  if (call->count != 1 || !item || !item->limiter || !item->limiter->store->table || !item->key ||
      item->key_length > TIDEGATE_MAX_KEY || !call->permit || call->figures ||
      call->keys_are_digests || !result)
    return false;
  bool was_waited_for = ((const tg_permit *)call->permit)->was_waited_for;
  int64_t remaining;
  if (!tg_fast_release(item, call->permit, &remaining))
    return false;
  *result = (tidegate_result){.allowed = true, .remaining = remaining};
  item->limiter->store->released(item, 1, was_waited_for, remaining);
  return true;
}

TG_INLINE tidegate_status perform(const tidegate_call *call, tidegate_result *result,
                                  tidegate_error *error) {
  if (call && call->size == sizeof *call && call->operation == TIDEGATE_RELEASE &&
      release_quickly(call, result))
    return TIDEGATE_OK;
  if (!call || call->size != sizeof *call ||
      (call->operation != TIDEGATE_ACQUIRE && call->operation != TIDEGATE_PEEK) || call->turn ||
      call->keys_are_digests ||
      (call->patience != TIDEGATE_ANY_QUEUE && call->patience != TIDEGATE_QUEUE_WITHIN) ||
      !call->count || !call->items || !call->items->limiter ||
      !call->items->limiter->store->table || !result)
    return perform_generally(call, NULL, result, error);
  if (is_plain(call))
    return perform_plainly(call, result, error);
  if (call->operation == TIDEGATE_PEEK)
    return perform_generally(call, NULL, result, error);
  tg_clock clock = tg_store_clock(call->items->limiter->store);
  return tg_fast_acquire_all(call, &clock, result) ? TIDEGATE_OK
                                                   : perform_generally(call, &clock, result, error);
}

tidegate_status tidegate_perform(const tidegate_call *call, tidegate_result *result,
                                 tidegate_error *error) {
  return perform(call, result, error);
}

TG_INLINE tidegate_status perform_one(tidegate_call call, tidegate_item item,
                                      tidegate_result *result) {
  call.size = sizeof call;
  call.items = &item;
  call.count = 1;
  return perform(&call, result, NULL);
}

TG_INLINE tidegate_status check_request(const void *key, size_t key_length, int64_t cost) {
  return !key && key_length              ? TIDEGATE_ERR_ARGUMENT
         : key_length > TIDEGATE_MAX_KEY ? TIDEGATE_ERR_KEY
         : cost < 0                      ? TIDEGATE_ERR_COST
                                         : TIDEGATE_OK;
}

/* Out of line, so that the fast path needs no stack frame to reach. */
__attribute__((noinline)) static tidegate_status acquire_generally(tidegate_limiter *limiter,
                                                                   const void *key,
                                                                   size_t key_length, int64_t cost,
                                                                   tidegate_result *result) {
  return perform_one((tidegate_call){.operation = TIDEGATE_ACQUIRE},
                     (tidegate_item){limiter, key, key_length, cost}, result);
}

tidegate_status tidegate_acquire(tidegate_limiter *limiter, const void *key, size_t key_length,
                                 int64_t cost, tidegate_result *result) {
  if (TG_RARELY(!limiter) || TG_RARELY(!limiter->fast_path.acquire) || TG_RARELY(!result) ||
      TG_RARELY(!key) || TG_RARELY(key_length > TIDEGATE_MAX_KEY))
    return acquire_generally(limiter, key, key_length, cost, result);
  return limiter->fast_path.acquire(&limiter->fast_path, key, key_length, cost, result);
}

tidegate_status tidegate_acquire_batch(tidegate_limiter *limiter, const tidegate_request *requests,
                                       size_t count, tidegate_result *results) {
  if (!limiter || (count && (!requests || !results)))
    return TIDEGATE_ERR_ARGUMENT;
  if (count == 0)
    return TIDEGATE_OK;
  memset(results, 0, count * sizeof *results);
  for (size_t i = 0; i < count; i++) {
    tidegate_status status =
        check_request(requests[i].key, requests[i].key_length, requests[i].cost);
    if (status == TIDEGATE_OK && TG_RARELY(tg_limiter_has(limiter, TG_CAP)) && requests[i].cost)
      status = TIDEGATE_ERR_PERMIT;
    if (status != TIDEGATE_OK)
      return status;
  }
  if (limiter->fast_path.acquire_batch && !limiter->name_bit)
    return limiter->fast_path.acquire_batch(&limiter->fast_path, requests, count, results);
  return limiter->store->kind->acquire_batch(limiter, requests, count, results);
}

tidegate_status tidegate_acquire_all(const tidegate_item *items, size_t count,
                                     tidegate_result *result) {
  tidegate_call call = {
      .size = sizeof call, .operation = TIDEGATE_ACQUIRE, .items = items, .count = count};
  return perform(&call, result, NULL);
}

/* A waiter leaves a free permit to other processes in turn, so a rule with a cap always needs one.
 * A supplied clock is to be read once for a call, which a failed try would break. */
bool tidegate_acquire_if_free(const tidegate_item *items, size_t count, tidegate_figures *figures,
                              tidegate_result *result) {
  if (!items || !count || atomic_load_explicit(&tg_queue_count, memory_order_relaxed))
    return false;
  for (const tidegate_item *item = items; item < items + count; item++)
    if (!item->limiter || !item->limiter->store->table || item->limiter->store->options.clock ||
        tg_limiter_has(item->limiter, TG_CAP))
      return false;
  const tidegate_call call = {.size = sizeof call,
                              .patience = TIDEGATE_QUEUE_WITHIN,
                              .items = items,
                              .count = count,
                              .figures = figures,
                              .no_strike = true};
  return perform(&call, result, NULL) == TIDEGATE_OK && result->allowed;
}

tidegate_status tidegate_peek(tidegate_limiter *limiter, const void *key, size_t key_length,
                              int64_t cost, tidegate_result *result) {
  return perform_one((tidegate_call){.operation = TIDEGATE_PEEK},
                     (tidegate_item){limiter, key, key_length, cost}, result);
}

tidegate_status tidegate_reset(tidegate_limiter *limiter, const void *key, size_t key_length) {
  tidegate_result result;
  return perform_one((tidegate_call){.operation = TIDEGATE_RESET},
                     (tidegate_item){limiter, key, key_length, 0}, &result);
}

tidegate_status tidegate_adjust(tidegate_limiter *limiter, const void *key, size_t key_length,
                                int64_t delta, int64_t charged_at, tidegate_result *result) {
  return perform_one((tidegate_call){.operation = TIDEGATE_ADJUST, .charged_at = charged_at},
                     (tidegate_item){limiter, key, key_length, delta}, result);
}

tidegate_status tidegate_pause(tidegate_limiter *limiter, const void *key, size_t key_length,
                               int64_t duration, tidegate_result *result) {
  return perform_one((tidegate_call){.operation = TIDEGATE_PAUSE, .duration = duration},
                     (tidegate_item){limiter, key, key_length, 0}, result);
}

tidegate_status tidegate_book(tidegate_limiter *limiter, const void *key, size_t key_length,
                              int64_t cost, int64_t timeout, tidegate_turn *turn,
                              tidegate_result *result) {
  tidegate_call call = {.operation = TIDEGATE_ACQUIRE,
                        .patience = TIDEGATE_TURN_WITHIN,
                        .timeout = timeout,
                        .turn = turn};
  return perform_one(call, (tidegate_item){limiter, key, key_length, cost}, result);
}

tidegate_status tidegate_hand_back(tidegate_limiter *limiter, const void *key, size_t key_length,
                                   tidegate_turn *turn, bool *returned) {
  tidegate_result result;
  tidegate_status status =
      perform_one((tidegate_call){.operation = TIDEGATE_HAND_BACK, .turn = turn},
                  (tidegate_item){limiter, key, key_length, 0}, &result);
  if (returned)
    *returned = result.allowed;
  return status;
}

tidegate_status tidegate_hold(tidegate_limiter *limiter, const void *key, size_t key_length,
                              int64_t cost, tidegate_permit *permit, tidegate_result *result) {
  return perform_one((tidegate_call){.operation = TIDEGATE_ACQUIRE, .permit = permit},
                     (tidegate_item){limiter, key, key_length, cost}, result);
}

tidegate_status tidegate_release(tidegate_limiter *limiter, const void *key, size_t key_length,
                                 tidegate_permit *permit) {
  tidegate_result result;
  return perform_one((tidegate_call){.operation = TIDEGATE_RELEASE, .permit = permit},
                     (tidegate_item){limiter, key, key_length, 0}, &result);
}

/* An exchange that is closed unsent leaves the release to the store's later calls. */
void tg_release_without_waiting(const tidegate_call *call) {
  if (tidegate_store_is_remote(call->items->limiter->store))
    tidegate_exchange_close(tidegate_exchange_open(call, NULL));
  else
    perform(call, &(tidegate_result){0}, NULL);
}

tidegate_status tidegate_keep_renewed(const tidegate_item *items, size_t count,
                                      const tidegate_permit *permit) {
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_RENEW,
                        .items = items,
                        .count = count,
                        .permit = (tidegate_permit *)permit};
  tg_plan plan;
  tidegate_status status = tg_plan_make(&call, &plan, NULL);
  return status == TIDEGATE_OK && plan.store->kind->keep_renewed
             ? plan.store->kind->keep_renewed(&plan)
             : status;
}

tidegate_status tidegate_renew(tidegate_limiter *limiter, const void *key, size_t key_length,
                               tidegate_permit *permit) {
  tidegate_result result;
  return perform_one((tidegate_call){.operation = TIDEGATE_RENEW, .permit = permit},
                     (tidegate_item){limiter, key, key_length, 0}, &result);
}
