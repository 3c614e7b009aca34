/* The exchange that decides a call: a look for blocks if the cache of them is stale, and then the
 * script, with the journal's changes to the call's keys ahead of it. */
#include <stdlib.h>

#include "core/error.h"
#include "redis/cross_slot.h"
#include "redis/notes/run.h"
#include "redis/protocol/replies.h"

typedef struct call {
  tidegate_exchange exchange;
  bool has_begun, has_own_plan;
  tg_notes_run blocks;
  tg_changes changes;
  tg_cross_slot parts;
  tg_plan plan[];
} call;

static void write_part(tidegate_exchange *exchange) {
  call *self = (call *)exchange;
  self->changes.count = 0;
  if (!exchange->script.is_bare)
    tg_fallback_gather(&self->parts.fallback, self->parts.call.members, &self->changes);
  tg_exchange_write_changes(exchange, self->changes.items, self->changes.count,
                            &self->parts.plan->clock);
  tg_cross_slot_write(&self->parts, &exchange->script);
}

static tg_reading read_part(tidegate_exchange *exchange, const tidegate_reply *reply) {
  call *self = (call *)exchange;
  tg_script_reply text = tg_script_reply_of(reply);
  int64_t now;
  if (!tg_exchange_read_changes(exchange, self->changes.items, self->changes.count, &text,
                                &self->parts.plan->clock) ||
      !tg_cross_slot_reply(&self->parts, &text, &now))
    return TG_NONSENSE;
  tg_exchange_set_clock(exchange, now);
  return self->parts.is_repeated ? TG_SEND_AGAIN : TG_UNDERSTOOD;
}

static void fail_part(tidegate_exchange *exchange, const tidegate_error *fault) {
  tg_cross_slot_fail(&((call *)exchange)->parts, fault);
}

static bool excuse_part(tidegate_exchange *exchange, const tidegate_reply *reply) {
  tg_cross_slot *parts = &((call *)exchange)->parts;
  if (!tg_reply_is_error(reply, "CROSSSLOT") || exchange->run.attempts > 3)
    return false;
  tg_servers_are_found_sharded(exchange->redis->servers);
  if (parts->part_count == 1)
    tg_cross_slot_divide(parts);
  return true;
}

static void unwrite_part(tidegate_exchange *exchange) {
  tg_cross_slot_unwrite(&((call *)exchange)->parts);
}

static const tg_step *next(tidegate_exchange *exchange, int64_t now) {
  static const tg_step part = {write_part, read_part, fail_part, excuse_part,
                               .unwrite = unwrite_part};
  call *self = (call *)exchange;
  if (!self->has_begun)
    tg_notes_run_begin(&self->blocks, now);
  self->has_begun = true;
  if (self->blocks.step)
    return tg_notes_run_step(&self->blocks, exchange);
  if ((self->parts.done |= self->parts.plan->blocked != 0))
    return NULL;
  exchange->tag = tg_cross_slot_tag(&self->parts);
  return &part;
}

static tidegate_status finish(tidegate_exchange *exchange, tidegate_result *result,
                              tidegate_error *error) {
  call *self = (call *)exchange;
  if (!self->parts.done)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the exchange has no result to give");
  tidegate_status status = tg_cross_slot_finish(&self->parts, result, error);
  return self->has_own_plan ? tg_plan_finish(self->plan, status, result) : status;
}

static void end(tidegate_exchange *exchange) {
  call *self = (call *)exchange;
  tg_cross_slot_end(&self->parts);
  free(self->changes.items);
}

static tidegate_exchange *start(call *self, tg_plan *plan) {
  static const tg_exchange_kind kind = {next, finish, .end = end};
  tg_redis *redis = plan->store->backend;
  tg_exchange_start(&self->exchange, &kind, redis, false);
  self->has_begun = false;
  self->has_own_plan = plan == self->plan;
  self->blocks = (tg_notes_run){.redis = redis, .plan = plan};
  self->changes = (tg_changes){0};
  tg_cross_slot_start(&self->parts, redis, plan);
  return &self->exchange;
}

tidegate_exchange *tg_call_open(tg_plan *plan) {
  call *self = malloc(sizeof *self + sizeof *plan);
  return self ? start(self, plan) : NULL;
}

tidegate_exchange *tidegate_exchange_open(const tidegate_call *given, tidegate_error *error) {
  call *self = malloc(sizeof *self + sizeof *self->plan);
  tidegate_status status =
      self ? tg_plan_make(given, self->plan, error) : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (status == TIDEGATE_OK && tg_redis_of(self->plan->store))
    return start(self, self->plan);
  if (status == TIDEGATE_OK)
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "an exchange needs a Redis store");
  free(self);
  return NULL;
}
