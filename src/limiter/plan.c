/* From a public call to a decision that a store can make, and back. */
#include <string.h>

#include "core/error.h"
#include "core/exact.h"
#include "limiter/outage.h"

/* What a tidegate_turn holds. */
typedef struct turn {
  int64_t count; /* 0 if there is nothing to hand back */
  int64_t comes_at;
  int64_t degraded;
  struct {
    tg_state found, left;
  } states[TIDEGATE_MAX_CALL_LIMITS];
} __attribute__((may_alias)) turn;

_Static_assert(sizeof(turn) == sizeof(tidegate_turn), "tidegate_turn has the wrong size");

static tidegate_status refuse(tidegate_error *error, const char *fault) {
  return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "%s", fault);
}

static tidegate_status add_item(const tidegate_call *call, const tidegate_item *item,
                                tg_decision *decision, tidegate_error *error) {
  const tidegate_limiter *limiter = item->limiter;
  if (!limiter || (!item->key && item->key_length))
    return refuse(error, limiter ? "the key is missing" : "the limiter is missing");
  if (limiter->store != call->items->limiter->store)
    return refuse(error, "the items of one call must be on one store");
  if (item->key_length > TIDEGATE_MAX_KEY)
    return tg_fail_plainly(error, TIDEGATE_ERR_KEY);
  if (item->cost < 0 && call->operation != TIDEGATE_ADJUST)
    return tg_fail_plainly(error, TIDEGATE_ERR_COST);
  if (decision->count + limiter->rule.count > TIDEGATE_MAX_CALL_LIMITS)
    return refuse(error, "one call may check at most 64 limits");
  bool has_bucket = false;
  for (size_t i = 0; i < limiter->rule.count; i++) {
    tg_check *check = &decision->checks[decision->count++];
    check->limit = &limiter->limits[i];
    check->cost = tg_max(item->cost, -INT64_MAX);
    has_bucket |= !tg_is_window(check->limit->algorithm);
  }
  if (call->operation == TIDEGATE_PAUSE && !has_bucket)
    return tg_fail_plainly(error, TIDEGATE_ERR_NO_BUCKET);
  return TIDEGATE_OK;
}

static bool same_key(const tidegate_item *a, const tidegate_item *b) {
  return a->key_length == b->key_length &&
         (a->key_length == 0 || memcmp(a->key, b->key, a->key_length) == 0);
}

static bool same_state(const tidegate_limiter *a, size_t i, const tidegate_limiter *b, size_t j) {
  return a->seeds[i] == b->seeds[j] && strcmp(a->name, b->name) == 0;
}

static void add_shared_costs(tg_plan *plan) {
  const tidegate_item *end = plan->items + plan->item_count;
  tg_check *checks = plan->decision.checks;
  for (const tidegate_item *item = plan->items; item < end; item++) {
    for (const tidegate_item *other = plan->items; other < end; other++) {
      if (other == item || !same_key(item, other))
        continue;
      for (size_t i = 0; i < item->limiter->rule.count; i++)
        for (size_t j = 0; j < other->limiter->rule.count; j++)
          if (same_state(item->limiter, i, other->limiter, j))
            checks[i].cost = tg_add_saturating(checks[i].cost, other->cost);
    }
    checks += item->limiter->rule.count;
  }
}

static tidegate_status set_patience(const tidegate_call *call, tg_decision *decision,
                                    tidegate_error *error) {
  if (call->patience == TIDEGATE_ANY_QUEUE)
    return TIDEGATE_OK;
  if (call->patience != TIDEGATE_QUEUE_WITHIN && call->patience != TIDEGATE_TURN_WITHIN)
    return refuse(error, "the patience is unknown");
  if (call->timeout < 0)
    return tg_fail_plainly(error, TIDEGATE_ERR_TIMEOUT);
  decision->may_book = call->patience == TIDEGATE_TURN_WITHIN;
  if (decision->may_book && call->count > 1)
    return refuse(error, "a turn is booked for one item at a time");
  decision->timeout = call->timeout;
  return TIDEGATE_OK;
}

static tidegate_status set_turn(const turn *given, tg_decision *decision, tidegate_error *error) {
  if (!given || (given->count && given->count != (int64_t)decision->count))
    return refuse(error, "the turn is missing, or was booked under another rule");
  /* A spent turn came at time 0, so it always lapses. */
  decision->argument = given->count ? given->comes_at : 0;
  for (size_t i = 0; i < decision->count; i++) {
    decision->checks[i].booked = given->count ? given->states[i].left : (tg_state){0};
    decision->checks[i].restore = given->count ? given->states[i].found : (tg_state){0};
  }
  return TIDEGATE_OK;
}

static tidegate_status set_arguments(const tidegate_call *call, tg_decision *decision,
                                     tidegate_error *error) {
  switch (call->operation) {
  case TIDEGATE_ACQUIRE:
  case TIDEGATE_PEEK:
    return set_patience(call, decision, error);
  case TIDEGATE_RESET:
    return TIDEGATE_OK;
  case TIDEGATE_ADJUST:
    if (call->charged_at < TIDEGATE_JUST_NOW || call->charged_at > TG_LAST_INSTANT + TG_HORIZON)
      return tg_fail(error, TIDEGATE_ERR_INSTANT, "charged_at is not between 1970 and 2200");
    decision->argument = call->charged_at;
    return TIDEGATE_OK;
  case TIDEGATE_PAUSE:
    if (call->duration < 0 || call->duration > TG_HORIZON)
      return tg_fail_plainly(error, TIDEGATE_ERR_DURATION);
    decision->argument = call->duration;
    return TIDEGATE_OK;
  case TIDEGATE_HAND_BACK:
    return set_turn((const turn *)call->turn, decision, error);
  }
  return refuse(error, "the operation is unknown");
}

tidegate_status tg_plan_make(const tidegate_call *call, tg_plan *plan, tidegate_error *error) {
  if (!call || call->size != sizeof *call)
    return refuse(error, "the call is missing, or its size is not set");
  if (!call->items || call->count == 0)
    return refuse(error, "the call has no items");
  plan->items = call->items;
  plan->item_count = call->count;
  tg_decision *decision = &plan->decision;
  decision->operation = call->operation;
  decision->may_book = false;
  decision->timeout = TIDEGATE_FOREVER;
  decision->argument = 0;
  decision->count = 0;
  for (size_t i = 0; i < call->count; i++) {
    tidegate_status status = add_item(call, &call->items[i], decision, error);
    if (status != TIDEGATE_OK)
      return status;
  }
  add_shared_costs(plan);
  return set_arguments(call, decision, error);
}

bool tg_call_is_for_fallback(const tidegate_call *call) {
  const turn *given = (const turn *)call->turn;
  return call->operation == TIDEGATE_HAND_BACK && given->count && given->degraded;
}

static void write_turn(const tg_decision *decision, const tidegate_result *result, turn *booked) {
  bool taken = decision->operation == TIDEGATE_ACQUIRE && result->allowed;
  booked->count = taken ? (int64_t)decision->count : 0;
  booked->comes_at = result->now + result->delay;
  booked->degraded = result->degraded;
  for (size_t i = 0; taken && i < decision->count; i++) {
    booked->states[i].found = decision->checks[i].before;
    booked->states[i].left = decision->checks[i].after;
  }
}

tidegate_status tg_plan_finish(const tidegate_call *call, tg_plan *plan, tidegate_status status,
                               tidegate_result *result, tidegate_error *error) {
  if (status == TIDEGATE_ERR_UNAVAILABLE)
    status = tg_outage_decide(plan, result, error);
  if (status != TIDEGATE_OK) {
    *result = (tidegate_result){0};
    return status;
  }
  if (call->turn)
    write_turn(&plan->decision, result, (turn *)call->turn);
  for (size_t i = 0; call->figures && i < plan->decision.count; i++)
    call->figures[i] = plan->decision.checks[i].figures;
  return TIDEGATE_OK;
}
