#include "redis/missed.h"

#include "core/algorithm.h"

/* The first of the checks that reach the same state. Each has the costs of them all. */
static size_t first_alike(const tg_missed *missed, size_t index) {
  size_t first = 0;
  while (!tg_key_equal(&missed->keys[first], &missed->keys[index]))
    first++;
  return first;
}

/* With the span of a charge at `at`, and for a bucket, the `until` of `state`. */
static tg_change change_at(const tg_missed *missed, size_t index, tg_change_kind kind, int64_t at,
                           tg_state state) {
  const tg_limit *limit = missed->plan->decision.checks[index].limit;
  tg_change change = {.key = missed->keys[index],
                      .limit = *limit,
                      .kind = kind,
                      .first_at = at,
                      .last_at = at,
                      .until = state.until,
                      .offset = missed->plan->clock.offset};
  switch (limit->family) {
  case TG_WINDOW:
    change.until = tg_window_start(limit, at) + tg_window_life(limit);
    change.span = (uint64_t)change.until;
    break;
  case TG_QUOTA:
    change.until = tg_calendar_period(&limit->calendar, at).end;
    change.span = (uint64_t)change.until;
    break;
  case TG_ROLLING:
    change.until = at + limit->window;
    change.span = (uint64_t)(kind == TG_REFUNDED ? at : at / limit->slice);
    break;
  case TG_BUCKET:
  case TG_CAP:
  case TG_BAN:
    break;
  }
  return change;
}

static bool counts_units(const tg_limit *limit) {
  return tg_is_rate(limit->family) && (limit->count || limit->family != TG_BUCKET);
}

static int64_t absorb(const tg_missed *missed, size_t index, int64_t units, int64_t charged_at) {
  tg_moment moment = tg_redis_moment(missed->redis, &missed->plan->clock);
  tg_change refund =
      change_at(missed, index, TG_CHARGED,
                charged_at == TIDEGATE_JUST_NOW ? moment.now : charged_at, (tg_state){0});
  refund.forced = units;
  refund.last_at = charged_at;
  return counts_units(&refund.limit) ? tg_backlog_absorb(&missed->redis->backlog, &refund, moment)
                                     : 0;
}

void tg_missed_absorb(tg_missed *missed) {
  tg_decision *decision = &missed->plan->decision;
  for (size_t i = 0; i < decision->count; i++) {
    tg_check *check = &decision->checks[i];
    missed->absorbed[i] = 0;
    if (check->cost >= 0 || !missed->redis->backlog.count)
      continue;
    size_t first = first_alike(missed, i);
    missed->absorbed[i] =
        first < i ? missed->absorbed[first] : absorb(missed, i, -check->cost, decision->argument);
    check->cost += missed->absorbed[i];
  }
}

void tg_missed_restore_costs(const tg_missed *missed) {
  for (size_t i = 0; i < missed->plan->decision.count; i++)
    missed->plan->decision.checks[i].cost -= missed->absorbed[i];
}

static void add(const tg_missed *missed, const tg_change *change) {
  if (!tg_backlog_add(&missed->redis->backlog, change,
                      tg_redis_moment(missed->redis, &missed->plan->clock)))
    tg_store_notify(
        missed->redis->store, TIDEGATE_NOTICE_WARNING,
        "more has been charged in this outage than can be kept for Redis, which will miss some");
}

/* Making these twice does no harm, so it does not matter whether Redis had them. */
static void note_repeatable(const tg_missed *missed, size_t index, tg_change_kind kind,
                            int64_t until) {
  add(missed, &(tg_change){.key = missed->keys[index],
                           .limit = *missed->plan->decision.checks[index].limit,
                           .kind = kind,
                           .span = kind == TG_RELEASED ? missed->plan->permit.id : 0,
                           .until = until,
                           .offset = missed->plan->clock.offset,
                           .forced = 1});
}

void tg_missed_note_release(const tg_missed *missed) {
  tg_plan *plan = missed->plan;
  int64_t lapses = tg_redis_moment(missed->redis, &plan->clock).now + plan->store->permit_ttl;
  for (size_t i = 0; i < plan->decision.count; i++)
    if (plan->decision.checks[i].limit->family == TG_CAP && plan->decision.checks[i].cost &&
        (plan->call.operation == TIDEGATE_RELEASE ||
         (plan->call.operation == TIDEGATE_ACQUIRE && missed->reached >> i & 1)))
      note_repeatable(missed, i, TG_RELEASED, lapses);
}

static void note_units(const tg_missed *missed, size_t index, const tidegate_result *result) {
  const tg_plan *plan = missed->plan;
  const tg_check *check = &plan->decision.checks[index];
  bool has_reached = missed->reached >> index & 1,
       is_taken = plan->call.operation == TIDEGATE_ACQUIRE;
  tg_change change;
  if (check->cost > 0) {
    change = change_at(missed, index, TG_CHARGED, result->charged_at, check->after);
    bool is_unheld = has_reached || (is_taken && !plan->store->options.fallback);
    *(is_unheld ? &change.unheld : is_taken ? &change.taken : &change.forced) = check->cost;
  } else {
    int64_t at =
        plan->decision.argument == TIDEGATE_JUST_NOW ? result->now : plan->decision.argument;
    change = change_at(missed, index, TG_REFUNDED, at, check->before);
    change.forced = has_reached ? 0 : -check->cost - missed->absorbed[index];
  }
  if (change.taken || change.forced || change.unheld)
    add(missed, &change);
}

static void note_check(const tg_missed *missed, size_t index, const tidegate_result *result) {
  const tg_plan *plan = missed->plan;
  const tg_check *check = &plan->decision.checks[index];
  const tg_turn *turn = (const tg_turn *)plan->call.turn;
  tg_family family = check->limit->family;
  switch (plan->call.operation) {
  case TIDEGATE_ACQUIRE:
  case TIDEGATE_ADJUST:
    if (result->allowed && check->cost && counts_units(check->limit))
      note_units(missed, index, result);
    else if (family == TG_BAN && tg_check_changed(check) && check->figures.reset_after)
      note_repeatable(missed, index, TG_PAUSED, result->now + check->figures.reset_after);
    return;
  case TIDEGATE_PAUSE:
    if (family == TG_BUCKET || family == TG_ROLLING || family == TG_BAN)
      note_repeatable(missed, index, TG_PAUSED, result->now + plan->call.duration);
    return;
  case TIDEGATE_HAND_BACK:
    if (result->allowed && turn->degraded)
      absorb(missed, index, turn->costs[index], turn->charged_at);
    return;
  case TIDEGATE_PEEK:
  case TIDEGATE_RESET:
  case TIDEGATE_RELEASE:
  case TIDEGATE_RENEW:
  case TIDEGATE_LOWER:
    return;
  }
}

void tg_missed_note(const tg_missed *missed, const tidegate_result *result) {
  for (size_t i = 0; i < missed->plan->decision.count; i++)
    if (first_alike(missed, i) == i)
      note_check(missed, i, result);
  if (!result->allowed || missed->plan->call.operation == TIDEGATE_RELEASE)
    tg_missed_note_release(missed);
}
