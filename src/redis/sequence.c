#include "redis/sequence.h"

#include "core/error.h"
#include "core/exact.h"

static bool can_deny(const tg_decision *decision) {
  return decision->operation == TIDEGATE_ACQUIRE || decision->operation == TIDEGATE_HAND_BACK;
}

static void add_to_part(tg_sequence *sequence, size_t check) {
  uint16_t slot = tg_servers_slot(sequence->redis->servers, sequence->keys[check].tag);
  size_t i = 0;
  while (i < sequence->part_count && sequence->parts[i].slot != slot)
    i++;
  if (i == sequence->part_count)
    sequence->parts[sequence->part_count++] = (tg_part){.slot = slot};
  sequence->parts[i].members |= UINT64_C(1) << check;
}

/* Moves to a part in the first pass, in which only the last may be committed. */
static void approach(tg_sequence *sequence, size_t part) {
  bool commits = part + 1 == sequence->part_count && !sequence->denied &&
                 sequence->decision->operation != TIDEGATE_PEEK;
  sequence->part = part;
  sequence->intent = commits ? TG_COMMIT : TG_READ;
  sequence->done = part == sequence->part_count;
}

void tg_sequence_start(tg_sequence *sequence, const tg_redis *redis, tg_plan *plan) {
  tg_decision *decision = &plan->decision;
  sequence->redis = redis;
  sequence->decision = decision;
  sequence->part_count = 0;
  sequence->denied = false;
  sequence->fault.status = TIDEGATE_OK;
  for (size_t i = 0, check = 0; i < plan->item_count; check += plan->items[i++].limiter->rule.count)
    tg_keys_make(&plan->items[i], &sequence->keys[check]);
  for (size_t i = 0; i < decision->count; i++) {
    add_to_part(sequence, i);
    if (decision->operation == TIDEGATE_ACQUIRE &&
        decision->checks[i].cost > decision->checks[i].limit->most_cost)
      sequence->denied = true;
  }
  bool reads_first = can_deny(decision) || decision->operation == TIDEGATE_PEEK;
  approach(sequence, reads_first ? 0 : sequence->part_count - 1);

  const tidegate_store_options *options = &redis->store->options;
  sequence->now = options->clock ? options->clock(options->context) : TG_SERVER_CLOCK;
  if (options->clock && !tg_instant_valid(sequence->now))
    tg_sequence_abort(sequence, TIDEGATE_ERR_INSTANT);
}

void tg_sequence_abort(tg_sequence *sequence, tidegate_status status) {
  tg_fail_plainly(&sequence->fault, status);
  sequence->done = true;
}

static tg_run run_of(const tg_sequence *sequence, size_t part) {
  return (tg_run){sequence->decision, sequence->keys, sequence->parts[part].members};
}

uint16_t tg_sequence_slot(const tg_sequence *sequence) {
  return sequence->parts[sequence->part].slot;
}

void tg_sequence_write(const tg_sequence *sequence, tg_commands *commands, bool with_text) {
  tg_run run = run_of(sequence, sequence->part);
  tg_script_write(commands, sequence->redis, &run, sequence->intent, sequence->now, with_text);
}

/* Decides one part alone, at its own server's time, and updates its checks. */
static tidegate_result decide_part(tg_sequence *sequence, size_t part,
                                   tidegate_operation operation) {
  tg_run run = run_of(sequence, part);
  tg_decision *whole = sequence->decision;
  tg_decision alone;
  alone.operation = operation;
  alone.may_book = whole->may_book;
  alone.timeout = whole->timeout;
  alone.argument = whole->argument;
  alone.count = 0;
  for (size_t i = 0; i < whole->count; i++)
    if (tg_run_has(&run, i))
      alone.checks[alone.count++] = whole->checks[i];
  tidegate_result result;
  tg_decide(&alone, sequence->parts[part].now, &result);
  for (size_t i = 0, j = 0; i < whole->count; i++)
    if (tg_run_has(&run, i))
      whole->checks[i] = alone.checks[j++];
  return result;
}

/* Moves on after a run that did all that it was meant to, or did not. */
static void step(tg_sequence *sequence, bool succeeded) {
  if (sequence->intent == TG_READ) {
    approach(sequence, sequence->part + 1);
  } else if (sequence->intent == TG_COMMIT && (succeeded || !can_deny(sequence->decision))) {
    sequence->done = sequence->part-- == 0;
  } else {
    /* Part of a turn that was handed back stays so: nobody will use it. */
    sequence->intent = TG_UNDO;
    sequence->done = ++sequence->part == sequence->part_count ||
                     sequence->decision->operation != TIDEGATE_ACQUIRE;
  }
}

bool tg_sequence_reply(tg_sequence *sequence, const tidegate_reply *reply) {
  bool allowed = true;
  if (sequence->intent != TG_UNDO) {
    tg_run run = run_of(sequence, sequence->part);
    if (!tg_script_read(reply, &run, &sequence->parts[sequence->part].now))
      return false;
    if (sequence->part_count > 1)
      allowed = decide_part(sequence, sequence->part, sequence->decision->operation).allowed;
  } else if (reply->kind != TIDEGATE_REPLY_STRING) {
    return false;
  }
  sequence->denied |= !allowed;
  step(sequence, allowed);
  return true;
}

void tg_sequence_fail(tg_sequence *sequence, const tidegate_error *fault) {
  /* A refund that fails leaves the key charged, which admits less, and the answer stands. */
  if (sequence->intent != TG_UNDO)
    sequence->fault = *fault;
  if (sequence->intent == TG_READ)
    sequence->done = true;
  else
    step(sequence, false);
}

static void join_parts(tg_sequence *sequence, tidegate_result *result) {
  tg_decision *decision = sequence->decision;
  /* The parts that would have gone through must report their states as they stand. */
  tidegate_operation operation = decision->operation;
  if (sequence->denied && operation == TIDEGATE_HAND_BACK)
    decision->argument = 0;
  else if (sequence->denied)
    operation = TIDEGATE_PEEK;
  *result = (tidegate_result){.allowed = !sequence->denied};
  for (size_t i = 0; i < sequence->part_count; i++) {
    tidegate_result part = decide_part(sequence, i, operation);
    result->retry_after = tg_max(result->retry_after, part.retry_after);
    result->reset_after = tg_max(result->reset_after, part.reset_after);
    result->delay = sequence->denied ? 0 : tg_max(result->delay, part.delay);
    result->now = result->charged_at = tg_max(result->now, part.now);
  }
  for (size_t i = 0; i < decision->count; i++) {
    if (i == 0 || decision->checks[i].figures.remaining < result->remaining) {
      result->remaining = decision->checks[i].figures.remaining;
      result->limit = decision->checks[i].limit->count;
    }
  }
}

tidegate_status tg_sequence_outcome(tg_sequence *sequence, tidegate_result *result,
                                    tidegate_error *error) {
  if (sequence->fault.status != TIDEGATE_OK)
    return tg_fail(error, sequence->fault.status, "%s", sequence->fault.message);
  if (sequence->part_count == 1)
    tg_decide(sequence->decision, sequence->parts[0].now, result);
  else
    join_parts(sequence, result);
  return TIDEGATE_OK;
}
