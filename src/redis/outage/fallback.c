/* Deciding without Redis, and writing in the journal what it must be told. */
#include "core/algorithm.h"
#include "redis/backend.h"

/* A key's first releases have spans in a row, so that its next call can find them. */
enum { RELEASE_SPANS = 16, MOST_GATHERED = 256 };
#define HOUR (3600 * TIDEGATE_SECOND)

/* The first of the checks that reach the same state. Each has the costs of them all. */
static size_t first_alike(const tg_fallback *self, size_t index) {
  size_t first = 0;
  while (!tg_key_equal(&self->keys[first], &self->keys[index]))
    first++;
  return first;
}

static bool counts_units(const tg_limit *limit) {
  return tg_is_rate(limit->family) && limit->count;
}

static bool is_long(const tg_limit *limit) {
  return counts_units(limit) &&
         (limit->window > TG_DAY || (limit->family == TG_QUOTA && limit->calendar.months));
}

static tg_change change_to(const tg_limit *limit, const tg_key *key, tg_change_kind kind) {
  return (tg_change){.key = *key,
                     .kind = (uint8_t)kind,
                     .family = (uint8_t)limit->family,
                     .has_mark = limit->family == TG_BUCKET && limit->mark,
                     .count = limit->count,
                     .window = limit->window,
                     .extent = limit->family == TG_WINDOW ? tg_window_life(limit)
                               : limit->family == TG_BAN  ? limit->longest_ban
                                                          : limit->capacity};
}

static tg_change renewal_of(const tg_plan *plan, const tg_key *key, int64_t until) {
  return (tg_change){*key,
                     TG_RENEWAL,
                     TG_CAP,
                     .span = plan->permit.id,
                     .id = plan->permit.id,
                     .window = plan->store->permit_ttl,
                     .until = until,
                     .forced = 1};
}

/* With no units yet, for those that were charged at `at`. */
static tg_change units_at(const tg_fallback *self, size_t index, int64_t at) {
  const tg_limit *limit = self->plan->decision.checks[index].limit;
  tg_change change = change_to(limit, &self->keys[index], TG_UNITS);
  change.first_at = change.last_at = at;
  if (limit->family == TG_BUCKET) {
    change.edge = TG_EDGE_UNKNOWN;
    change.span = (uint64_t)limit->count;
  } else if (limit->family == TG_ROLLING) {
    change.until = at + limit->window;
    change.span = (uint64_t)(at / limit->slice);
  } else if (limit->family == TG_QUOTA) {
    tg_period period = tg_calendar_period(&limit->calendar, at);
    change.edge = period.start;
    change.span = (uint64_t)(change.until = period.end);
  } else {
    change.span = (uint64_t)(change.until = tg_window_start(limit, at) + change.extent);
  }
  return change;
}

/* ---- What is in the journal ---- */

static bool gather_one(tg_fallback *self, tg_change *change, tg_moment moment, tg_buffer *found) {
  bool is_there = tg_journal_find(&self->redis->journal, change, moment) &&
                  tg_change_total(change) != change->confirmed;
  if (is_there && found && found->count < MOST_GATHERED)
    tg_changes_add(found, change);
  return is_there;
}

/* Looks where a check's entries can be, except for bookings and some refunds, which the probes
 * bring. Returns whether there are any, and sums their `units`. `found` may be NULL. */
static bool gather(tg_fallback *self, size_t index, tg_moment moment, tg_buffer *found,
                   int64_t *units) {
  const tg_limit *limit = self->plan->decision.checks[index].limit;
  bool is_cap = limit->family == TG_CAP, has_any = false;
  for (uint64_t span = 0; span < (is_cap ? RELEASE_SPANS : 1); span++) {
    tg_change other = change_to(limit, &self->keys[index], is_cap ? TG_RELEASE : TG_PAUSE);
    other.span = span;
    has_any |= gather_one(self, &other, moment, found);
  }
  bool looks_back = limit->family == TG_ROLLING || tg_window_slides(limit);
  int64_t step = limit->family == TG_ROLLING ? limit->slice : limit->window;
  for (int64_t back = looks_back ? (limit->window + step - 1) / step : 0;
       back >= 0 && counts_units(limit); back--) {
    tg_change change = units_at(self, index, tg_max(moment.now - back * step, 0));
    if (gather_one(self, &change, moment, found)) {
      has_any = true;
      *units += change.allowed + change.forced - change.refunded - change.confirmed_units;
    }
  }
  return has_any;
}

uint64_t tg_fallback_gather(tg_fallback *self, uint64_t checks, tg_buffer *found) {
  if (!tg_journal_is_pending(&self->redis->journal))
    return 0;
  uint64_t pending = 0;
  tg_moment moment = tg_redis_moment(self->redis, &self->plan->clock);
  for (size_t i = 0; i < self->plan->decision.count; i++)
    if (checks >> i & 1 && gather(self, i, moment, found, &(int64_t){0}))
      pending |= UINT64_C(1) << i;
  return pending;
}

/* If the policy has decided a call meanwhile, its entry may be unwritten yet, or gone again. */
void tg_fallback_learn(tg_fallback *self, const tidegate_result *result) {
  uint64_t only_raised = tg_fallback_gather(self, UINT64_MAX, NULL);
  if (self->plan->call.operation <= TIDEGATE_PEEK && self->version != *self->redis->journal.version)
    only_raised = UINT64_MAX;
  tg_outage_prepare(self->plan, result, only_raised);
}

/* ---- Refunds ---- */

/* A rolling window takes a refund off one charge, so that must be among the entry's. */
static tg_change refund_of(tg_fallback *self, size_t index, int64_t units, int64_t charged_at,
                           tg_moment moment) {
  tg_change refund =
      units_at(self, index, charged_at == TIDEGATE_JUST_NOW ? moment.now : charged_at);
  tg_change charge = refund;
  if (refund.family == TG_ROLLING &&
      !(tg_journal_find(&self->redis->journal, &charge, moment) && charge.first_at <= charged_at &&
        charged_at <= charge.last_at))
    refund.span = ~(uint64_t)charged_at;
  refund.refunded = units;
  return refund;
}

void tg_fallback_begin(tg_fallback *self) {
  tg_decision *decision = &self->plan->decision;
  for (size_t i = 0; i < decision->count && *self->redis->journal.version; i++) {
    tg_check *check = &decision->checks[i];
    if (check->cost >= 0 || !counts_units(check->limit))
      continue;
    tg_moment moment = tg_redis_moment(self->redis, &self->plan->clock);
    tg_change refund = refund_of(self, i, -check->cost, decision->argument, moment);
    size_t first = first_alike(self, i);
    if (first < i ? self->journaled >> first & 1
                  : tg_journal_add(&self->redis->journal, &refund, false, moment)) {
      self->journaled |= UINT64_C(1) << i;
      self->refunds[i] = check->cost;
      check->cost = 0;
    }
  }
  self->version = *self->redis->journal.version;
  for (size_t i = 0; decision->operation == TIDEGATE_RELEASE && i < decision->count; i++) {
    tg_change renewal = renewal_of(self->plan, &self->keys[i], 0);
    if (tg_journal_find(&self->redis->permits, &renewal, tg_steady_moment()))
      tg_journal_confirm(&self->redis->permits, &renewal, false, tg_steady_moment());
  }
}

/* ---- Permits ---- */

void tg_fallback_journal_release(tg_redis *redis, tg_change release, tg_moment moment) {
  release.kind = TG_RELEASE;
  release.until = moment.now + redis->store->permit_ttl;
  release.forced = 1;
  for (uint64_t way = 0; way <= RELEASE_SPANS; way++) {
    release.span = way < RELEASE_SPANS ? way : release.id;
    if (tg_journal_add(&redis->journal, &release, true, moment))
      return;
  }
}

void tg_fallback_release(tg_fallback *self) {
  tg_plan *plan = self->plan;
  for (size_t i = 0; i < plan->decision.count; i++) {
    const tg_check *check = &self->plan->decision.checks[i];
    if (check->limit->family != TG_CAP || !check->cost ||
        !(plan->call.operation == TIDEGATE_RELEASE ||
          (plan->call.operation == TIDEGATE_ACQUIRE && self->reached >> i & 1)))
      continue;
    tg_change release = change_to(check->limit, &self->keys[i], TG_RELEASE);
    release.id = plan->permit.id;
    tg_fallback_journal_release(self->redis, release, tg_redis_moment(self->redis, &plan->clock));
  }
}

bool tg_fallback_keep_permit(tg_redis *redis, const tg_plan *plan, const tg_key *keys,
                             int64_t until) {
  tg_moment moment = tg_steady_moment();
  bool is_kept = true;
  if (!*redis->permits.count)
    redis->renew_at = moment.now + plan->store->permit_ttl / 3;
  for (size_t i = 0; i < plan->decision.count; i++) {
    tg_change renewal = renewal_of(plan, &keys[i], until);
    if (plan->decision.checks[i].limit->family == TG_CAP && plan->decision.checks[i].cost)
      is_kept &= tg_journal_add(&redis->permits, &renewal, true, moment);
  }
  return is_kept;
}

/* ---- Deciding ---- */

static void journal_units(tg_fallback *self, size_t index, int64_t units, int64_t at,
                          tg_moment moment) {
  const tg_check *check = &self->plan->decision.checks[index];
  const tg_limit *limit = check->limit;
  tg_change change =
      units > 0 ? units_at(self, index, at) : refund_of(self, index, -units, at, moment);
  if (units > 0)
    *(self->plan->call.operation == TIDEGATE_ACQUIRE ? &change.allowed : &change.forced) = units;
  if (limit->family == TG_BUCKET && tg_outage_on_failure(self->plan) == TG_ON_FAILURE_LOCAL) {
    change.edge = check->after.until;
    change.until = tg_max(check->before.until, check->after.until);
  } else if (limit->family == TG_BUCKET && units < 0) {
    change.until = moment.now + tg_bucket_time_for(limit, tg_min(-units, limit->capacity)).whole;
  }
  if (self->journaled >> index & 1) /* only a bucket's edge may be news */
    change.refunded = 0;
  tg_journal *journal = &self->redis->journal;
  bool is_minor = units > 0 && limit->family != TG_QUOTA && limit->window <= HOUR;
  tg_journal_add(journal, &change, tg_journal_has_room(journal, is_minor, moment), moment);
}

static void journal_pause(tg_fallback *self, size_t index, int64_t end, tg_moment moment) {
  const tg_check *check = &self->plan->decision.checks[index];
  tg_change change = change_to(check->limit, &self->keys[index], TG_PAUSE);
  change.edge = change.until = end;
  change.forced = 1;
  if (change.family == TG_BAN) {
    change.level = (uint8_t)tg_ban_at(check->limit, check->after, moment.now).level;
    change.until += change.level ? change.extent : 0;
  }
  tg_journal *journal = &self->redis->journal;
  tg_journal_add(journal, &change, tg_journal_has_room(journal, false, moment), moment);
}

static void journal_check(tg_fallback *self, size_t index, const tidegate_result *result,
                          tg_moment moment) {
  const tidegate_call *call = &self->plan->call;
  const tg_check *check = &self->plan->decision.checks[index];
  const tg_turn *turn = (const tg_turn *)call->turn;
  tg_family family = check->limit->family;
  bool counts = result->allowed && counts_units(check->limit);
  if (counts && check->cost &&
      (call->operation == TIDEGATE_ACQUIRE || call->operation == TIDEGATE_ADJUST))
    journal_units(self, index, check->cost, check->cost > 0 ? result->charged_at : call->charged_at,
                  moment);
  else if (counts && call->operation == TIDEGATE_HAND_BACK && turn->degraded && turn->costs[index])
    journal_units(self, index, -turn->costs[index], turn->charged_at, moment);
  else if (call->operation == TIDEGATE_ACQUIRE && family == TG_BAN && tg_check_changed(check) &&
           check->figures.reset_after)
    journal_pause(self, index, result->now + check->figures.reset_after, moment);
  else if (call->operation == TIDEGATE_PAUSE &&
           (family == TG_BAN || (counts && (family == TG_BUCKET || family == TG_ROLLING))))
    journal_pause(self, index, result->now + call->duration, moment);
}

/* Other machines may be spending the same allowance, so under a long window this one admits only a
 * tenth of it, or one request, that Redis has not confirmed. Sets `is_locked` if that applies. */
static bool exceeds_tenth(tg_fallback *self, tg_moment moment, bool *is_locked) {
  tg_journal *journal = &self->redis->journal;
  if (self->plan->call.operation > TIDEGATE_PEEK ||
      tg_outage_on_failure(self->plan) != TG_ON_FAILURE_LOCAL)
    return false;
  for (size_t i = 0; i < self->plan->decision.count; i++) {
    const tg_check *check = &self->plan->decision.checks[i];
    int64_t units = 0;
    if (!check->cost || !is_long(check->limit))
      continue;
    if (!(*is_locked =
              *is_locked || tg_word_lock(journal->table, journal->lock, true) == TG_LOCKED) ||
        !tg_journal_has_room(journal, false, moment))
      return true;
    gather(self, i, moment, NULL, &units);
    if (units > 0 && check->cost > check->limit->count / 10 - units)
      return true;
  }
  return false;
}

tidegate_status tg_fallback_decide(tg_fallback *self, tidegate_result *result,
                                   tidegate_error *error) {
  tg_plan *plan = self->plan;
  tg_journal *journal = &self->redis->journal;
  for (size_t i = 0; i < plan->decision.count; i++)
    if (self->journaled >> i & 1)
      plan->decision.checks[i].cost = self->refunds[i];
  tg_moment moment = tg_redis_moment(self->redis, &plan->clock);
  if (plan->call.operation != TIDEGATE_PEEK)
    ++*journal->version;
  bool is_locked = false, is_refused = exceeds_tenth(self, moment, &is_locked);
  tidegate_status status = tg_outage_decide(plan, is_refused, result, error);
  for (size_t i = 0; status == TIDEGATE_OK && i < plan->decision.count; i++)
    if (first_alike(self, i) == i)
      journal_check(self, i, result, moment);
  if (is_locked)
    tg_unlock(journal->lock);
  if (status != TIDEGATE_OK)
    return status;

  /* Redis is told of a permit as soon as it is back, whoever makes the later renewals. */
  int64_t steady = tg_os_steady();
  if (!result->allowed || plan->call.operation == TIDEGATE_RELEASE)
    tg_fallback_release(self);
  else if (plan->call.operation == TIDEGATE_ACQUIRE || plan->call.operation == TIDEGATE_RENEW)
    tg_fallback_keep_permit(self->redis, plan, self->keys, steady + plan->store->permit_ttl);
  tg_redis_renew_soon(self->redis);
  return TIDEGATE_OK;
}
