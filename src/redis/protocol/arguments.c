/* Each family's numbers, which its file in lua/ reads:
 *   bucket   N, then two spans, so that the script need not multiply, and then its mark:
 *              TAKE         the cost's time, and the most that may be owed beforehand
 *              CHARGE       the units' time, and the most that may be owed afterwards
 *              REFUND       the units' time, and when they would be paid off
 *              PAUSE        the least to owe, and the duration
 *              LOWER        the least to owe, and the most that is owed if there is more to take
 *   window   N, W, how long a count matters, the units, and when they were charged
 *   quota    N, the units, and then the edges of two periods, or for REFUND when they were charged
 *   rolling  N, W, the units, when they were charged or the pause's duration, 0, and N again
 *   cap      N, the milliseconds for which a permit lasts, and the halves of its id
 *   ban      the strikes (0 if the call counts none), the first and longest ban, and a pause
 *
 * To LOWER, the units are those to leave. To RESTORE, the numbers are the state that was left and
 * the one that was found, except for a rolling window. */
#include "core/bucket.h"
#include "core/window.h"
#include "redis/protocol/script.h"

/* These are the script's too. */
enum { NOTHING, TAKE = 2, CHARGE, REFUND, PAUSE, LOWER, RESTORE = 8, NEVER = 11 };

/* What is to be done, in the limit's own terms. */
typedef struct request {
  uint8_t action;
  int64_t units;
  int64_t instant; /* or duration */
  tg_span paid_at;
  tg_instants instants;
  uint64_t permit;
  int64_t permit_ttl;
  bool no_strike;
} request;

static tg_span time_for(const tg_limit *limit, int64_t units) {
  return tg_product(units, limit->window) < tg_product(TG_BEYOND, limit->count)
             ? tg_bucket_time_for(limit, units)
             : (tg_span){TG_BEYOND, 0};
}

static tg_arguments for_spans(const tg_limit *limit, uint8_t action, tg_span first,
                              tg_span second) {
  return (tg_arguments){
      action, {limit->count, first.whole, first.slack, second.whole, second.slack, limit->mark}};
}

static tg_arguments for_bucket(const tg_limit *limit, const request *asked) {
  int64_t spare = limit->capacity - asked->units;
  if (!limit->count || (asked->action == LOWER && spare <= 0))
    return (tg_arguments){.action = NOTHING};
  switch (asked->action) {
  case TAKE:
    return for_spans(limit, TAKE, time_for(limit, asked->units), time_for(limit, tg_max(spare, 0)));
  case REFUND:
    return for_spans(limit, REFUND, time_for(limit, asked->units), asked->paid_at);
  case PAUSE:
    return for_spans(limit, PAUSE,
                     (tg_span){asked->instant + limit->tolerance.whole, limit->tolerance.slack},
                     (tg_span){asked->instant, 0});
  case LOWER:
    return for_spans(limit, LOWER, time_for(limit, spare), time_for(limit, spare - 1));
  default:
    return for_spans(limit, asked->action, time_for(limit, asked->units), (tg_span){TG_HORIZON, 0});
  }
}

static tg_arguments for_quota(const tg_limit *limit, const request *asked, int64_t most,
                              int64_t units) {
  if (asked->action == REFUND)
    return (tg_arguments){REFUND, {most, units, asked->instant}};
  tg_period first = tg_calendar_period(&limit->calendar, asked->instants.likely);
  tg_period second = tg_calendar_period(
      &limit->calendar, asked->instants.wanted < 0 ? first.end : asked->instants.wanted);
  return (tg_arguments){asked->action,
                        {most, units, first.start, first.end, second.start, second.end}};
}

static tg_arguments for_request(const tg_limit *limit, request asked) {
  int64_t units = tg_min(asked.units, TIDEGATE_MAX_COUNT), most = limit->count;
  bool is_idle = asked.action == NOTHING || asked.action == NEVER;
  switch (limit->family) {
  case TG_BUCKET:
    return is_idle ? (tg_arguments){.action = asked.action} : for_bucket(limit, &asked);
  case TG_WINDOW:
    return (tg_arguments){asked.action == PAUSE ? NOTHING : asked.action,
                          {most, limit->window, tg_window_life(limit), units, asked.instant}};
  case TG_QUOTA:
    if (is_idle || asked.action == PAUSE)
      return (tg_arguments){.action = is_idle ? asked.action : NOTHING};
    return for_quota(limit, &asked, most, units);
  case TG_ROLLING:
    return (tg_arguments){asked.action,
                          {most, limit->window, units, asked.instant, 0, limit->count}};
  case TG_CAP:
    return (tg_arguments){
        asked.permit || asked.action == TAKE || asked.action == NEVER ? asked.action : NOTHING,
        {limit->count, asked.permit_ttl / 1000, (int64_t)(asked.permit >> 32),
         (uint32_t)asked.permit}};
  case TG_BAN:
    return (tg_arguments){
        asked.action,
        {asked.no_strike ? 0 : limit->count, limit->window, limit->longest_ban, asked.instant}};
  }
  __builtin_unreachable();
}

static tg_arguments to_restore(const tg_limit *limit, const tg_booking *booking) {
  tg_state left = booking->left, found = booking->found;
  if (limit->family == TG_ROLLING && found.count)
    return (tg_arguments){
        RESTORE, {left.count, limit->window, found.count, left.until, found.until, limit->count}};
  if (limit->family == TG_ROLLING || !tg_is_rate(limit->family))
    return for_request(limit, (request){.action = NOTHING});
  return (tg_arguments){
      RESTORE, {left.until, left.count, left.extra, found.until, found.count, found.extra}};
}

tg_arguments tg_arguments_of_check(const tg_call *call, const tg_check *check) {
  static const uint8_t actions[] = {[TIDEGATE_PAUSE] = PAUSE,
                                    [TIDEGATE_RELEASE] = REFUND,
                                    [TIDEGATE_RENEW] = TAKE,
                                    [TIDEGATE_LOWER] = LOWER};
  const tg_plan *plan = call->plan;
  const tg_decision *decision = &plan->decision;
  if (decision->operation == TIDEGATE_HAND_BACK)
    return to_restore(check->limit, &decision->bookings[check - decision->checks]);
  request asked = {.action = actions[decision->operation],
                   .units = check->cost < 0 ? -check->cost : check->cost,
                   .instant = decision->argument,
                   .paid_at = {TG_BEYOND, 0},
                   .instants = call->instants,
                   .permit = plan->permit.id,
                   .permit_ttl = plan->store->permit_ttl,
                   .no_strike = decision->no_strike_items >> check->item & 1};
  if (check->cost && call->intent == TG_UNDO) {
    asked.action = REFUND;
    asked.instant = call->charged_at;
    asked.paid_at = (tg_span){check->after.until, check->after.count};
  } else if (check->cost && decision->operation <= TIDEGATE_PEEK) {
    asked.action = check->cost > check->limit->most_cost ? NEVER : TAKE;
  } else if (check->cost && decision->operation == TIDEGATE_ADJUST) {
    asked.action = check->cost < 0 ? REFUND : CHARGE;
  }
  return for_request(check->limit, asked);
}

/* A bucket's units are sent as times, which are rounded against the client. */
void tg_arguments_of_change(const tg_change *change, int64_t numbers[TG_CHANGE_NUMBERS]) {
  const tg_limit bucket = {.count = change->count, .window = change->window};
  bool is_bucket = change->family == TG_BUCKET;
  int64_t width = change->window, extent = change->extent;
  int64_t a = change->allowed, b = change->forced, c = change->refunded;
  if (change->family == TG_CAP) {
    width = tg_max(width / 1000, 1);
    a = (int64_t)(change->id >> 32);
    b = (uint32_t)change->id;
  } else if (change->kind == TG_PAUSE) {
    tg_span tolerance = is_bucket ? time_for(&bucket, extent - 1) : (tg_span){change->level, 0};
    a = tolerance.whole;
    b = tolerance.slack;
  } else if (is_bucket) {
    tg_span refund = time_for(&bucket, c);
    extent = time_for(&bucket, extent).whole;
    a = time_for(&bucket, a).whole;
    b = time_for(&bucket, b).whole;
    c = refund.whole - (refund.slack > 0);
  }
  const int64_t all[] = {change->count,
                         width,
                         extent,
                         change->first_at,
                         change->last_at,
                         change->until,
                         change->edge,
                         a,
                         b,
                         c};
  memcpy(numbers, all, sizeof all);
}
