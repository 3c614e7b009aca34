/* Gets each of a call's script runs to the right server, within one deadline. */
#include "redis/exchange.h"

#include <stdlib.h>

#include "core/error.h"
#include "redis/replies.h"
#include "redis/script.h"

enum {
  PROMPT_ATTEMPTS = 4, /* enough for a look-up, MOVED, ASK and NOSCRIPT */
  MOST_ATTEMPTS = 16,
  FIRST_DELAY = 500
};

typedef struct carried_call {
  tidegate_exchange exchange;
  tidegate_call call;
  tg_plan plan;
} carried_call;

static void begin_run(tidegate_exchange *exchange) {
  exchange->attempts = 0;
  exchange->in_doubt = exchange->has_target = exchange->asking = exchange->with_text = false;
}

static void start(tidegate_exchange *exchange, tg_redis *redis, bool is_probe) {
  exchange->redis = redis;
  exchange->is_probe = is_probe;
  exchange->probed = false;
  exchange->deadline = 0;
  exchange->lookup.guides_left = 0;
  exchange->awaited = (tg_awaited){0};
  exchange->commands = (tg_commands){0};
  begin_run(exchange);
}

void tg_exchange_start(tidegate_exchange *exchange, tg_redis *redis, tg_plan *plan) {
  start(exchange, redis, false);
  tg_sequence_start(&exchange->sequence, redis, plan);
}

void tg_exchange_end(tidegate_exchange *exchange) {
  if (exchange->is_probe)
    tg_servers_end_probe(exchange->redis->servers);
  tg_commands_free(&exchange->commands);
}

static bool is_looking_up(const tidegate_exchange *exchange) {
  return exchange->lookup.guides_left > 0;
}

static bool is_patient(const tidegate_exchange *exchange) {
  return exchange->is_probe || exchange->redis->store->options.one_shot;
}

static void abandon_run(tidegate_exchange *exchange, const tidegate_error *fault) {
  if (!exchange->is_probe)
    tg_sequence_fail(&exchange->sequence, fault);
  begin_run(exchange);
}

/* ---- Messages -------------------------------------------------------------------------------- */

static const tidegate_error too_late = {TIDEGATE_ERR_UNAVAILABLE,
                                        "Redis did not answer within the timeout"};
static const tidegate_error unsettled = {
    TIDEGATE_ERR_UNAVAILABLE, "the key's cluster slot was still moving when the timeout came"};

static void write_question(tidegate_exchange *exchange) {
  tidegate_message *message = &exchange->message;
  message->to_sentinel = tg_lookup_write(&exchange->lookup, &exchange->commands, &exchange->target);
  /* A guide that hangs must leave time for the next. */
  if (!message->patient && exchange->lookup.guides_left > 1)
    message->timeout -= message->timeout / 2;
}

static bool write_probe(tidegate_exchange *exchange, int64_t now) {
  uint16_t tag;
  exchange->probed = true;
  if (!tg_servers_choose_probed(exchange->redis->servers, now, &exchange->target, &tag))
    return false;
  tg_script_write_probe(&exchange->commands, exchange->redis, tag);
  exchange->awaited.info = true;
  return true;
}

/* False if the run was abandoned, or must wait for a look-up. */
static bool write_run(tidegate_exchange *exchange) {
  tidegate_message *message = &exchange->message;
  int retries = exchange->attempts++ - PROMPT_ATTEMPTS;
  int64_t delay = retries < 0 ? 0 : (int64_t)FIRST_DELAY << retries;
  if (delay >= message->timeout || exchange->attempts > MOST_ATTEMPTS) {
    abandon_run(exchange, retries < 0 ? &too_late : &unsettled);
    return false;
  }

  tg_servers *servers = exchange->redis->servers;
  tidegate_error fault;
  tg_route route = TG_ROUTE_KNOWN;
  if (!exchange->has_target)
    route =
        tg_servers_route(servers, tg_sequence_slot(&exchange->sequence), &exchange->target, &fault);
  else if (tg_servers_is_closed(servers, &exchange->target, &fault))
    route = TG_ROUTE_CLOSED;
  if (route == TG_ROUTE_CLOSED) {
    abandon_run(exchange, &fault);
    return false;
  }
  if (route == TG_ROUTE_IN_DOUBT && !exchange->in_doubt) {
    exchange->in_doubt = true;
    if (exchange->redis->settings.layout != TG_SINGLE)
      route = TG_ROUTE_LOOK_UP;
  }
  if (route == TG_ROUTE_LOOK_UP) {
    tg_lookup_start(&exchange->lookup, exchange->redis);
    return false;
  }

  message->delay = delay;
  message->timeout -= message->patient ? 0 : delay;
  exchange->awaited.asking = exchange->asking;
  exchange->awaited.info = route == TG_ROUTE_FIRST_VISIT;
  if (exchange->asking)
    tg_commands_add(&exchange->commands, "ASKING");
  tg_sequence_write(&exchange->sequence, &exchange->commands, exchange->with_text);
  return true;
}

static bool write_message(tidegate_exchange *exchange, int64_t now) {
  for (;;) {
    if (is_looking_up(exchange) && exchange->message.timeout <= 0) {
      tg_lookup_fail(&exchange->lookup, &too_late, true);
    } else if (is_looking_up(exchange)) {
      write_question(exchange);
      return true;
    } else if (exchange->is_probe) {
      return !exchange->probed && write_probe(exchange, now);
    } else if (exchange->sequence.done) {
      return false;
    } else if (write_run(exchange)) {
      return true;
    }
  }
}

const tidegate_message *tidegate_exchange_next(tidegate_exchange *exchange, int64_t now) {
  if (exchange->awaited.answer)
    tidegate_exchange_fail(exchange, TIDEGATE_ERR_UNAVAILABLE, "no reply came");
  if (exchange->deadline == 0 || is_patient(exchange))
    exchange->deadline = now + exchange->redis->store->timeout;

  tidegate_message *message = &exchange->message;
  *message =
      (tidegate_message){.timeout = exchange->deadline - now, .patient = is_patient(exchange)};
  exchange->awaited = (tg_awaited){0};
  tg_commands_clear(&exchange->commands);
  if (!write_message(exchange, now))
    return NULL;
  if (exchange->awaited.info)
    tg_commands_add(&exchange->commands, "INFO", "memory");
  if (exchange->commands.out_of_memory) {
    exchange->lookup.guides_left = 0;
    tg_sequence_abort(&exchange->sequence, TIDEGATE_ERR_MEMORY);
    return NULL;
  }

  exchange->awaited.answer = true;
  message->host = exchange->target.host;
  message->port = exchange->target.port;
  message->bytes = exchange->commands.bytes;
  message->length = exchange->commands.length;
  message->replies = exchange->commands.count;
  return message;
}

/* ---- Replies --------------------------------------------------------------------------------- */

void tidegate_exchange_fail(tidegate_exchange *exchange, tidegate_status status,
                            const char *reason) {
  bool unanswered = exchange->awaited.answer;
  exchange->awaited = (tg_awaited){0};
  if (!unanswered)
    return;
  char where[TG_LOCATION_TEXT_SIZE];
  tidegate_error fault;
  tg_error_set(&fault, status == TIDEGATE_ERR_CONFIGURATION ? status : TIDEGATE_ERR_UNAVAILABLE,
               "%s at %s: %s", exchange->message.to_sentinel ? "Sentinel" : "Redis",
               tg_location_format(&exchange->target, where), reason ? reason : "no reply came");
  if (is_looking_up(exchange)) {
    tg_lookup_fail(&exchange->lookup, &fault, false);
  } else {
    tg_servers_failed(exchange->redis->servers, &exchange->target, &fault);
    abandon_run(exchange, &fault);
  }
}

static bool is_redirect(const tidegate_exchange *exchange, const tidegate_reply *reply) {
  return exchange->redis->settings.layout == TG_CLUSTER &&
         (tg_reply_is_error(reply, "MOVED ") || tg_reply_is_error(reply, "ASK ") ||
          tg_reply_is_error(reply, "TRYAGAIN"));
}

static bool follow_redirect(tidegate_exchange *exchange, const tidegate_reply *reply) {
  exchange->asking = tg_reply_is_error(reply, "ASK ");
  exchange->has_target = !tg_reply_is_error(reply, "TRYAGAIN");
  if (exchange->has_target && !tg_reply_redirect(reply, &exchange->target))
    return false;
  if (exchange->has_target && !exchange->asking)
    tg_servers_moved(exchange->redis->servers, tg_sequence_slot(&exchange->sequence),
                     &exchange->target);
  return true;
}

/* A run is tried again only after an error which says that the script did not start. */
static bool take_answer(tidegate_exchange *exchange, const tidegate_reply *reply,
                        tidegate_error *fault) {
  if (is_looking_up(exchange))
    return tg_lookup_reply(&exchange->lookup, reply, fault);
  if (exchange->is_probe) {
    if (tg_script_read_probe(reply) || is_redirect(exchange, reply)) {
      tg_servers_answered(exchange->redis->servers, &exchange->target);
      return true;
    }
  } else if (is_redirect(exchange, reply)) {
    tg_error_set(fault, TIDEGATE_ERR_UNAVAILABLE, "it redirects to no address");
    return follow_redirect(exchange, reply);
  } else if (tg_reply_is_error(reply, "NOSCRIPT") && !exchange->with_text) {
    exchange->with_text = true;
    return true;
  } else if (tg_sequence_reply(&exchange->sequence, reply)) {
    if (exchange->in_doubt)
      tg_servers_answered(exchange->redis->servers, &exchange->target);
    begin_run(exchange);
    return true;
  }
  tg_reply_fault(reply, fault);
  return false;
}

bool tidegate_exchange_reply(tidegate_exchange *exchange, const tidegate_reply *reply) {
  tg_awaited *awaited = &exchange->awaited;
  tidegate_error fault;
  if (awaited->asking) {
    awaited->asking = false;
    if (reply->kind == TIDEGATE_REPLY_STRING)
      return true;
    tg_reply_fault(reply, &fault);
  } else if (awaited->answer) {
    if (take_answer(exchange, reply, &fault)) {
      awaited->answer = false;
      return true;
    }
  } else {
    char policy[TG_POLICY_SIZE];
    bool expected = awaited->info;
    awaited->info = false;
    if (expected && tg_reply_evicts(reply, policy))
      tg_servers_evicts(exchange->redis->servers, &exchange->target, policy);
    return expected;
  }
  tidegate_exchange_fail(exchange, fault.status, fault.message);
  return false;
}

/* ---- Opening and closing --------------------------------------------------------------------- */

static tidegate_status start_call(carried_call *carried, const tidegate_call *call,
                                  tidegate_error *error) {
  tidegate_status status = tg_plan_make(call, &carried->plan, error);
  if (status != TIDEGATE_OK)
    return status;
  tg_redis *redis = tg_redis_of(call->items[0].limiter->store);
  if (!redis)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "an exchange needs a Redis store");
  carried->call = *call;
  tg_exchange_start(&carried->exchange, redis, &carried->plan);
  if (tg_call_is_for_fallback(call))
    tg_sequence_abort(&carried->exchange.sequence, TIDEGATE_ERR_UNAVAILABLE);
  return TIDEGATE_OK;
}

tidegate_exchange *tidegate_exchange_open(const tidegate_call *call, tidegate_error *error) {
  carried_call *carried = malloc(sizeof *carried);
  if (!carried) {
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  if (start_call(carried, call, error) != TIDEGATE_OK) {
    free(carried);
    return NULL;
  }
  return &carried->exchange;
}

tidegate_exchange *tidegate_exchange_open_probe(tidegate_store *store, int64_t now) {
  tg_redis *redis = tg_redis_of(store);
  bool look_up;
  if (!redis || !tg_servers_begin_probe(redis->servers, now, &look_up))
    return NULL;
  tidegate_exchange *probe = malloc(sizeof *probe);
  if (!probe) {
    tg_servers_end_probe(redis->servers);
    return NULL;
  }
  start(probe, redis, true);
  if (look_up)
    tg_lookup_start(&probe->lookup, redis);
  return probe;
}

tidegate_status tidegate_exchange_finish(tidegate_exchange *exchange, tidegate_result *result,
                                         tidegate_error *error) {
  if (!exchange || !result || exchange->is_probe || !exchange->sequence.done)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the exchange has no result to give");
  carried_call *carried = (carried_call *)exchange;
  tidegate_error fault;
  tidegate_status status = tg_sequence_outcome(&exchange->sequence, result, &fault);
  status = tg_plan_finish(&carried->call, &carried->plan, status, result, &fault);
  return status == TIDEGATE_OK ? status : tg_fail(error, status, "%s", fault.message);
}

void tidegate_exchange_close(tidegate_exchange *exchange) {
  if (exchange)
    tg_exchange_end(exchange);
  free(exchange);
}
