#include "redis/exchange.h"

#include <stdio.h>
#include <stdlib.h>

enum {
  MOST_TIMEOUTS = 4,   /* that a call may spend on its round trips */
  PROMPT_ATTEMPTS = 5, /* enough for a look-up, a probe, MOVED, ASK and NOSCRIPT */
  /* A slot that is moving refuses several keys unless they all exist. From here on, a run has only
   * those that it cannot do without. */
  FIRST_BARE_ATTEMPT = 9,
  MOST_ATTEMPTS = 17,
  FIRST_DELAY = 500,
  MOST_JOINED_KEYS = 32 /* of one call, so that Lua's stack holds those of all */
};

static const tidegate_error too_slow = {TIDEGATE_ERR_UNAVAILABLE,
                                        "the call's round trips took four times the timeout"};
static const tidegate_error unsettled = {
    TIDEGATE_ERR_UNAVAILABLE,
    "the key's cluster slot was still moving, or the call kept being late"};

void tg_exchange_start(tidegate_exchange *self, const tg_exchange_kind *kind, tg_redis *redis,
                       bool is_patient) {
  *self = (tidegate_exchange){.kind = kind,
                              .redis = redis,
                              .is_patient = is_patient || redis->store->options.one_shot,
                              .script.redis = redis};
}

static void drop_inspection(tidegate_exchange *self) {
  if (self->inspections)
    tg_servers_unvisit(&self->redis->servers, &self->target);
  self->inspections = 0;
}

tidegate_exchange *tg_exchange_discard(void *self, tidegate_error *error) {
  if (!self)
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  free(self);
  return NULL;
}

void tidegate_exchange_close(tidegate_exchange *self) {
  if (!self)
    return;
  drop_inspection(self);
  if (self->kind->end)
    self->kind->end(self);
  free(self->script.keys.bytes);
  free(self->script.calls.bytes);
  free(self->commands.bytes);
  free(self);
}

tidegate_status tidegate_exchange_finish(tidegate_exchange *self, tidegate_result *result,
                                         tidegate_error *error) {
  if (!self || !result || !self->kind->finish || !(self->is_over || self->fatal.status))
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the exchange has no result to give");
  if (!self->fatal.status)
    return self->kind->finish(self, result, error);
  *result = (tidegate_result){0};
  return tg_fail(error, self->fatal.status, "%s", self->fatal.message);
}

/* The server read its clock between the asking and now. An offset that fits that is kept, and
 * otherwise the least is taken, since a deadline must not fall after its caller has given up. */
void tg_exchange_set_clock(const tidegate_exchange *self, int64_t now) {
  tg_redis *redis = self->redis;
  int64_t steady = tg_outage_steady(redis->store), offset = redis->offset;
  if (redis->store->options.clock || (offset >= now - steady && offset <= now - self->asked_at))
    return;
  redis->offset = now - steady;
  *redis->journal.skew = now - tg_os_unix_time();
}

static void abandon_run(tidegate_exchange *self, const tg_step *step, const tidegate_error *fault) {
  if (step->fail)
    step->fail(self, fault);
  self->run = (tg_run){0};
}

/* ---- The steps that any exchange may need ---------------------------------------------------- */

static void write_lookup(tidegate_exchange *self) {
  self->message.to_sentinel = tg_lookup_write(&self->lookup, &self->commands, &self->target);
}

static const tg_step lookup_step = {write_lookup, .is_raw = true};

/* With the script's text, so that the calls which follow find it loaded. */
static void write_health(tidegate_exchange *self) {
  tg_script_add_probe(&self->script, self->tag);
  tg_script_write(&self->script, &self->commands, true);
}

static bool is_redirect(const tidegate_exchange *self, const tidegate_reply *reply) {
  return self->redis->settings.layout == TG_CLUSTER &&
         (tg_reply_is_error(reply, "MOVED ") || tg_reply_is_error(reply, "ASK ") ||
          tg_reply_is_error(reply, "TRYAGAIN"));
}

static tg_reading read_health(tidegate_exchange *self, const tidegate_reply *reply) {
  tg_script_reply text = tg_script_reply_of(reply);
  tg_script_outcome outcome;
  if (tg_script_read_outcome(&text, &outcome))
    tg_exchange_set_clock(self, outcome.now);
  else if (!is_redirect(self, reply))
    return TG_NONSENSE;
  if (self->redis->inspection != TG_SPLITS_SCRIPTS)
    tg_servers_answered(&self->redis->servers, &self->target);
  return self->kind->is_background ? TG_UNDERSTOOD : TG_SEND_AGAIN;
}

/* If it fails, the step that it stood in for finds its route closed. */
const tg_step tg_health_step = {write_health, read_health, .is_raw = true};

void tg_exchange_write_changes(tidegate_exchange *self, const tg_change *changes, size_t count,
                               tg_clock *clock) {
  for (size_t i = 0; i < count; i++)
    tg_script_add_change(&self->script, &changes[i], clock, tg_redis_now(self->redis, clock));
}

tg_reading tg_exchange_read_changes(tidegate_exchange *self, const tg_change *changes, size_t count,
                                    tg_script_reply *reply, tg_clock *clock) {
  tg_reading reading = TG_UNDERSTOOD;
  for (size_t i = 0; i < count; i++) {
    tg_script_outcome outcome;
    if (!tg_script_read_outcome(reply, &outcome))
      return TG_NONSENSE;
    tg_exchange_set_clock(self, outcome.now);
    if (outcome.wanted == TG_LATE)
      reading = TG_SEND_AGAIN;
    else if (changes[i].kind != TG_RENEWAL)
      tg_journal_confirm(&self->redis->journal, &changes[i], outcome.left_out,
                         tg_redis_moment(self->redis, clock));
  }
  return reading;
}

/* ---- Messages -------------------------------------------------------------------------------- */

static tg_route find_target(tidegate_exchange *self, tidegate_error *fault) {
  tg_servers *servers = &self->redis->servers;
  if (!self->kind->is_background && !self->run.has_target)
    return tg_servers_route(servers, self->tag, &self->target, fault);
  bool is_open =
      self->kind->is_background
          ? self->run.has_target || tg_servers_find_sound(servers, self->tag, &self->target)
          : !tg_servers_is_closed(servers, &self->target, fault);
  return is_open ? TG_ROUTE_KNOWN : TG_ROUTE_CLOSED;
}

/* A server that was failing is asked how it is first, so that a charge is not sent into silence.
 * NULL if something else must come before the step, or it has been given up. */
static const tg_step *route(tidegate_exchange *self, const tg_step *step, int64_t now,
                            bool *inspects) {
  int retries = self->run.attempts++ - PROMPT_ATTEMPTS;
  int64_t delay = retries < 0 ? 0 : (int64_t)FIRST_DELAY << retries;
  tidegate_error fault = self->setback.status ? self->setback : unsettled;
  bool gives_up = self->setback.status || delay >= self->redis->store->timeout / 2 ||
                  self->run.attempts > MOST_ATTEMPTS || now + delay > self->deadline;
  tg_route route = gives_up ? TG_ROUTE_CLOSED : find_target(self, &fault);
  if (route == TG_ROUTE_IN_DOUBT && !self->run.in_doubt &&
      self->redis->settings.layout != TG_SINGLE) {
    self->run.in_doubt = true;
    route = TG_ROUTE_LOOK_UP;
  }
  if (route == TG_ROUTE_CLOSED)
    abandon_run(self, step, &fault);
  if (route == TG_ROUTE_LOOK_UP)
    self->lookup =
        (tg_lookup){&self->redis->servers, self->redis->settings.seed_count, .by_call = true};
  if (route == TG_ROUTE_CLOSED || route == TG_ROUTE_LOOK_UP)
    return NULL;
  self->message.delay = delay;
  step = route == TG_ROUTE_IN_DOUBT ? &tg_health_step : step;
  *inspects = route == TG_ROUTE_FIRST_VISIT || step == &tg_health_step;
  return step;
}

static void write_run(tidegate_exchange *self, bool inspects) {
  tg_script *script = &self->script;
  tidegate_message *message = &self->message;
  script->is_bare = self->run.attempts >= FIRST_BARE_ATTEMPT;
  self->step->write(self);
  if (script->calls.count == 1 && !script->is_for_notes && script->keys.count <= MOST_JOINED_KEYS &&
      !self->run.asking && !self->run.with_text && !inspects &&
      self->redis->inspection == TG_SOUND) {
    bool is_sharded = self->redis->is_sharded;
    *(is_sharded ? &message->slot_keys : &message->keys) = script->keys.count;
    message->slot = is_sharded ? tg_tag_slot(self->tag) : 0;
    message->keys_length = script->keys.length;
    message->call_length = script->calls.length;
  }
  if ((self->awaits_asking = self->run.asking))
    tg_commands_add(&self->commands, "ASKING");
  tg_script_write(script, &self->commands, self->run.with_text);
}

const tidegate_message *tidegate_exchange_next(tidegate_exchange *self, int64_t now) {
  tidegate_exchange_fail(self, TIDEGATE_ERR_UNAVAILABLE, "no reply came");
  tidegate_store *store = self->redis->store;
  if (self->deadline == 0 || self->is_patient)
    self->deadline = now + MOST_TIMEOUTS * store->timeout;
  if (now >= self->deadline && !self->setback.status)
    self->setback = too_slow;
  if (self->setback.status)
    self->lookup.seeds_left = 0;

  tidegate_message *message = &self->message;
  *message = (tidegate_message){.timeout = store->timeout, .patient = self->is_patient};
  bool inspects = false;
  for (self->step = NULL; !self->step;) {
    const tg_step *step = self->lookup.seeds_left ? &lookup_step : self->kind->next(self, now);
    if ((self->is_over = !step || self->fatal.status))
      return NULL;
    self->step = step == &lookup_step ? step : route(self, step, now, &inspects);
  }
  self->asked_at = tg_outage_steady(store);
  tg_buffer_clear(&self->commands);
  if (self->step->is_raw)
    self->step->write(self);
  else
    write_run(self, inspects);
  self->answers = self->commands.count - self->awaits_asking;
  if (inspects)
    tg_script_write_inspection(&self->script, &self->commands, self->tag,
                               self->redis->settings.layout == TG_SINGLE &&
                                   !store->options.one_shot);
  self->inspections = self->commands.count - self->awaits_asking - self->answers;
  if (self->commands.out_of_memory) {
    tidegate_exchange_unsent(self);
    tg_fail_plainly(&self->fatal, TIDEGATE_ERR_MEMORY);
    self->answers = 0;
    return NULL;
  }

  message->host = self->target.host;
  message->port = self->target.port;
  message->bytes = self->commands.bytes;
  message->length = self->commands.length;
  message->replies = self->commands.count;
  return message;
}

/* ---- Replies --------------------------------------------------------------------------------- */

static tidegate_error at_target(const tidegate_exchange *self, tidegate_status status,
                                const char *reason) {
  char where[TG_LOCATION_TEXT_SIZE];
  tidegate_error fault;
  tg_error_set(&fault, status, "%s at %s: %s", self->message.to_sentinel ? "Sentinel" : "Redis",
               tg_location_format(&self->target, where), reason ? reason : "no reply came");
  return fault;
}

void tidegate_exchange_unsent(tidegate_exchange *self) {
  if (self->answers && self->step->unwrite)
    self->step->unwrite(self);
}

/* Settings that have worked are not wrong, so a server that turns them down later is out of reach.
 */
void tidegate_exchange_fail(tidegate_exchange *self, tidegate_status status, const char *reason) {
  bool was_unanswered = self->answers;
  self->awaits_asking = false;
  self->answers = 0;
  drop_inspection(self);
  if (!was_unanswered)
    return;
  tg_servers *servers = &self->redis->servers;
  bool is_wrong = status == TIDEGATE_ERR_CONFIGURATION && !self->redis->has_worked;
  tidegate_error fault = at_target(self, is_wrong ? status : TIDEGATE_ERR_UNAVAILABLE, reason);
  bool is_background = self->kind->is_background;
  if (status == TIDEGATE_ERR_SYSTEM)
    self->setback = fault;
  else if (self->step != &lookup_step && !(is_background && self->step->is_optional))
    tg_servers_failed(servers, &self->target, &fault, !is_background);
  if (self->step == &lookup_step && !self->setback.status)
    tg_lookup_fail(&self->lookup, &fault);
  else if (self->step != &lookup_step && (self->step != &tg_health_step || is_background))
    abandon_run(self, self->step, &fault);
}

/* False if a redirect names no server. */
static bool take_redirect(tidegate_exchange *self, const tidegate_reply *reply, uint16_t tag,
                          tg_location *target) {
  bool is_lost = !tg_reply_is_error(reply, "TRYAGAIN") && !tg_location_redirect(target, reply);
  if (tg_reply_is_error(reply, "MOVED "))
    tg_servers_moved(&self->redis->servers, tag, is_lost ? NULL : target);
  return !is_lost;
}

bool tg_exchange_is_redirected(tidegate_exchange *self, const tidegate_reply *reply, uint16_t tag) {
  tg_location target = self->target;
  if (is_redirect(self, reply))
    take_redirect(self, reply, tag, &target);
  return is_redirect(self, reply);
}

/* False unless the error is one that leaves the server in good standing. */
static bool take_refusal(tidegate_exchange *self, const tidegate_reply *reply) {
  tg_run *run = &self->run;
  tidegate_error fault = at_target(self, TIDEGATE_ERR_UNAVAILABLE, "it redirects to no address");
  if (is_redirect(self, reply)) {
    run->asking = tg_reply_is_error(reply, "ASK ");
    run->has_target = !tg_reply_is_error(reply, "TRYAGAIN");
    if (!take_redirect(self, reply, self->tag, &self->target) || self->kind->is_background)
      abandon_run(self, self->step, &fault);
  } else if (tg_reply_is_error(reply, "NOSCRIPT") && !run->with_text) {
    run->with_text = true;
  } else if (!self->step->excuse || !self->step->excuse(self, reply)) {
    if (!tg_reply_refuses_script(reply, &fault))
      return false;
    fault = at_target(self, fault.status, fault.message);
    abandon_run(self, self->step, &fault);
  }
  return true;
}

static bool take_answer(tidegate_exchange *self, const tidegate_reply *reply,
                        tidegate_error *fault) {
  if (self->step == &lookup_step)
    return tg_lookup_reply(&self->lookup, reply, fault);
  bool is_error = reply->kind == TIDEGATE_REPLY_ERROR;
  if (is_error && !self->step->is_raw && take_refusal(self, reply))
    return true;
  tg_reading reading =
      is_error && !self->step->is_raw ? TG_NONSENSE : self->step->read(self, reply);
  if (reading == TG_NONSENSE && !tg_reply_refuses_script(reply, fault))
    tg_reply_fault(reply, fault);
  if (reading == TG_UNDERSTOOD && self->answers == 1)
    self->run = (tg_run){0};
  if (reading != TG_NONSENSE && !is_error && !self->redis->has_worked)
    self->redis->has_worked = true;
  /* A cluster's node that was taken for a lone server only seemed to work, for its own keys. */
  if (reading == TG_NONSENSE && tg_reply_is_error(reply, "MOVED "))
    self->redis->has_worked = false;
  return reading != TG_NONSENSE;
}

static void take_inspection(tidegate_exchange *self, const tidegate_reply *reply) {
  tg_redis *redis = self->redis;
  char policy[TG_MAXMEMORY_POLICY_SIZE], where[TG_LOCATION_TEXT_SIZE],
      warning[2 * TG_LOCATION_TEXT_SIZE];
  if (tg_reply_evicts(reply, policy) && !atomic_exchange(&redis->has_warned_of_eviction, true)) {
    snprintf(warning, sizeof warning,
             "Redis at %s has maxmemory-policy %s, so it forgets limits when it is full: "
             "set it to noeviction",
             tg_location_format(&self->target, where), policy);
    tg_store_notify(redis->store, TIDEGATE_NOTICE_WARNING, warning);
  }
  if (tg_reply_is_error(reply, "CROSSSLOT"))
    redis->is_sharded = true;
  if (tg_reply_lacks_keys(reply))
    self->fatal = at_target(self, TIDEGATE_ERR_CONFIGURATION,
                            "it is a proxy that sends each script to one of several servers, and "
                            "so cannot keep a limit: name one server, or use redis+cluster://");
  if (--self->inspections)
    return;
  redis->inspection = self->fatal.status ? TG_SPLITS_SCRIPTS : TG_SOUND;
  if (self->fatal.status)
    tg_servers_failed(&redis->servers, &self->target, &self->fatal, true);
}

bool tidegate_exchange_reply(tidegate_exchange *self, const tidegate_reply *reply) {
  tidegate_error fault;
  if (self->awaits_asking) {
    self->awaits_asking = false;
    if (reply->kind == TIDEGATE_REPLY_STRING)
      return true;
    tg_reply_fault(reply, &fault);
  } else if (self->answers) {
    if (tg_reply_shows_no_change(reply))
      tidegate_exchange_unsent(self);
    if (take_answer(self, reply, &fault)) {
      self->answers--;
      return true;
    }
  } else {
    bool is_expected = self->inspections;
    if (is_expected)
      take_inspection(self, reply);
    return is_expected;
  }
  tidegate_exchange_fail(self, fault.status, fault.message);
  return false;
}
