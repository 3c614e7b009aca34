#include "redis/sequence.h"

#include "core/error.h"
#include "local/run.h"

static bool can_deny(const tg_decision *decision) {
  return decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_HAND_BACK;
}

static void move_to(tg_sequence *sequence, size_t part, tg_intent intent) {
  sequence->part = part;
  sequence->done = part >= sequence->part_count;
  if (sequence->done)
    return;
  sequence->call.intent = intent;
  sequence->call.members = sequence->parts[part].members;
  sequence->call.instants.wanted = -1;
  sequence->call.charged_at = sequence->parts[part].now;
}

/* Moves to a part in the first pass, in which only the last may be committed. */
static void approach(tg_sequence *sequence, size_t part) {
  bool commits = part + 1 == sequence->part_count && !sequence->denied &&
                 sequence->plan->decision.operation != TIDEGATE_PEEK;
  move_to(sequence, part, commits ? TG_COMMIT : TG_TRY);
}

void tg_sequence_divide(tg_sequence *sequence) {
  const tg_decision *decision = &sequence->plan->decision;
  bool is_sharded = tg_servers_are_sharded(sequence->missed.redis->servers);
  sequence->part_count = 0;
  for (size_t check = 0; check < decision->count; check++) {
    uint16_t tag = sequence->keys[check].tag;
    size_t i = 0;
    while (is_sharded && i < sequence->part_count && sequence->parts[i].tag != tag)
      i++;
    if (i == sequence->part_count)
      sequence->parts[sequence->part_count++] = (tg_part){.tag = tag};
    sequence->parts[i].members |= UINT64_C(1) << check;
  }
  bool tries_first = can_deny(decision) || decision->operation == TIDEGATE_PEEK;
  approach(sequence, tries_first ? 0 : sequence->part_count - 1);
}

/* What comes before any message. The machine's own count of a permit ends here, even if the
 * exchange is dropped. */
static tidegate_status prepare(tg_sequence *sequence, tg_redis *redis) {
  tg_plan *plan = sequence->plan;
  if (plan->clock.read && !tg_instant_valid(tg_redis_moment(redis, &plan->clock).now))
    return tg_fail_plainly(&sequence->fault, TIDEGATE_ERR_INSTANT);
  tg_missed_absorb(&sequence->missed);
  if (plan->call.operation == TIDEGATE_ACQUIRE && plan->permit.caps)
    return tg_os_random(&plan->permit.id, sizeof plan->permit.id, &sequence->fault);
  if (plan->call.operation == TIDEGATE_RELEASE && plan->decision.count) {
    tg_redis_moment(redis, &plan->clock);
    tidegate_status status = tg_local_release(plan, &(tidegate_result){0}, &sequence->fault);
    sequence->is_finished = status != TIDEGATE_OK || plan->call.lets_lapse;
    if (plan->call.lets_lapse) {
      sequence->part_count = plan->decision.count = 0;
      sequence->done = true;
    }
    if (status == TIDEGATE_OK)
      *plan->call.permit = (tidegate_permit){0};
    return status;
  }
  return tg_plan_is_for_fallback(plan) ? tg_fail_plainly(&sequence->fault, TIDEGATE_ERR_UNAVAILABLE)
                                       : TIDEGATE_OK;
}

void tg_sequence_start(tg_sequence *sequence, tg_redis *redis, tg_plan *plan) {
  sequence->plan = sequence->missed.plan = plan;
  sequence->missed.redis = redis;
  sequence->missed.keys = sequence->keys;
  sequence->missed.reached = 0;
  sequence->call =
      (tg_call){.plan = plan, .keys = sequence->keys, .summaries = sequence->summaries};
  sequence->denied = sequence->is_finished = false;
  tg_keys_make(plan, sequence->keys);
  tg_sequence_divide(sequence);
  sequence->fault.status = prepare(sequence, redis);
  sequence->done |= sequence->fault.status != TIDEGATE_OK;
  tg_pushers_correct(sequence);
  sequence->push.id = 0;
  sequence->is_recalled = !sequence->done && tg_pushers_recall(sequence);
  sequence->done |= sequence->is_recalled;
}

void tg_sequence_abort(tg_sequence *sequence, tidegate_status status) {
  tg_fail_plainly(&sequence->fault, status);
  sequence->done = true;
}

uint16_t tg_sequence_tag(const tg_sequence *sequence) {
  return sequence->parts[sequence->part].tag;
}

void tg_sequence_write(tg_sequence *sequence, tg_script *script) {
  sequence->call.instants.likely =
      tg_redis_moment(sequence->missed.redis, &sequence->plan->clock).now;
  tg_script_add_call(script, &sequence->call);
  if (sequence->call.intent == TG_COMMIT)
    sequence->missed.reached |= sequence->call.members;
}

void tg_sequence_unwrite(tg_sequence *sequence) {
  if (sequence->call.intent == TG_COMMIT)
    sequence->missed.reached &= ~sequence->call.members;
}

/* Decides one part alone, at its own server's time, and updates its checks. */
static tidegate_result decide_part(tg_sequence *sequence, size_t part, bool is_refused) {
  uint64_t members = sequence->parts[part].members;
  tg_decision *whole = &sequence->plan->decision, alone;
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
  tg_decide(&alone, sequence->parts[part].now, &result);
  for (size_t i = 0, j = 0; i < whole->count; i++)
    if (members >> i & 1)
      whole->checks[i] = alone.checks[j++];
  return result;
}

/* Moves on after a call that did all that it was meant to, or did not. */
static void step(tg_sequence *sequence, bool succeeded) {
  const tg_decision *decision = &sequence->plan->decision;
  if (sequence->call.intent == TG_TRY)
    approach(sequence, sequence->part + 1);
  else if (sequence->call.intent == TG_COMMIT && (succeeded || !can_deny(decision)))
    move_to(sequence, sequence->part ? sequence->part - 1 : sequence->part_count, TG_COMMIT);
  else /* Part of a turn that was handed back stays so: nobody will use it. */
    move_to(sequence,
            decision->operation == TIDEGATE_ACQUIRE ? sequence->part + 1 : sequence->part_count,
            TG_UNDO);
}

bool tg_sequence_reply(tg_sequence *sequence, tg_script_reply *reply, int64_t *now) {
  tg_script_outcome outcome;
  tg_push *push = &sequence->push;
  push->length = push->id && sequence->part_count == 1 && reply->length <= sizeof push->reply
                     ? reply->length
                     : 0;
  if (push->length)
    memcpy(push->reply, reply->bytes, push->length);
  if (!tg_script_read_call(reply, &sequence->call, &outcome) || reply->length)
    return false;
  *now = outcome.now;
  if (outcome.wanted >= 0) {
    tg_sequence_unwrite(sequence);
    sequence->call.instants.wanted = outcome.wanted;
    return true;
  }
  bool allowed = sequence->plan->decision.operation != TIDEGATE_HAND_BACK ||
                 sequence->call.intent != TG_COMMIT || !outcome.left_out;
  if (sequence->call.intent == TG_UNDO) {
    sequence->missed.reached &= ~sequence->call.members;
  } else {
    sequence->parts[sequence->part].now = outcome.now;
    allowed = allowed &&
              (sequence->part_count == 1 || decide_part(sequence, sequence->part, false).allowed);
  }
  if (!allowed)
    tg_sequence_unwrite(sequence);
  sequence->denied |= !allowed;
  step(sequence, allowed);
  return true;
}

void tg_sequence_fail(tg_sequence *sequence, const tidegate_error *fault) {
  /* A refund that fails leaves the key charged, which admits less, and the answer stands. */
  if (sequence->call.intent != TG_UNDO)
    sequence->fault = *fault;
  if (sequence->call.intent == TG_TRY)
    sequence->done = true;
  else
    step(sequence, false);
}

static void join_parts(tg_sequence *sequence, tidegate_result *result) {
  *result = (tidegate_result){.allowed = !sequence->denied};
  for (size_t i = 0; i < sequence->part_count; i++) {
    tidegate_result part = decide_part(sequence, i, sequence->denied);
    result->retry_after = tg_max(result->retry_after, part.retry_after);
    result->delay = sequence->denied ? 0 : tg_max(result->delay, part.delay);
    /* A refund finds a rolling window's record only from an instant that is not after it. */
    result->charged_at = i ? tg_min(result->charged_at, part.now) : part.now;
    result->now = tg_max(result->now, part.now);
  }
  if (sequence->part_count)
    tg_decision_sum_up(&sequence->plan->decision, result);
}

tidegate_status tg_sequence_finish(tg_sequence *sequence, tidegate_result *result,
                                   tidegate_error *error) {
  tg_plan *plan = sequence->plan;
  tidegate_status status = sequence->fault.status;
  tg_pushers_correct(sequence);
  if (plan->blocked) {
    tg_plan_deny_blocked(plan, result);
    sequence->is_finished = true;
    return TIDEGATE_OK;
  }
  if (status != TIDEGATE_OK && status != TIDEGATE_ERR_UNAVAILABLE)
    return tg_fail(error, status, "%s", sequence->fault.message);
  tg_redis_moment(sequence->missed.redis, &plan->clock);
  if (status == TIDEGATE_OK) {
    plan->decision.is_refused = sequence->denied;
    if (sequence->part_count == 1)
      tg_decide(&plan->decision, sequence->parts[0].now, result);
    else
      join_parts(sequence, result);
    if (!sequence->is_recalled) {
      tg_pushers_note(sequence, result);
      tg_outage_prepare(plan, result);
    }
    if (sequence->denied)
      tg_missed_note_release(&sequence->missed);
  } else {
    tg_missed_restore_costs(&sequence->missed);
    status = tg_outage_decide(plan, result, &sequence->fault);
    if (status != TIDEGATE_OK)
      return tg_fail(error, status, "%s", sequence->fault.message);
    tg_missed_note(&sequence->missed, result);
  }
  sequence->is_finished = true;
  return TIDEGATE_OK;
}

void tg_sequence_end(tg_sequence *sequence) {
  if (!sequence->is_finished)
    tg_missed_note_release(&sequence->missed);
}
