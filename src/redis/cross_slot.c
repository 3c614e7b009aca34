#include "redis/cross_slot.h"

#include "core/error.h"
#include "local/run.h"

static bool can_deny(const tg_decision *decision) {
  return decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_HAND_BACK;
}

static void move_to(tg_cross_slot *self, size_t part, tg_intent intent) {
  self->part = part;
  self->done = part >= self->part_count;
  if (self->done)
    return;
  self->call.intent = intent;
  self->call.members = self->parts[part].members;
  self->call.instants.wanted = -1;
  self->call.charged_at = self->parts[part].now;
}

/* Moves to a part in the first pass, in which only the last may be committed. */
static void approach(tg_cross_slot *self, size_t part) {
  bool commits = part + 1 == self->part_count && !self->denied &&
                 self->plan->decision.operation != TIDEGATE_PEEK;
  move_to(self, part, commits ? TG_COMMIT : TG_TRY);
}

void tg_cross_slot_divide(tg_cross_slot *self) {
  const tg_decision *decision = &self->plan->decision;
  bool is_sharded = tg_servers_are_sharded(self->fallback.redis->servers);
  self->part_count = 0;
  for (size_t check = 0; check < decision->count; check++) {
    uint16_t tag = self->keys[check].tag;
    size_t i = 0;
    while (is_sharded && i < self->part_count && self->parts[i].tag != tag)
      i++;
    if (i == self->part_count)
      self->parts[self->part_count++] = (tg_part){.tag = tag};
    self->parts[i].members |= UINT64_C(1) << check;
  }
  bool tries_first = can_deny(decision) || decision->operation == TIDEGATE_PEEK;
  approach(self, tries_first ? 0 : self->part_count - 1);
}

/* What comes before any message. The machine's own count of a permit ends here, even if the
 * exchange is dropped. */
static tidegate_status prepare(tg_cross_slot *self, tg_redis *redis) {
  tg_plan *plan = self->plan;
  if (plan->clock.read && !tg_instant_valid(tg_redis_now(redis, &plan->clock)))
    return tg_fail_plainly(&self->fault, TIDEGATE_ERR_INSTANT);
  tg_fallback_begin(&self->fallback);
  if (plan->call.operation == TIDEGATE_ACQUIRE && plan->permit.caps)
    return tg_os_random(&plan->permit.id, sizeof plan->permit.id, &self->fault);
  if (plan->call.operation == TIDEGATE_RELEASE && plan->decision.count) {
    tg_permits_find(&redis->permits, plan->permit.id, true);
    tg_redis_now(redis, &plan->clock);
    tidegate_status status = tg_local_release(plan, &(tidegate_result){0}, &self->fault);
    self->is_finished = status != TIDEGATE_OK || plan->call.lets_lapse;
    if (plan->call.lets_lapse) {
      self->part_count = plan->decision.count = 0;
      self->done = true;
    }
    if (status == TIDEGATE_OK)
      *plan->call.permit = (tidegate_permit){0};
    return status;
  }
  return tg_plan_is_for_fallback(plan) ? tg_fail_plainly(&self->fault, TIDEGATE_ERR_UNAVAILABLE)
                                       : TIDEGATE_OK;
}

void tg_cross_slot_start(tg_cross_slot *self, tg_redis *redis, tg_plan *plan) {
  self->plan = self->fallback.plan = plan;
  self->fallback.redis = redis;
  self->fallback.keys = self->keys;
  self->fallback.reached = 0;
  self->call = (tg_call){.plan = plan, .keys = self->keys, .summaries = self->summaries};
  self->denied = self->is_finished = false;
  tg_keys_make(plan, self->keys);
  tg_cross_slot_divide(self);
  self->fault.status = prepare(self, redis);
  self->done |= self->fault.status != TIDEGATE_OK;
  tg_denial_cache_correct(self);
  self->denial.id = 0;
  self->is_recalled = !self->done && tg_denial_cache_recall(self);
  self->done |= self->is_recalled;
}

uint16_t tg_cross_slot_tag(const tg_cross_slot *self) {
  return self->parts[self->part].tag;
}

void tg_cross_slot_write(tg_cross_slot *self, tg_script *script) {
  self->call.instants.likely = tg_redis_now(self->fallback.redis, &self->plan->clock);
  self->call.deadline =
      self->call.intent == TG_UNDO ? 0 : self->call.instants.likely + self->plan->store->timeout;
  tg_script_add_call(script, &self->call);
  if (self->call.intent == TG_COMMIT)
    self->fallback.reached |= self->call.members;
}

void tg_cross_slot_unwrite(tg_cross_slot *self) {
  if (self->call.intent == TG_COMMIT)
    self->fallback.reached &= ~self->call.members;
}

/* Decides one part alone, at its own server's time, and updates its checks. */
static tidegate_result decide_part(tg_cross_slot *self, size_t part, bool is_refused) {
  uint64_t members = self->parts[part].members;
  tg_decision *whole = &self->plan->decision, alone;
  tg_booking bookings[TIDEGATE_MAX_CALL_LIMITS];
  memcpy(&alone, whole, offsetof(tg_decision, checks));
  alone.is_refused = is_refused;
  alone.bookings = bookings;
  alone.count = 0;
  for (size_t i = 0; i < whole->count; i++) {
    if (!(members >> i & 1))
      continue;
    if (whole->bookings)
      bookings[alone.count] = whole->bookings[i];
    alone.checks[alone.count++] = whole->checks[i];
  }
  tidegate_result result;
  tg_decide(&alone, self->parts[part].now, &result);
  for (size_t i = 0, j = 0; i < whole->count; i++)
    if (members >> i & 1)
      whole->checks[i] = alone.checks[j++];
  return result;
}

/* Moves on after a call that did all that it was meant to, or did not. */
static void step(tg_cross_slot *self, bool succeeded) {
  const tg_decision *decision = &self->plan->decision;
  if (self->call.intent == TG_TRY)
    approach(self, self->part + 1);
  else if (self->call.intent == TG_COMMIT && (succeeded || !can_deny(decision)))
    move_to(self, self->part ? self->part - 1 : self->part_count, TG_COMMIT);
  else /* Part of a turn that was handed back stays so: nobody will use it. */
    move_to(self, decision->operation == TIDEGATE_ACQUIRE ? self->part + 1 : self->part_count,
            TG_UNDO);
}

bool tg_cross_slot_reply(tg_cross_slot *self, tg_script_reply *reply, int64_t *now) {
  tg_script_outcome outcome;
  tg_denial *denial = &self->denial;
  denial->length = denial->id && self->part_count == 1 && reply->length <= sizeof denial->reply
                       ? reply->length
                       : 0;
  if (denial->length)
    memcpy(denial->reply, reply->bytes, denial->length);
  if (!tg_script_read_call(reply, &self->call, &outcome) || reply->length)
    return false;
  *now = outcome.now;
  if ((self->is_repeated = outcome.wanted != -1)) {
    tg_cross_slot_unwrite(self);
    self->call.instants.wanted = tg_max(outcome.wanted, self->call.instants.wanted);
    return true;
  }
  bool allowed = self->plan->decision.operation != TIDEGATE_HAND_BACK ||
                 self->call.intent != TG_COMMIT || !outcome.left_out;
  if (self->call.intent == TG_UNDO) {
    self->fallback.reached &= ~self->call.members;
  } else {
    self->parts[self->part].now = outcome.now;
    allowed = allowed && (self->part_count == 1 || decide_part(self, self->part, false).allowed);
  }
  if (!allowed)
    tg_cross_slot_unwrite(self);
  self->denied |= !allowed;
  step(self, allowed);
  return true;
}

void tg_cross_slot_fail(tg_cross_slot *self, const tidegate_error *fault) {
  /* A refund that fails leaves the key charged, which admits less, and the answer stands. */
  if (self->call.intent != TG_UNDO)
    self->fault = *fault;
  if (self->call.intent == TG_TRY)
    self->done = true;
  else
    step(self, false);
}

static void join_parts(tg_cross_slot *self, tidegate_result *result) {
  *result = (tidegate_result){.allowed = !self->denied};
  for (size_t i = 0; i < self->part_count; i++) {
    tidegate_result part = decide_part(self, i, self->denied);
    result->retry_after = tg_max(result->retry_after, part.retry_after);
    result->delay = self->denied ? 0 : tg_max(result->delay, part.delay);
    /* A refund finds a rolling window's record only from an instant that is not after it. */
    result->charged_at = i ? tg_min(result->charged_at, part.now) : part.now;
    result->now = tg_max(result->now, part.now);
  }
  if (self->part_count)
    tg_decision_sum_up(&self->plan->decision, result);
}

tidegate_status tg_cross_slot_finish(tg_cross_slot *self, tidegate_result *result,
                                     tidegate_error *error) {
  tg_plan *plan = self->plan;
  tidegate_status status = self->fault.status;
  tg_denial_cache_correct(self);
  if (plan->blocked) {
    tg_plan_deny_blocked(plan, result);
    self->is_finished = true;
    return TIDEGATE_OK;
  }
  if (status != TIDEGATE_OK && status != TIDEGATE_ERR_UNAVAILABLE)
    return tg_fail(error, status, "%s", self->fault.message);
  tg_redis_now(self->fallback.redis, &plan->clock);
  if (status == TIDEGATE_OK) {
    plan->decision.is_refused = self->denied;
    if (self->part_count == 1)
      tg_decide(&plan->decision, self->parts[0].now, result);
    else
      join_parts(self, result);
    if (!self->is_recalled) {
      tg_denial_cache_note(self, result);
      tg_fallback_learn(&self->fallback, result);
    }
    if (self->denied)
      tg_fallback_release(&self->fallback);
  } else {
    status = tg_fallback_decide(&self->fallback, result, &self->fault);
    if (status != TIDEGATE_OK)
      return tg_fail(error, status, "%s", self->fault.message);
  }
  self->is_finished = true;
  return TIDEGATE_OK;
}

void tg_cross_slot_end(tg_cross_slot *self) {
  if (!self->is_finished)
    tg_fallback_release(&self->fallback);
}
