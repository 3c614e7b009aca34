#include "store/plan.h"

#include "base/error.h"
#include "base/sized.h"
#include "store/registry.h"

_Static_assert(sizeof(tg_turn) == sizeof(tidegate_turn) &&
                   sizeof(tg_permit) == sizeof(tidegate_permit),
               "a public struct has the wrong size");

static tidegate_status refuse(tidegate_error *error, const char *fault) {
  return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "%s", fault);
}

tidegate_status tg_item_check_key(const tidegate_item *item, bool is_digest,
                                  tidegate_error *error) {
  if (!item->key && item->key_length)
    return refuse(error, "the key is missing");
  if (is_digest && item->key_length != TIDEGATE_DIGEST_SIZE)
    return refuse(error, "a digest has 16 bytes");
  return item->key_length > TIDEGATE_MAX_KEY ? tg_fail_plainly(error, TIDEGATE_ERR_KEY)
                                             : TIDEGATE_OK;
}

static tidegate_status check_item(const tg_plan *plan, const tidegate_item *item,
                                  tidegate_error *error) {
  const tidegate_call *call = &plan->call;
  const tidegate_limiter *limiter = item->limiter;
  if (!limiter)
    return refuse(error, "the limiter is missing");
  if (limiter->store != call->items->limiter->store)
    return refuse(error, "the items of one call must be on one store");
  tidegate_status status = tg_item_check_key(item, call->keys_are_digests, error);
  if (status != TIDEGATE_OK)
    return status;
  if (item->cost < 0 && call->operation != TIDEGATE_ADJUST)
    return tg_fail_plainly(error, TIDEGATE_ERR_COST);
  if (item->cost < 0 && call->charged_at == TIDEGATE_JUST_NOW &&
      tg_limiter_has(limiter, TG_ROLLING))
    return tg_fail_plainly(error, TIDEGATE_ERR_REFUND);
  if (plan->limit_count + limiter->rule.count > TIDEGATE_MAX_CALL_LIMITS)
    return refuse(error, "one call may check at most 64 limits");
  if (call->operation == TIDEGATE_PAUSE &&
      !(limiter->families & (1U << TG_BUCKET | 1U << TG_ROLLING | 1U << TG_BAN)))
    return tg_fail_plainly(error, TIDEGATE_ERR_NO_BUCKET);
  return TIDEGATE_OK;
}

static size_t cap_position(const tg_plan *plan, size_t item) {
  size_t position = 0;
  for (size_t i = 0; i <= item && i < plan->given_count; i++) {
    const tidegate_limiter *limiter = plan->given_items[i].limiter;
    for (size_t j = 0; j < limiter->rule.count; j++, position++)
      if (i == item && limiter->limits[j].family == TG_CAP)
        return position;
  }
  return 0;
}

static void add_checks(tg_plan *plan, size_t item) {
  const tidegate_limiter *limiter = plan->call.items[item].limiter;
  const tg_permit *permit = &plan->permit;
  for (size_t i = 0; i < limiter->rule.count; i++) {
    bool is_cap = limiter->limits[i].family == TG_CAP;
    size_t position = is_cap ? cap_position(plan, item) : 0;
    plan->limit_count++;
    int64_t cost =
        is_cap && plan->call.no_permit ? 0 : tg_max(plan->call.items[item].cost, -INT64_MAX);
    if (tg_plan_is_for_permit(plan)) {
      cost = 1;
      if (!is_cap || !permit->id || (permit->caps && !(permit->caps >> position & 1)))
        continue;
    } else if (is_cap && cost && plan->call.operation == TIDEGATE_ACQUIRE) {
      plan->permit.caps |= UINT64_C(1) << position;
    }
    tg_check *check = &plan->decision.checks[plan->decision.count++];
    check->limit = &limiter->limits[i];
    check->cost = cost;
    check->item = (uint8_t)item;
    check->index = (uint8_t)i;
    check->position = (uint8_t)position;
    check->has_no_room = check->is_settled = false;
  }
}

/* A key that is made as new has no failures either. */
static void add_failure_counters(tg_plan *plan) {
  tidegate_call *call = &plan->call;
  call->items = memmove(plan->items, call->items, call->count * sizeof *call->items);
  for (size_t i = 0, count = call->count; i < count; i++) {
    tidegate_limiter *counter = call->items[i].limiter->failure_counter;
    if (!counter || plan->limit_count + counter->rule.count > TIDEGATE_MAX_CALL_LIMITS)
      continue;
    plan->items[call->count] = call->items[i];
    plan->items[call->count].limiter = counter;
    add_checks(plan, call->count++);
  }
}

static bool same_key(const tidegate_item *a, const tidegate_item *b) {
  return a->key_length == b->key_length &&
         (a->key_length == 0 || memcmp(a->key, b->key, a->key_length) == 0);
}

bool tg_items_have_one_key(const tidegate_item *items, size_t count) {
  for (size_t i = 1; i < count; i++)
    if (!same_key(items, &items[i]))
      return false;
  return true;
}

static bool same_state(const tidegate_item *items, const tg_check *a, const tg_check *b) {
  const tidegate_limiter *one = items[a->item].limiter, *other = items[b->item].limiter;
  return one->seeds[a->index].present == other->seeds[b->index].present &&
         strcmp(one->name, other->name) == 0 && same_key(&items[a->item], &items[b->item]);
}

static void add_shared_costs(tg_plan *plan) {
  const tidegate_item *items = plan->call.items;
  tg_check *checks = plan->decision.checks, *end = checks + plan->decision.count;
  for (tg_check *check = checks; check < end; check++)
    for (const tg_check *other = checks; check->limit->family != TG_CAP && other < end; other++)
      if (other->item != check->item && same_state(items, check, other))
        check->cost = tg_add_saturating(check->cost, items[other->item].cost);
}

static tidegate_status set_patience(const tidegate_call *call, tg_decision *decision,
                                    tidegate_error *error) {
  decision->may_book = call->patience == TIDEGATE_TURN_WITHIN;
  decision->may_strike =
      call->operation == TIDEGATE_ACQUIRE && !decision->may_book && !call->no_strike;
  decision->no_strike_items = call->no_strike_items;
  if (call->patience == TIDEGATE_ANY_QUEUE)
    return TIDEGATE_OK;
  if (call->patience != TIDEGATE_QUEUE_WITHIN && call->patience != TIDEGATE_TURN_WITHIN)
    return refuse(error, "the patience is unknown");
  if (call->timeout < 0)
    return tg_fail_plainly(error, TIDEGATE_ERR_TIMEOUT);
  if (decision->may_book && !tg_items_have_one_key(call->items, call->count))
    return refuse(error, "items book a turn together only if they have the same key");
  decision->timeout = call->timeout;
  return TIDEGATE_OK;
}

/* Under a name, the rule may have changed by an override, and then the turn lapses. */
static tidegate_status set_turn(tg_plan *plan, tidegate_error *error) {
  static const tg_booking none[TIDEGATE_MAX_CALL_LIMITS];
  const tg_turn *given = (const tg_turn *)plan->call.turn;
  tg_decision *decision = &plan->decision;
  bool fits = given && given->count == (int64_t)decision->count;
  if (!given || (given->count && !fits && !plan->checks_overrides))
    return refuse(error, "the turn is missing, or was booked under another rule");
  /* A spent turn came at time 0, so it always lapses. */
  decision->argument = fits ? given->comes_at : 0;
  decision->bookings = fits ? given->bookings : none;
  return TIDEGATE_OK;
}

static tidegate_status set_arguments(tg_plan *plan, tidegate_error *error) {
  const tidegate_call *call = &plan->call;
  tg_decision *decision = &plan->decision;
  switch (call->operation) {
  case TIDEGATE_ACQUIRE:
  case TIDEGATE_PEEK:
    if (plan->permit.caps && !call->permit)
      return tg_fail_plainly(error, TIDEGATE_ERR_PERMIT);
    return set_patience(call, decision, error);
  case TIDEGATE_RESET:
  case TIDEGATE_LOWER:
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
    return set_turn(plan, error);
  case TIDEGATE_RELEASE:
  case TIDEGATE_RENEW:
    decision->epoch = plan->permit.epoch;
    return call->permit ? TIDEGATE_OK : refuse(error, "the permit is missing");
  }
  return refuse(error, "the operation is unknown");
}

static tg_permit given_permit(const tg_plan *plan) {
  const tg_permit *given = (const tg_permit *)plan->call.permit;
  bool is_ours = tg_plan_is_for_permit(plan) && given &&
                 (!given->process || given->process == tg_permit_process());
  return is_ours ? *given : (tg_permit){0};
}

static tidegate_status make_checks(tg_plan *plan, tidegate_error *error) {
  const tidegate_call *call = &plan->call;
  tg_decision *decision = &plan->decision;
  plan->permit = given_permit(plan);
  plan->limit_count = 0;
  memset(decision, 0, offsetof(tg_decision, checks));
  decision->operation = call->operation;
  decision->timeout = TIDEGATE_FOREVER;
  for (size_t i = 0; i < call->count; i++) {
    const tidegate_item *item = &call->items[i];
    tidegate_status status = check_item(plan, item, error);
    if (status != TIDEGATE_OK)
      return status;
    add_checks(plan, i);
    uint64_t bit = item->limiter->name_bit && !tg_plan_is_for_permit(plan) ? UINT64_C(1) << i : 0;
    plan->checks_blocks |= call->operation <= TIDEGATE_PEEK && item->cost ? bit : 0;
    plan->checks_overrides |= item->limiter->base ? 0 : bit;
  }
  if (call->operation == TIDEGATE_RESET)
    add_failure_counters(plan);
  if (call->count > 1 && call->operation != TIDEGATE_LOWER)
    add_shared_costs(plan);
  return set_arguments(plan, error);
}

tidegate_status tg_plan_make(const tidegate_call *call, tg_plan *plan, tidegate_error *error) {
  if (!call || !tg_sized_read(&plan->call, sizeof plan->call, call))
    return refuse(error, "the call is missing, or its size is not set");
  call = &plan->call;
  if (!call->items || call->count == 0)
    return refuse(error, "the call has no items");
  if (call->keys_are_digests && call->operation != TIDEGATE_PEEK &&
      call->operation != TIDEGATE_RESET)
    return refuse(error, "only a peek or a reset takes digests");
  plan->given_items = call->items;
  plan->given_count = call->count;
  plan->checks_blocks = plan->blocked = plan->checks_overrides = plan->overridden = 0;
  plan->blocked_until = plan->blocked_at = 0;
  plan->is_noted_elsewhere = false;
  tidegate_status status = make_checks(plan, error);
  if (status == TIDEGATE_OK) {
    plan->store = call->items->limiter->store;
    plan->clock = tg_store_clock(plan->store);
  }
  return status;
}

void tg_plan_override(tg_plan *plan, size_t item, const char *rule) {
  if ((plan->overrides[item] = plan->store->open_override(plan->given_items[item].limiter, rule)))
    plan->overridden |= UINT64_C(1) << item;
}

/* A reset is for both rules, or the key would be spent again when the override ends. */
tidegate_status tg_plan_apply_overrides(tg_plan *plan, tidegate_error *error) {
  if (!plan->overridden)
    return TIDEGATE_OK;
  tidegate_call *call = &plan->call;
  call->count = plan->given_count;
  call->items = memcpy(plan->items, plan->given_items, call->count * sizeof *call->items);
  for (uint64_t left = plan->overridden; left; left &= left - 1) {
    int item = __builtin_ctzll(left);
    if (call->operation == TIDEGATE_RESET && call->count < TIDEGATE_MAX_CALL_LIMITS)
      plan->items[call->count++] = plan->items[item];
    plan->items[item].limiter = plan->overrides[item];
  }
  return make_checks(plan, error);
}

void tg_plan_block(tg_plan *plan, size_t item, int64_t until, int64_t now) {
  if (until <= now)
    return;
  plan->blocked |= UINT64_C(1) << item;
  plan->blocked_until = tg_max(plan->blocked_until, until);
  plan->blocked_at = now;
}

/* A step of the system clock moves the end of an endless block a little. */
void tg_result_block(tidegate_result *result, int64_t until) {
  int64_t wait = until - result->now > 2 * TG_HORIZON ? TIDEGATE_NEVER : until - result->now;
  result->allowed = false;
  result->blocked = true;
  result->retry_after = result->reset_after = result->next_after = wait;
}

void tg_plan_deny_blocked(tg_plan *plan, tidegate_result *result) {
  *result = (tidegate_result){.limit = plan->decision.checks->limit->count,
                              .now = plan->blocked_at,
                              .charged_at = plan->blocked_at};
  tg_result_block(result, plan->blocked_until);
  for (tg_check *check = plan->decision.checks;
       check < plan->decision.checks + plan->decision.count; check++) {
    int64_t wait = plan->blocked >> check->item & 1 ? result->retry_after : 0;
    check->figures = (tidegate_figures){wait, 0, wait, wait, 0, wait, {0}};
  }
}

/* A waiter's denials are no more than steps on its way, so it notes the last itself. */
static void leave_notes(const tg_plan *plan, const tidegate_result *result) {
  const tidegate_call *call = &plan->call;
  bool denies = call->operation == TIDEGATE_ACQUIRE && !result->allowed && !result->blocked &&
                !result->unavailable && !call->no_strike;
  const tg_check *check = plan->decision.checks;
  for (size_t i = 0; i < call->count; i++) {
    const tidegate_item *item = &call->items[i];
    int64_t wait = 0;
    for (size_t left = item->limiter->rule.count; left--; check++)
      wait = denies && check->figures.denied ? tg_max(tg_max(wait, check->figures.retry_after), 1)
                                             : wait;
    if (item->limiter->name_bit && call->operation == TIDEGATE_RESET)
      tg_log_reset(item, call->keys_are_digests, result->now);
    else if (item->limiter->name_bit)
      tg_record_call(item, call->labels ? call->labels[i] : NULL, result, wait);
  }
}

static void write_turn(const tg_decision *decision, const tidegate_result *result, tg_turn *turn) {
  bool taken = decision->operation == TIDEGATE_ACQUIRE && result->allowed;
  turn->count = taken ? (int64_t)decision->count : 0;
  turn->comes_at = result->now + result->delay;
  turn->charged_at = result->charged_at;
  turn->degraded = result->degraded;
  for (size_t i = 0; taken && i < decision->count; i++) {
    turn->bookings[i] = tg_booking_of(&decision->checks[i]);
    turn->costs[i] = decision->checks[i].cost;
  }
}

static void write_permit(const tg_plan *plan, const tidegate_result *result, tg_permit *permit) {
  if (plan->call.operation == TIDEGATE_ACQUIRE && plan->permit.caps && result->allowed) {
    *permit = plan->permit;
    permit->id += !permit->id;
    permit->process = tg_permit_process();
  } else if (plan->call.operation == TIDEGATE_ACQUIRE || plan->call.operation == TIDEGATE_RELEASE) {
    *permit = (tg_permit){0};
  }
}

static bool is_tighter(const tidegate_figures *a, const tidegate_figures *b) {
  return a->denied != b->denied ? a->denied : a->remaining < b->remaining;
}

/* The caller has room for the figures of its own rule. A cap and a ban get the override's, and the
 * rate limits get its tightest, which then stand in the order of their rule. */
static void write_override_figures(const tidegate_limiter *own, const tidegate_limiter *override,
                                   const tg_check *checks, tidegate_figures *figures) {
  size_t room = 0;
  unsigned chosen = 0;
  for (size_t i = 0; i < own->rule.count; i++)
    room += tg_is_rate(own->limits[i].family);
  for (size_t i = 0; i < override->rule.count; i++) {
    size_t tighter = 0;
    for (size_t j = 0; j < override->rule.count; j++)
      tighter += tg_is_rate(checks[j].limit->family) &&
                 (j < i ? !is_tighter(&checks[i].figures, &checks[j].figures)
                        : is_tighter(&checks[j].figures, &checks[i].figures));
    chosen |= (unsigned)(tg_is_rate(checks[i].limit->family) && tighter < room) << i;
  }
  for (size_t i = 0; i < own->rule.count; i++) {
    tg_family family = own->limits[i].family;
    figures[i] = (tidegate_figures){.remaining = own->limits[i].count};
    for (size_t j = 0; j < override->rule.count; j++) {
      if (tg_is_rate(family) ? !(chosen >> j & 1) : checks[j].limit->family != family)
        continue;
      figures[i] = checks[j].figures;
      figures[i].limit = &override->rule.limits[j];
      chosen &= chosen >> j > 1 ? ~(1U << j) : ~0U; /* the last is repeated in any spare room */
      break;
    }
  }
}

static void write_figures(const tg_plan *plan, tidegate_figures *figures) {
  const tg_check *checks = plan->decision.checks;
  for (size_t i = 0; i < plan->given_count; i++) {
    const tidegate_limiter *own = plan->given_items[i].limiter, *used = plan->call.items[i].limiter;
    if (used != own)
      write_override_figures(own, used, checks, figures);
    for (size_t j = 0; used == own && j < own->rule.count; j++)
      figures[j] = checks[j].figures;
    figures += own->rule.count;
    checks += used->rule.count;
  }
}

tidegate_status tg_plan_finish(const tg_plan *plan, tidegate_status status,
                               tidegate_result *result) {
  const tidegate_call *call = &plan->call;
  const tg_decision *decision = &plan->decision;
  if (status != TIDEGATE_OK) {
    *result = (tidegate_result){0};
    return status;
  }
  if (call->turn)
    write_turn(decision, result, (tg_turn *)call->turn);
  if (call->permit)
    write_permit(plan, result, (tg_permit *)call->permit);
  if (call->figures && !tg_plan_is_for_permit(plan))
    write_figures(plan, call->figures);
  result->overridden = plan->overridden;
  if (call->operation != TIDEGATE_PEEK && !tg_plan_is_for_permit(plan) && !plan->is_noted_elsewhere)
    leave_notes(plan, result);
  if (call->operation == TIDEGATE_RELEASE && decision->count)
    plan->store->released(call->items, call->count, plan->permit.was_waited_for, result->remaining);
  return TIDEGATE_OK;
}

tidegate_status tg_plan_perform(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  *result = (tidegate_result){.allowed = true};
  return tg_plan_finish(
      plan, plan->decision.count ? plan->store->kind->decide(plan, result, error) : TIDEGATE_OK,
      result);
}
