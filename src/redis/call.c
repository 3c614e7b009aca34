/* The exchange that decides a plan. It looks for blocks and overrides if the cache of them is
 * stale, and then calls the script, with the journal's changes to the plan's keys ahead of the
 * call.
 *
 * One call is enough unless the keys are in several cluster slots, each of which is then a part.
 * For all or nothing, every part but the last is tried first, so that an ordinary denial takes
 * nothing. They are committed from the last to the first, and if one is denied after all, those
 * already charged are refunded. */
#include <stdlib.h>

#include "local/backend.h"
#include "redis/exchange.h"

typedef struct slot_part {
  uint64_t members;
  int64_t now; /* on its server's clock, when its states were found */
  uint16_t tag;
} slot_part;

typedef struct call {
  tidegate_exchange exchange;
  bool has_begun, is_denied, is_done, is_finished;
  bool is_recalled; /* its states are from an earlier reply */
  tg_notes_run blocks;
  tg_buffer changes;
  tg_call next;
  size_t part, part_count;
  tg_denial denial;
  tidegate_error fault;
  tg_fallback fallback;
  slot_part parts[TIDEGATE_MAX_CALL_LIMITS];
  tg_key keys[TIDEGATE_MAX_CALL_LIMITS];
  tg_summary summaries[TIDEGATE_MAX_CALL_LIMITS];
  tg_plan plan;
} call;

/* ---- The order of the parts ---- */

static bool can_deny(const tg_decision *decision) {
  return decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_HAND_BACK;
}

static void move_to(call *self, size_t part, tg_intent intent) {
  self->part = part;
  self->is_done = part >= self->part_count;
  if (self->is_done)
    return;
  self->next.intent = intent;
  self->next.members = self->parts[part].members;
  self->next.instants.wanted = -1;
  self->next.charged_at = self->parts[part].now;
}

/* Moves to a part in the first pass, in which only the last may be committed. */
static void approach(call *self, size_t part) {
  bool commits = part + 1 == self->part_count && !self->is_denied &&
                 self->plan.decision.operation != TIDEGATE_PEEK;
  move_to(self, part, commits ? TG_COMMIT : TG_TRY);
}

static void divide(call *self) {
  const tg_decision *decision = &self->plan.decision;
  bool is_sharded = self->exchange.redis->is_sharded;
  self->part_count = 0;
  for (size_t check = 0; check < decision->count; check++) {
    uint16_t tag = self->keys[check].tag;
    size_t i = 0;
    while (is_sharded && i < self->part_count && self->parts[i].tag != tag)
      i++;
    if (i == self->part_count)
      self->parts[self->part_count++] = (slot_part){.tag = tag};
    self->parts[i].members |= UINT64_C(1) << check;
  }
  bool tries_first = can_deny(decision) || decision->operation == TIDEGATE_PEEK;
  approach(self, tries_first ? 0 : self->part_count - 1);
}

/* Moves on after a call that did all that it was meant to, or did not. */
static void move_on(call *self, bool succeeded) {
  const tg_decision *decision = &self->plan.decision;
  if (self->next.intent == TG_TRY)
    approach(self, self->part + 1);
  else if (self->next.intent == TG_COMMIT && (succeeded || !can_deny(decision)))
    move_to(self, self->part ? self->part - 1 : self->part_count, TG_COMMIT);
  else /* Part of a turn that was handed back stays so: nobody will use it. */
    move_to(self, decision->operation == TIDEGATE_ACQUIRE ? self->part + 1 : self->part_count,
            TG_UNDO);
}

/* ---- One part ---- */

/* Decides it alone, at its own server's time, and updates its checks. */
static tidegate_result decide_part(call *self, size_t part, bool is_refused) {
  uint64_t members = self->parts[part].members;
  tg_decision *whole = &self->plan.decision, alone;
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

static void write_part(tidegate_exchange *exchange) {
  call *self = (call *)exchange;
  tg_call *next = &self->next;
  tg_buffer_clear(&self->changes);
  if (!exchange->script.is_bare)
    tg_fallback_gather(&self->fallback, next->members, &self->changes);
  tg_exchange_write_changes(exchange, (tg_change *)self->changes.bytes, self->changes.count,
                            &self->plan.clock);
  next->instants.likely = tg_redis_now(exchange->redis, &self->plan.clock);
  next->deadline = next->intent == TG_UNDO ? 0 : next->instants.likely + self->plan.store->timeout;
  tg_script_add_call(&exchange->script, next);
  if (next->intent == TG_COMMIT)
    self->fallback.reached |= next->members;
}

static void unwrite_part(tidegate_exchange *exchange) {
  call *self = (call *)exchange;
  if (self->next.intent == TG_COMMIT)
    self->fallback.reached &= ~self->next.members;
}

static tg_reading read_part(tidegate_exchange *exchange, const tidegate_reply *reply) {
  call *self = (call *)exchange;
  tg_script_reply text = tg_script_reply_of(reply);
  if (!tg_exchange_read_changes(exchange, (tg_change *)self->changes.bytes, self->changes.count,
                                &text, &self->plan.clock))
    return TG_NONSENSE;
  tg_denial *denial = &self->denial;
  bool may_be_kept = denial->id && self->part_count == 1 && text.length <= sizeof denial->reply;
  denial->length = may_be_kept ? text.length : 0;
  if (denial->length)
    memcpy(denial->reply, text.bytes, denial->length);
  tg_script_outcome outcome;
  if (!tg_script_read_call(&text, &self->next, &outcome) || text.length)
    return TG_NONSENSE;
  tg_exchange_set_clock(exchange, outcome.now);
  if (outcome.wanted != -1) {
    unwrite_part(exchange);
    self->next.instants.wanted = tg_max(outcome.wanted, self->next.instants.wanted);
    return TG_SEND_AGAIN;
  }
  bool allowed = self->plan.decision.operation != TIDEGATE_HAND_BACK ||
                 self->next.intent != TG_COMMIT || !outcome.left_out;
  if (self->next.intent == TG_UNDO) {
    self->fallback.reached &= ~self->next.members;
  } else {
    self->parts[self->part].now = outcome.now;
    allowed = allowed && (self->part_count == 1 || decide_part(self, self->part, false).allowed);
  }
  if (!allowed)
    unwrite_part(exchange);
  self->is_denied |= !allowed;
  move_on(self, allowed);
  return TG_UNDERSTOOD;
}

static void fail_part(tidegate_exchange *exchange, const tidegate_error *fault) {
  call *self = (call *)exchange;
  /* A refund that fails leaves the key charged, which admits less, and the answer stands. */
  if (self->next.intent != TG_UNDO)
    self->fault = *fault;
  if (self->next.intent == TG_TRY)
    self->is_done = true;
  else
    move_on(self, false);
}

static bool excuse_part(tidegate_exchange *exchange, const tidegate_reply *reply) {
  call *self = (call *)exchange;
  if (!tg_reply_is_error(reply, "CROSSSLOT") || exchange->run.attempts > 3)
    return false;
  exchange->redis->is_sharded = true;
  if (self->part_count == 1)
    divide(self);
  return true;
}

/* ---- The exchange ---- */

/* What comes before the call is sent. The machine's own count of a permit ends here, even if the
 * exchange is dropped. */
static tidegate_status prepare(call *self, tg_redis *redis) {
  tg_plan *plan = &self->plan;
  if (plan->clock.read && !tg_instant_valid(tg_redis_now(redis, &plan->clock)))
    return tg_fail_plainly(&self->fault, TIDEGATE_ERR_INSTANT);
  tg_fallback_begin(&self->fallback);
  if (plan->call.operation == TIDEGATE_ACQUIRE && plan->permit.caps)
    return tg_os_random(&plan->permit.id, sizeof plan->permit.id, &self->fault);
  if (plan->call.operation == TIDEGATE_RELEASE && plan->decision.count) {
    tg_redis_now(redis, &plan->clock);
    tidegate_status status = tg_local_release(plan, &(tidegate_result){0}, &self->fault);
    self->is_finished = status != TIDEGATE_OK || plan->call.lets_lapse;
    if (plan->call.lets_lapse) {
      self->part_count = plan->decision.count = 0;
      self->is_done = true;
    }
    if (status == TIDEGATE_OK)
      *plan->call.permit = (tidegate_permit){0};
    return status;
  }
  return tg_plan_is_for_fallback(plan) ? tg_fail_plainly(&self->fault, TIDEGATE_ERR_UNAVAILABLE)
                                       : TIDEGATE_OK;
}

/* Once the blocks and overrides are known. */
static void begin(call *self, tg_redis *redis) {
  self->has_begun = true;
  self->fault.status = tg_plan_apply_overrides(&self->plan, &self->fault);
  tg_keys_make(&self->plan, self->keys);
  divide(self);
  if (self->fault.status == TIDEGATE_OK)
    self->fault.status = prepare(self, redis);
  self->is_done |= self->fault.status != TIDEGATE_OK || self->plan.blocked;
  tg_denial_cache_correct(&self->next);
  self->denial.id = 0;
  self->is_recalled =
      !self->is_done && self->part_count == 1 &&
      tg_denial_cache_recall(&redis->denials, &self->denial, &self->next, &self->parts[0].now);
  self->is_done |= self->is_recalled;
}

static const tg_step *next_step(tidegate_exchange *exchange, int64_t now) {
  static const tg_step part = {write_part, read_part, fail_part, excuse_part,
                               .unwrite = unwrite_part};
  call *self = (call *)exchange;
  const tg_step *search = tg_notes_run_step(&self->blocks, exchange, now);
  if (search)
    return search;
  if (!self->has_begun)
    begin(self, exchange->redis);
  if (self->is_done)
    return NULL;
  exchange->tag = self->parts[self->part].tag;
  return &part;
}

static void join_parts(call *self, tidegate_result *result) {
  *result = (tidegate_result){.allowed = !self->is_denied};
  for (size_t i = 0; i < self->part_count; i++) {
    tidegate_result part = decide_part(self, i, self->is_denied);
    result->retry_after = tg_max(result->retry_after, part.retry_after);
    result->delay = self->is_denied ? 0 : tg_max(result->delay, part.delay);
    /* A refund finds a rolling window's record only from an instant that is not after it. */
    result->charged_at = i ? tg_min(result->charged_at, part.now) : part.now;
    result->now = tg_max(result->now, part.now);
  }
  if (self->part_count)
    tg_decision_sum_up(&self->plan.decision, result);
}

static void decide_from_replies(call *self, tidegate_result *result) {
  tg_decision *decision = &self->plan.decision;
  decision->is_refused = self->is_denied;
  if (self->part_count == 1)
    tg_decide(decision, self->parts[0].now, result);
  else
    join_parts(self, result);
  if (!self->is_recalled) {
    tg_denial_cache_note(&self->exchange.redis->denials, &self->denial, decision, result);
    tg_fallback_learn(&self->fallback, result);
  }
  if (self->is_denied)
    tg_fallback_release(&self->fallback);
}

static tidegate_status finish(tidegate_exchange *exchange, tidegate_result *result,
                              tidegate_error *error) {
  call *self = (call *)exchange;
  tg_plan *plan = &self->plan;
  tidegate_status status = plan->blocked ? TIDEGATE_OK : self->fault.status;
  tg_denial_cache_correct(&self->next);
  if (plan->blocked) {
    tg_plan_deny_blocked(plan, result);
  } else if (status == TIDEGATE_OK) {
    tg_redis_now(exchange->redis, &plan->clock);
    decide_from_replies(self, result);
  } else if (status == TIDEGATE_ERR_UNAVAILABLE) {
    status = tg_fallback_decide(&self->fallback, result, &self->fault);
  }
  self->is_finished |= status == TIDEGATE_OK;
  if (status != TIDEGATE_OK)
    tg_error_set(error, status, "%s", self->fault.message);
  return tg_plan_finish(plan, status, result);
}

static void end(tidegate_exchange *exchange) {
  call *self = (call *)exchange;
  if (!self->is_finished)
    tg_fallback_release(&self->fallback);
  free(self->changes.bytes);
}

tidegate_exchange *tidegate_exchange_open(const tidegate_call *given, tidegate_error *error) {
  static const tg_exchange_kind kind = {next_step, finish, .end = end};
  call *self = malloc(sizeof *self);
  if (!self || tg_plan_make(given, &self->plan, error) != TIDEGATE_OK ||
      !tg_redis_require(self->plan.store, error))
    return tg_exchange_discard(self, error);
  tg_plan *plan = &self->plan;
  tg_redis *redis = plan->store->backend;
  tg_exchange_start(&self->exchange, &kind, redis, false);
  self->has_begun = self->is_denied = self->is_finished = self->is_recalled = false;
  self->blocks = (tg_notes_run){.redis = redis, .plan = plan};
  self->changes = (tg_buffer){0};
  self->next = (tg_call){.plan = plan, .keys = self->keys, .summaries = self->summaries};
  self->fallback = (tg_fallback){.redis = redis, .plan = plan, .keys = self->keys};
  next_step(&self->exchange, tg_os_steady());
  return &self->exchange;
}
