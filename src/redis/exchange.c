/* Gets each of a call's script runs to the right server, within one deadline. */
#include "redis/exchange.h"

#include <stdlib.h>

#include "core/error.h"
#include "redis/replies.h"

enum {
  PROMPT_ATTEMPTS = 5, /* enough for a look-up, a probe, MOVED, ASK and NOSCRIPT */
  /* A slot that is moving refuses several keys unless they all exist. From here on, a run has only
   * those that it cannot do without. */
  FIRST_BARE_ATTEMPT = 9,
  MOST_ATTEMPTS = 17,
  FIRST_DELAY = 500,
  MOST_JOINED_KEYS = 32 /* of one call, so that Lua's stack holds those of all */
};

typedef struct carried_call {
  tidegate_exchange exchange;
  tg_sequence sequence;
  tg_plan plan;
} carried_call;

typedef struct carried_query {
  tidegate_exchange exchange;
  tg_question question;
} carried_query;

static void start(tidegate_exchange *exchange, tg_redis *redis, tg_sequence *sequence) {
  *exchange = (tidegate_exchange){.redis = redis,
                                  .sequence = sequence,
                                  .script.redis = redis,
                                  .catch_up.redis = redis,
                                  .inquiry.redis = redis};
}

void tg_exchange_start(tidegate_exchange *exchange, tg_sequence *sequence, tg_plan *plan) {
  start(exchange, plan->store->backend, sequence);
  exchange->inquiry.plan = plan;
  tg_sequence_start(sequence, exchange->redis, plan);
}

void tg_exchange_start_question(tidegate_exchange *exchange, tg_question *question) {
  start(exchange, question->query.store->backend, NULL);
  exchange->inquiry.question = question;
}

tidegate_status tg_exchange_answer(const tidegate_exchange *exchange, tidegate_error *error) {
  const tidegate_error *fault = &exchange->inquiry.fault;
  if (!exchange->has_inquired || exchange->inquiry.step)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the exchange has no result to give");
  return fault->status ? tg_fail(error, fault->status, "%s", fault->message) : TIDEGATE_OK;
}

static bool is_probe(const tidegate_exchange *exchange) {
  return !exchange->sequence && !exchange->inquiry.question;
}

void tg_exchange_end(tidegate_exchange *exchange) {
  tg_catch_up_free(&exchange->catch_up);
  if (exchange->sequence)
    tg_sequence_end(exchange->sequence);
  if (is_probe(exchange))
    tg_servers_end_probe(exchange->redis->servers);
  free(exchange->inquiry.taken.bytes);
  tg_script_free(&exchange->script);
  tg_commands_free(&exchange->commands);
}

static bool is_patient(const tidegate_exchange *exchange) {
  const tg_question *question = exchange->inquiry.question;
  bool is_for_request = exchange->sequence || (question && question->query.kind == TIDEGATE_SCREEN);
  return !is_for_request || exchange->redis->store->options.one_shot;
}

bool tg_exchange_may_wait(tidegate_exchange *exchange) {
  if (!exchange->sequence || exchange->sequence->done || is_patient(exchange) ||
      tg_servers_are_sharded(exchange->redis->servers))
    return false;
  exchange->deadline = tidegate_steady_now() + exchange->redis->store->timeout;
  return true;
}

static uint16_t present_tag(const tidegate_exchange *exchange) {
  return exchange->inquiry.step ? TG_NOTES_TAG
         : exchange->sequence   ? tg_sequence_tag(exchange->sequence)
                                : (uint16_t)exchange->tag;
}

static void abandon_run(tidegate_exchange *exchange, const tidegate_error *fault) {
  if (exchange->inquiry.step)
    tg_inquiry_fail(&exchange->inquiry, fault);
  else if (exchange->sequence)
    tg_sequence_fail(exchange->sequence, fault);
  exchange->run = (tg_run){0};
  exchange->tag++;
}

void tidegate_exchange_unsent(tidegate_exchange *exchange) {
  tg_catch_up_cancel(&exchange->catch_up, true);
  if (exchange->sequence && exchange->awaited.answer == TG_TO_RUN)
    tg_sequence_unwrite(exchange->sequence);
}

/* ---- Messages -------------------------------------------------------------------------------- */

static const tidegate_error too_late = {TIDEGATE_ERR_UNAVAILABLE,
                                        "Redis did not answer within the timeout"};
static const tidegate_error unsettled = {
    TIDEGATE_ERR_UNAVAILABLE, "the key's cluster slot was still moving when the timeout came"};

static tg_purpose write_question(tidegate_exchange *exchange) {
  tidegate_message *message = &exchange->message;
  message->to_sentinel = tg_lookup_write(&exchange->lookup, &exchange->commands, &exchange->target);
  /* A seed that hangs must leave time for the next. */
  if (!message->patient && exchange->lookup.seeds_left > 1)
    message->timeout -= message->timeout / 2;
  return TG_TO_LOOK_UP;
}

/* With the script's text, so that the calls which follow find it loaded. */
static tg_purpose write_probe(tidegate_exchange *exchange, uint16_t tag) {
  tg_script_add_probe(&exchange->script, tag);
  tg_script_write(&exchange->script, &exchange->commands, true);
  exchange->awaited.info = true;
  return TG_TO_PROBE;
}

static void write_script(tidegate_exchange *exchange) {
  exchange->awaited.asking = exchange->run.asking;
  if (exchange->run.asking)
    tg_commands_add(&exchange->commands, "ASKING");
  tg_script_write(&exchange->script, &exchange->commands, exchange->run.with_text);
}

static tg_purpose write_inquiry(tidegate_exchange *exchange) {
  /* The notes' node may hang while the call's own is sound. */
  if (exchange->sequence && !exchange->message.patient &&
      exchange->redis->settings.layout == TG_CLUSTER)
    exchange->message.timeout -= exchange->message.timeout / 2;
  tg_inquiry_write(&exchange->inquiry, &exchange->script);
  write_script(exchange);
  return TG_TO_INQUIRE;
}

/* A cap is written before all is decided, so one call's error could leave another's half done. */
static bool may_join(const tidegate_exchange *exchange) {
  const tg_decision *decision = &exchange->sequence->plan->decision;
  for (size_t i = 0; i < decision->count; i++)
    if (decision->checks[i].limit->family == TG_CAP)
      return false;
  return exchange->script.calls.count == 1 && exchange->script.keys.count <= MOST_JOINED_KEYS &&
         !exchange->run.asking && !exchange->run.with_text && !exchange->awaited.info &&
         !tg_servers_are_sharded(exchange->redis->servers);
}

/* The backlog's changes to a call's own keys come before it. */
static tg_purpose write_run(tidegate_exchange *exchange) {
  tg_sequence *sequence = exchange->sequence;
  tg_script *script = &exchange->script;
  script->is_bare = exchange->run.attempts >= FIRST_BARE_ATTEMPT;
  for (size_t i = 0; !script->is_bare && i < sequence->plan->decision.count; i++)
    if (tg_call_has(&sequence->call, i))
      tg_catch_up_add(&exchange->catch_up, script, sequence->keys[i].tag, true,
                      &sequence->plan->clock);
  tg_catch_up_add_rest(&exchange->catch_up, script, &sequence->plan->clock);
  tg_sequence_write(sequence, script);
  if (may_join(exchange)) {
    exchange->message.keys = script->keys.count;
    exchange->message.keys_length = script->keys.length;
    exchange->message.call_length = script->calls.length;
  }
  write_script(exchange);
  return TG_TO_RUN;
}

/* A server that was failing gets a probe first, since a charge that is sent into silence can be
 * neither counted on nor sent again. */
static tg_purpose route_run(tidegate_exchange *exchange) {
  tidegate_message *message = &exchange->message;
  int retries = exchange->run.attempts++ - PROMPT_ATTEMPTS;
  int64_t delay = retries < 0 ? 0 : (int64_t)FIRST_DELAY << retries;
  if (delay >= message->timeout || exchange->run.attempts > MOST_ATTEMPTS) {
    abandon_run(exchange, retries < 0 ? &too_late : &unsettled);
    return TG_NO_MESSAGE;
  }

  tg_servers *servers = exchange->redis->servers;
  uint16_t tag = present_tag(exchange);
  tidegate_error fault;
  tg_route route = TG_ROUTE_KNOWN;
  if (!exchange->run.has_target)
    route = tg_servers_route(servers, tag, &exchange->target, &fault);
  else if (tg_servers_is_closed(servers, &exchange->target, &fault))
    route = TG_ROUTE_CLOSED;
  if (route == TG_ROUTE_IN_DOUBT && !exchange->run.in_doubt &&
      exchange->redis->settings.layout != TG_SINGLE) {
    exchange->run.in_doubt = true;
    route = TG_ROUTE_LOOK_UP;
  }
  if (route == TG_ROUTE_CLOSED)
    abandon_run(exchange, &fault);
  if (route == TG_ROUTE_LOOK_UP)
    tg_lookup_start(&exchange->lookup, exchange->redis, true);
  if (route == TG_ROUTE_CLOSED || route == TG_ROUTE_LOOK_UP)
    return TG_NO_MESSAGE;

  message->delay = delay;
  message->timeout -= message->patient ? 0 : delay;
  exchange->awaited.info = route == TG_ROUTE_FIRST_VISIT;
  return route == TG_ROUTE_IN_DOUBT ? write_probe(exchange, tag)
         : exchange->inquiry.step   ? write_inquiry(exchange)
                                    : write_run(exchange);
}

/* A probe goes on to take the backlog to the servers that are not failing. */
static tg_purpose write_backlog(tidegate_exchange *exchange) {
  tg_redis *redis = exchange->redis;
  tg_clock clock = tg_store_clock(redis->store);
  if (!redis->backlog.unsent)
    return TG_NO_MESSAGE;
  for (tg_moment moment = tg_redis_moment(redis, &clock);
       tg_backlog_next_tag(&redis->backlog, &exchange->tag, moment); exchange->tag++) {
    if (tg_servers_find_sound(redis->servers, (uint16_t)exchange->tag, &exchange->target))
      tg_catch_up_add(&exchange->catch_up, &exchange->script, (uint16_t)exchange->tag, false,
                      &clock);
    if (exchange->catch_up.count) {
      tg_catch_up_add_rest(&exchange->catch_up, &exchange->script, &clock);
      tg_script_write(&exchange->script, &exchange->commands, exchange->run.with_text);
      return TG_TO_RUN;
    }
    if (!tg_servers_are_sharded(redis->servers))
      break;
  }
  return TG_NO_MESSAGE;
}

static void begin_inquiry(tidegate_exchange *exchange, int64_t now) {
  if (!exchange->has_inquired) {
    exchange->run = (tg_run){0};
    tg_inquiry_begin(&exchange->inquiry, now);
  }
  exchange->has_inquired = true;
}

static tg_purpose write_notes(tidegate_exchange *exchange, int64_t now) {
  begin_inquiry(exchange, now);
  return exchange->inquiry.step &&
                 tg_servers_find_sound(exchange->redis->servers, TG_NOTES_TAG, &exchange->target)
             ? write_inquiry(exchange)
             : TG_NO_MESSAGE;
}

/* Whether a call or a query needs another run. */
static bool has_more(tidegate_exchange *exchange, int64_t now) {
  tg_sequence *sequence = exchange->sequence;
  begin_inquiry(exchange, now);
  if (sequence && sequence->plan->blocked)
    sequence->done = true;
  return exchange->inquiry.step || (sequence && !sequence->done);
}

static tg_purpose write_message(tidegate_exchange *exchange, int64_t now) {
  for (tg_purpose purpose = TG_NO_MESSAGE;;) {
    uint16_t tag;
    if (exchange->lookup.seeds_left && exchange->message.timeout <= 0) {
      tg_lookup_fail(&exchange->lookup, &too_late, true);
    } else if (exchange->lookup.seeds_left) {
      return write_question(exchange);
    } else if (!is_probe(exchange)) {
      if (!has_more(exchange, now) || (purpose = route_run(exchange)))
        return purpose;
    } else if (exchange->probed) {
      return !exchange->has_inquired && (purpose = write_backlog(exchange))
                 ? purpose
                 : write_notes(exchange, now);
    } else {
      exchange->probed = true;
      if (tg_servers_choose_probed(exchange->redis->servers, now, &exchange->target, &tag))
        return write_probe(exchange, tag);
    }
  }
}

const tidegate_message *tidegate_exchange_next(tidegate_exchange *exchange, int64_t now) {
  tidegate_exchange_fail(exchange, TIDEGATE_ERR_UNAVAILABLE, "no reply came");
  if (exchange->deadline == 0 || is_patient(exchange))
    exchange->deadline = now + exchange->redis->store->timeout;

  tidegate_message *message = &exchange->message;
  *message =
      (tidegate_message){.timeout = exchange->deadline - now, .patient = is_patient(exchange)};
  tg_commands_clear(&exchange->commands);
  exchange->awaited.answer = write_message(exchange, now);
  if (!exchange->awaited.answer)
    return NULL;
  if (exchange->awaited.info)
    tg_commands_add(&exchange->commands, "INFO", "memory");
  if (exchange->commands.out_of_memory) {
    tidegate_exchange_unsent(exchange);
    exchange->awaited = (tg_awaited){0};
    exchange->lookup.seeds_left = 0;
    tg_inquiry_fail(&exchange->inquiry, &(tidegate_error){TIDEGATE_ERR_MEMORY, "out of memory"});
    if (exchange->sequence)
      tg_sequence_abort(exchange->sequence, TIDEGATE_ERR_MEMORY);
    return NULL;
  }

  message->host = exchange->target.host;
  message->port = exchange->target.port;
  message->bytes = exchange->commands.bytes;
  message->length = exchange->commands.length;
  message->replies = exchange->commands.count;
  return message;
}

/* ---- Replies --------------------------------------------------------------------------------- */

static tidegate_error at_target(const tidegate_exchange *exchange, tidegate_status status,
                                const char *reason) {
  char where[TG_LOCATION_TEXT_SIZE];
  tidegate_error fault;
  tg_error_set(&fault, status == TIDEGATE_ERR_CONFIGURATION ? status : TIDEGATE_ERR_UNAVAILABLE,
               "%s at %s: %s", exchange->message.to_sentinel ? "Sentinel" : "Redis",
               tg_location_format(&exchange->target, where), reason ? reason : "no reply came");
  return fault;
}

void tidegate_exchange_fail(tidegate_exchange *exchange, tidegate_status status,
                            const char *reason) {
  tg_purpose unanswered = exchange->awaited.answer;
  exchange->awaited = (tg_awaited){0};
  if (!unanswered)
    return;
  tidegate_error fault = at_target(exchange, status, reason);
  if (unanswered == TG_TO_LOOK_UP) {
    tg_lookup_fail(&exchange->lookup, &fault, false);
  } else {
    tg_catch_up_cancel(&exchange->catch_up, false);
    /* Notes that go astray in the background must not leave calls to the outage policy. */
    if (unanswered != TG_TO_INQUIRE || !is_probe(exchange))
      tg_servers_failed(exchange->redis->servers, &exchange->target, &fault, !is_probe(exchange));
    abandon_run(exchange, &fault);
  }
}

static bool is_redirect(const tidegate_exchange *exchange, const tidegate_reply *reply) {
  return exchange->redis->settings.layout == TG_CLUSTER &&
         (tg_reply_is_error(reply, "MOVED ") || tg_reply_is_error(reply, "ASK ") ||
          tg_reply_is_error(reply, "TRYAGAIN"));
}

/* The backlog is in no hurry, so a probe leaves a slot that is moving to the next. */
static void follow_redirect(tidegate_exchange *exchange, const tidegate_reply *reply) {
  tg_run *run = &exchange->run;
  tidegate_error fault =
      at_target(exchange, TIDEGATE_ERR_UNAVAILABLE, "it redirects to no address");
  run->asking = tg_reply_is_error(reply, "ASK ");
  run->has_target = !tg_reply_is_error(reply, "TRYAGAIN");
  bool is_lost = run->has_target && !tg_reply_redirect(reply, &exchange->target);
  if (run->has_target && !run->asking)
    tg_servers_moved(exchange->redis->servers, present_tag(exchange),
                     is_lost ? NULL : &exchange->target);
  if (is_lost || is_probe(exchange))
    abandon_run(exchange, &fault);
}

/* False unless the error is one that leaves the server in good standing. */
static bool take_refusal(tidegate_exchange *exchange, const tidegate_reply *reply) {
  tg_servers *servers = exchange->redis->servers;
  tidegate_error fault;
  if (is_redirect(exchange, reply)) {
    follow_redirect(exchange, reply);
  } else if (tg_reply_is_error(reply, "NOSCRIPT") && !exchange->run.with_text) {
    exchange->run.with_text = true;
  } else if (exchange->inquiry.step) {
    tg_reply_fault(reply, &fault);
    if (fault.status == TIDEGATE_ERR_CONFIGURATION && !tg_reply_is_by_acl(reply))
      return false;
    tg_inquiry_refused(&exchange->inquiry, &fault);
    exchange->run = (tg_run){0};
  } else if (tg_reply_is_error(reply, "CROSSSLOT") && exchange->run.attempts < PROMPT_ATTEMPTS) {
    exchange->run.attempts += !exchange->sequence;
    tg_servers_are_found_sharded(servers);
    if (exchange->sequence && exchange->sequence->part_count == 1)
      tg_sequence_divide(exchange->sequence);
  } else if (tg_reply_refuses_cap(reply, &fault)) {
    fault = at_target(exchange, fault.status, fault.message);
    abandon_run(exchange, &fault);
  } else {
    return false;
  }
  return true;
}

static void set_clock(tg_redis *redis, int64_t now) {
  if (!redis->store->options.clock)
    atomic_store_explicit(&redis->offset, now - tg_outage_steady(redis->store),
                          memory_order_relaxed);
}

static bool take_run(tidegate_exchange *exchange, tg_script_reply *reply) {
  tg_sequence *sequence = exchange->sequence;
  int64_t now;
  if (exchange->inquiry.step) {
    if (!tg_inquiry_read(&exchange->inquiry, reply, &now))
      return false;
    /* A probe's reply may have lain unread. */
    if (!is_probe(exchange))
      set_clock(exchange->redis, now);
    exchange->run = (tg_run){0};
    return true;
  }
  if (!tg_catch_up_read(&exchange->catch_up, reply) ||
      (sequence && !tg_sequence_reply(sequence, reply, &now)))
    return false;
  if (sequence)
    set_clock(exchange->redis, now);
  if (!sequence || sequence->done || sequence->call.instants.wanted < 0)
    exchange->run = (tg_run){0};
  return true;
}

static bool take_probe(tidegate_exchange *exchange, const tidegate_reply *reply,
                       tg_script_reply *text) {
  tg_script_outcome outcome;
  if (tg_script_read_probe(text, &outcome) && !text->length)
    set_clock(exchange->redis, outcome.now);
  else if (!is_redirect(exchange, reply))
    return false;
  tg_servers_answered(exchange->redis->servers, &exchange->target);
  return true;
}

static bool take_answer(tidegate_exchange *exchange, const tidegate_reply *reply,
                        tidegate_error *fault) {
  if (exchange->awaited.answer == TG_TO_LOOK_UP)
    return tg_lookup_reply(&exchange->lookup, reply, fault);
  tg_script_reply text = {reply->text, reply->kind == TIDEGATE_REPLY_STRING ? reply->length : 0};
  bool is_taken = exchange->awaited.answer == TG_TO_PROBE ? take_probe(exchange, reply, &text)
                  : reply->kind == TIDEGATE_REPLY_ERROR   ? take_refusal(exchange, reply)
                                                          : take_run(exchange, &text);
  if (!is_taken)
    tg_reply_fault(reply, fault);
  return is_taken;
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
    if (tg_reply_shows_no_change(reply))
      tidegate_exchange_unsent(exchange);
    if (take_answer(exchange, reply, &fault)) {
      awaited->answer = TG_NO_MESSAGE;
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

tidegate_exchange *tidegate_exchange_open(const tidegate_call *call, tidegate_error *error) {
  carried_call *carried = malloc(sizeof *carried);
  tidegate_status status = carried ? tg_plan_make(call, &carried->plan, error)
                                   : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (status == TIDEGATE_OK && !tg_redis_of(carried->plan.store))
    status = tg_fail(error, TIDEGATE_ERR_ARGUMENT, "an exchange needs a Redis store");
  if (status != TIDEGATE_OK) {
    free(carried);
    return NULL;
  }
  tg_exchange_start(&carried->exchange, &carried->sequence, &carried->plan);
  return &carried->exchange;
}

tidegate_exchange *tidegate_exchange_open_query(const tidegate_query *query,
                                                tidegate_error *error) {
  carried_query *carried = malloc(sizeof *carried);
  tidegate_status status = carried ? tg_question_make(query, &carried->question, error)
                                   : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (status == TIDEGATE_OK && !tg_redis_of(carried->question.query.store))
    status = tg_fail(error, TIDEGATE_ERR_ARGUMENT, "an exchange needs a Redis store");
  if (status != TIDEGATE_OK) {
    free(carried);
    return NULL;
  }
  tg_exchange_start_question(&carried->exchange, &carried->question);
  return &carried->exchange;
}

void tidegate_store_hasten(tidegate_store *store) {
  tg_redis *redis = tg_redis_of(store);
  if (redis && redis->notes.unsent_count) {
    redis->notes.tried_at = 0;
    tg_servers_hasten(redis->servers);
  }
}

tidegate_exchange *tidegate_exchange_open_probe(tidegate_store *store, int64_t now) {
  tg_redis *redis = tg_redis_of(store);
  bool look_up;
  if (!redis || !tg_servers_begin_probe(
                    redis->servers, now,
                    redis->backlog.unsent || tg_redis_notes_are_due(&redis->notes, now), &look_up))
    return NULL;
  tidegate_exchange *probe = malloc(sizeof *probe);
  if (!probe) {
    tg_servers_end_probe(redis->servers);
    return NULL;
  }
  start(probe, redis, NULL);
  if (look_up)
    tg_lookup_start(&probe->lookup, redis, false);
  return probe;
}

tidegate_status tidegate_exchange_finish(tidegate_exchange *exchange, tidegate_result *result,
                                         tidegate_error *error) {
  if (exchange && exchange->inquiry.question && result)
    return tg_question_finish(exchange->inquiry.question, tg_exchange_answer(exchange, error),
                              result, error);
  tg_sequence *sequence = exchange ? exchange->sequence : NULL;
  if (!sequence || !result || !sequence->done)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the exchange has no result to give");
  return tg_plan_finish(sequence->plan, tg_sequence_finish(sequence, result, error), result);
}

void tidegate_exchange_close(tidegate_exchange *exchange) {
  if (exchange && exchange->inquiry.question)
    free(exchange->inquiry.question->listed.bytes);
  if (exchange)
    tg_exchange_end(exchange);
  free(exchange);
}
