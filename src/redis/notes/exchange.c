/* Runs of the script that keeps the notes, and the exchange for an admin call. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "local/blocks.h"
#include "redis/exchange.h"

enum { WORD = 8, NOW = 0, EPOCH, CURSOR, RUN, OUTCOME, HEAD_WORDS };
/* Outcomes of following the log. Finding has the last two too. */
enum { AT_END, HAS_MORE, LOST, REPLACED };
enum { BLOCKS_AT_ONCE = 500 };
/* While the cache is stale each call costs Redis a search, so the next probe is brought forward. */
#define LEAST_FOLLOW_INTERVAL (TIDEGATE_SECOND / 50)

static void find_in_cache(tg_notes_run *self) {
  const tidegate_store *cache = self->redis->store->blocks;
  tg_clock own = tg_store_clock(self->redis->store);
  tg_admin_call *admin_call = self->admin_call;
  if (admin_call) {
    admin_call->now = tg_redis_now(self->redis, &own);
    tg_blocks_check(cache, admin_call, tg_block_cache_time(admin_call->now));
  } else if (tg_blocks_may_have_name(cache->table, TG_NAME_BITS)) {
    /* The plan's clock counts from the fallback's steady time, which is not the cache's. */
    int64_t now = tg_redis_now(self->redis, &self->plan->clock);
    tg_clock clock = self->plan->clock;
    self->plan->clock.offset = now - tg_table_steady(cache->table);
    tg_blocks_check_plan(cache, self->plan);
    self->plan->clock = clock;
  }
}

/* The journal is not for a Redis that was flushed or is new, which its log shows. */
static bool must_check_log(const tg_redis *redis) {
  tg_log_place place;
  if (!*redis->journal.count || redis->outbox.refused_at ||
      tg_block_cache_is_fresh(redis->store, TIDEGATE_SECOND / 4))
    return false;
  tg_block_cache_place(redis->store, &place);
  return place.epoch;
}

/* Sets the step, unless the process knows all that is needed. */
static void begin(tg_notes_run *self, int64_t steady) {
  tg_outbox *outbox = &self->redis->outbox;
  const tg_admin_call *admin_call = self->admin_call;
  self->began = tg_os_steady();
  if (admin_call && admin_call->query.kind != TIDEGATE_SCREEN) {
    tg_note_kind kind = tg_admin_call_lists(admin_call);
    self->step =
        kind ? (tg_notes_step)(TG_LIST + tg_min(kind, TG_BLOCK_NOTE) - TG_RULE_NOTE) : TG_KEEP;
  } else if (admin_call ||
             (self->plan && self->plan->checks_blocks | self->plan->checks_overrides)) {
    if (tg_outbox_trusts_cache(outbox, self->redis->store, steady))
      find_in_cache(self);
    else
      self->step = TG_FIND;
  } else if (!self->plan && must_check_log(self->redis)) {
    self->step = TG_FOLLOW;
  } else if (!self->plan && tg_outbox_is_due(outbox, steady)) {
    outbox->tried_at = steady;
    self->step = !self->redis->store->options.one_shot ? TG_FOLLOW
                 : outbox->count                       ? TG_KEEP
                                                       : TG_NO_NOTES_STEP;
  }
}

/* ---- Writing ---- */

static void add_subject(tg_buffer *words, const tg_subject *subject) {
  tg_script_add_word(words, subject->bytes, subject->length);
}

static void add_sought_key(tg_buffer *words, tg_subject subject) {
  subject.bytes[0] = TG_OF_KEY;
  add_subject(words, &subject);
  subject.bytes[0] = TG_OF_OVERRIDE;
  add_subject(words, &subject);
}

static void add_sought(const tg_notes_run *self, tg_buffer *words) {
  tg_subject subject;
  const tg_admin_call *admin_call = self->admin_call;
  const tg_address *address = admin_call && admin_call->query.address ? &admin_call->address : NULL;
  if (admin_call && !address)
    add_sought_key(words, admin_call->subject);
  for (int bits = 128; address && bits > (tg_address_is_ipv4(address) ? TG_MAPPED_BITS : 0);
       bits--) {
    tg_subject_of_range(tg_range_of(*address, bits), &subject);
    add_subject(words, &subject);
  }
  for (size_t i = 0; self->plan && i < self->plan->given_count; i++) {
    const tidegate_item *item = &self->plan->call.items[i];
    unsigned char digest[TIDEGATE_DIGEST_SIZE];
    tg_item_digest(item, self->plan->call.keys_are_digests, digest);
    tg_subject_of_key(item->limiter->name, digest, &subject);
    add_sought_key(words, subject);
  }
}

/* They are sent again only after a redirect, or with the script's text. */
static void add_notes(tg_notes_run *self, tg_buffer *words) {
  if (!self->taken.length)
    tg_outbox_take(&self->redis->outbox, &self->taken);
  size_t at = 0, length;
  tidegate_note note;
  for (const unsigned char *bytes; (bytes = tg_buffer_next_item(&self->taken, &at, &length));) {
    tg_note_kind kind = tg_note_unpack(bytes, length, &note);
    tg_subject subject;
    tg_subject_of_key(note.name, kind == TG_DENIAL_NOTE ? note.digest : NULL, &subject);
    add_subject(words, &subject);
    tg_script_add_word(words, bytes, length);
  }
}

static void add_blocks(tg_notes_run *self, const tg_buffer *blocks, tg_buffer *words) {
  self->sending = self->sent;
  for (size_t i = 0, length, start; i < BLOCKS_AT_ONCE; i++) {
    const unsigned char *item = tg_buffer_next_item(blocks, &self->sending, &length);
    tg_subject subject;
    tidegate_note note;
    if (item && (start = tg_block_unpack(item, length, &subject, &note)) &&
        (note.until || self->admin_call)) {
      add_subject(words, &subject);
      tg_script_add_word(words, item + start, length - start);
    }
  }
}

static void write_run(tidegate_exchange *exchange) {
  tg_notes_run *self = exchange->subject;
  tg_script *script = &exchange->script;
  static const char *const keys[] = {"rules",       "rule-ends",     "denials",
                                     "denial-ends", "denial-claims", "blocks",
                                     "block-ends",  "block-log",     "block-place"};
  tg_redis *redis = self->redis;
  script->is_for_notes = true;
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    char name[sizeof redis->prefix + TG_KEY_SUFFIX_SIZE];
    tg_script_add_word(
        &script->keys, name,
        (size_t)snprintf(name, sizeof name, "%s1:{%04x}%s", redis->prefix, TG_NOTES_TAG, keys[i]));
  }
  bool is_of_cache = self->step == TG_FIND || self->step == TG_FOLLOW;
  tg_place_source source =
      is_of_cache ? tg_block_cache_place(redis->store, &self->place) : TG_UNSAVED;
  tg_log_place told = self->place;
  tg_clock own = tg_store_clock(redis->store), *clock = self->plan ? &self->plan->clock : &own;
  const int64_t numbers[] = {clock->read ? tg_clock_read(clock) : TG_SERVER_CLOCK,
                             TG_BEYOND,
                             told.epoch,
                             told.cursor,
                             told.run,
                             told.read_at,
                             source};
  unsigned char head[1 + sizeof numbers] = {(unsigned char)self->step};
  for (size_t i = 0; i < sizeof numbers / WORD; i++)
    tg_store_word(head + 1 + i * WORD, (uint64_t)numbers[i]);
  tg_script_add_word(&script->calls, head, sizeof head);
  if (self->step == TG_FIND)
    add_sought(self, &script->calls);
  else if (self->step == TG_RESTORE)
    add_blocks(self, &self->taken, &script->calls);
  else if (self->step == TG_KEEP && self->admin_call)
    add_blocks(self, &self->admin_call->changes, &script->calls);
  else
    add_notes(self, &script->calls);
}

/* ---- Reading ---- */

static bool take_number(tg_script_reply *reply, int64_t *number) {
  if (reply->length < WORD)
    return false;
  *number = (int64_t)tg_load_word(reply->bytes);
  *reply = (tg_script_reply){reply->bytes + WORD, reply->length - WORD};
  return *number >= -1 && *number <= TG_BEYOND;
}

static bool take_item(tg_script_reply *reply, tg_script_reply *item) {
  int64_t length;
  if (!take_number(reply, &length) || (size_t)length > reply->length)
    return false;
  *item = (tg_script_reply){reply->bytes, (size_t)length};
  *reply = (tg_script_reply){reply->bytes + length, reply->length - (size_t)length};
  return true;
}

static void take_items(tg_script_reply *reply, tg_buffer *items) {
  for (tg_script_reply item; take_item(reply, &item);)
    tg_buffer_add_item(items, item.bytes, item.length);
}

static void follow(tg_notes_run *self, tg_script_reply *reply, tg_log_place next, bool is_last) {
  tg_outbox *outbox = &self->redis->outbox;
  tg_log_page page = {self->place, next, .complete_at = is_last ? self->began : 0};
  take_items(reply, &page.items);
  if (!page.items.out_of_memory && tg_block_cache_follow(self->redis->store, &page) &&
      (!is_last || outbox->count > TG_MOST_UNSENT_DENIALS))
    self->step = TG_FOLLOW;
  free(page.items.bytes);
}

/* The cache stands until Redis has all of it, so a restoration that is cut short begins again. */
static void restore(tg_notes_run *self, bool is_first, int64_t now) {
  if (is_first)
    tg_block_cache_list(self->redis->store, now, &self->taken);
  self->sent = is_first ? 0 : self->sending;
  if (self->sent < self->taken.length) {
    self->step = TG_RESTORE;
  } else if (!self->taken.out_of_memory) {
    self->taken.length = 0;
    if (tg_block_cache_rewind(self->redis->store, self->place, self->place.run))
      self->step = TG_FOLLOW;
  }
}

/* A key has two items, of which the second is its override's. */
static void take_found(tg_notes_run *self, tg_script_reply *reply, int64_t now) {
  tg_script_reply item;
  tidegate_note note;
  int64_t until;
  tg_plan *plan = self->plan;
  for (size_t i = 0; take_item(reply, &item) && take_number(&item, &until); i++) {
    bool is_override = i % 2 && (plan || !self->admin_call->query.address);
    if (until <= now ||
        (plan && (i / 2 >= plan->given_count ||
                  !((is_override ? plan->checks_overrides : plan->checks_blocks) >> i / 2 & 1))))
      continue;
    if (!is_override && plan)
      tg_plan_block(plan, i / 2, until, now);
    else if (!is_override)
      self->admin_call->until = tg_max(self->admin_call->until, until);
    else if (!tg_note_unpack((const unsigned char *)item.bytes, item.length, &note))
      continue;
    else if (plan)
      tg_plan_override(plan, i / 2, note.detail);
    else
      tg_admin_call_override(self->admin_call, note.detail);
  }
}

static tg_reading read_run(tidegate_exchange *exchange, const tidegate_reply *given) {
  tg_notes_run *self = exchange->subject;
  tg_script_reply text = tg_script_reply_of(given), *reply = &text;
  int64_t head[HEAD_WORDS];
  for (size_t i = 0; i < HEAD_WORDS; i++)
    if (!take_number(reply, &head[i]))
      return TG_NONSENSE;
  int64_t now = head[NOW];
  if (!tg_instant_valid(now))
    return TG_NONSENSE;
  tg_exchange_set_clock(exchange, now);
  tg_notes_step step = self->step;
  tg_admin_call *admin_call = self->admin_call;
  self->step = TG_NO_NOTES_STEP;
  self->taken.length = step == TG_RESTORE ? self->taken.length : 0;
  if (admin_call)
    admin_call->now = now;
  int64_t trouble = step == TG_FIND || step == TG_FOLLOW ? head[OUTCOME] : 0;
  bool is_lost = trouble == LOST;
  if (is_lost)
    tg_block_cache_rely_on(self->redis->store);
  if (trouble == REPLACED && tg_block_cache_forget(self->redis->store, self->place) &&
      step == TG_FOLLOW)
    self->step = TG_FOLLOW;
  if (step == TG_FIND) {
    if (is_lost)
      find_in_cache(self);
    take_found(self, reply, now);
    if (self->began - self->redis->outbox.tried_at > LEAST_FOLLOW_INTERVAL)
      self->redis->outbox.tried_at = self->redis->servers.caught_up_at = 0;
  } else if (step == TG_RESTORE || is_lost) {
    self->place.run = head[RUN]; /* which restoring only echoes, so a further restart is seen */
    restore(self, step == TG_FOLLOW, now);
  } else if (step == TG_FOLLOW && trouble != REPLACED) {
    follow(self, reply, (tg_log_place){head[EPOCH], head[CURSOR], head[RUN], now},
           head[OUTCOME] == AT_END);
  } else if (admin_call && step == TG_KEEP) {
    tg_block_cache_note_change(self->redis->store);
    admin_call->until = head[OUTCOME];
    if ((self->sent = self->sending) < admin_call->changes.length && head[OUTCOME] >= 0)
      self->step = step;
    if (head[OUTCOME] < 0)
      tg_error_set(&self->fault, TIDEGATE_ERR_SYSTEM,
                   "Redis holds 250,000 blocks and overrides, which is the most");
  } else if (admin_call) {
    take_items(reply, &admin_call->listed);
    if (head[OUTCOME] && head[CURSOR] > self->place.cursor)
      self->step = step;
    self->place = (tg_log_place){.epoch = head[EPOCH], .cursor = head[CURSOR]};
  }
  return TG_UNDERSTOOD;
}

static void fail_run(tidegate_exchange *exchange, const tidegate_error *fault) {
  tg_notes_run *self = exchange->subject;
  if (self->step == TG_FIND) {
    tg_block_cache_rely_on(self->redis->store);
    find_in_cache(self);
  } else {
    self->fault = *fault;
  }
  self->step = TG_NO_NOTES_STEP;
}

/* An error from this script says nothing against the server, unless it is about the login. */
static bool excuse_run(tidegate_exchange *exchange, const tidegate_reply *reply) {
  tg_notes_run *self = exchange->subject;
  tidegate_error fault;
  tg_reply_fault(reply, &fault);
  if (fault.status == TIDEGATE_ERR_CONFIGURATION) {
    if (!tg_reply_is_by_acl(reply))
      return false;
    tidegate_error cause = fault;
    tg_error_set(&fault, cause.status,
                 "Redis keeps no rules, denials or blocks for this user, who needs +hset +hmget "
                 "+hdel +hvals +zadd +zrem +zcard +zrange +zrangebyscore +pexpire: %s",
                 cause.message);
    bool is_asked = self->admin_call && self->step != TG_FIND;
    if (!is_asked && !atomic_exchange(&self->redis->outbox.refused_at, tg_os_steady()))
      tg_store_notify(self->redis->store, TIDEGATE_NOTICE_WARNING, fault.message);
  }
  fail_run(exchange, &fault);
  exchange->run = (tg_run){0};
  return true;
}

const tg_step *tg_notes_run_step(tg_notes_run *self, tidegate_exchange *exchange, int64_t steady) {
  static const tg_step step = {write_run, read_run, fail_run, excuse_run, .is_optional = true};
  if (!self->began)
    begin(self, steady);
  exchange->subject = self;
  exchange->tag = TG_NOTES_TAG;
  return self->step ? &step : NULL;
}

/* ---- The exchange that answers a tidegate_query ---- */

typedef struct admin_call {
  tidegate_exchange exchange;
  tg_notes_run run;
  tg_admin_call admin_call;
} admin_call;

static const tg_step *next(tidegate_exchange *exchange, int64_t now) {
  return tg_notes_run_step(&((admin_call *)exchange)->run, exchange, now);
}

static tidegate_status finish(tidegate_exchange *exchange, tidegate_result *result,
                              tidegate_error *error) {
  admin_call *self = (admin_call *)exchange;
  if (self->run.fault.status && error)
    *error = self->run.fault;
  return tg_admin_call_finish(&self->admin_call, self->run.fault.status, result, error);
}

static void end(tidegate_exchange *exchange) {
  free(((admin_call *)exchange)->run.taken.bytes);
  tg_admin_call_free(&((admin_call *)exchange)->admin_call);
}

tidegate_exchange *tidegate_exchange_open_query(const tidegate_query *query,
                                                tidegate_error *error) {
  static const tg_exchange_kind kind = {next, finish, .end = end};
  admin_call *self = malloc(sizeof *self);
  if (!self || (query && query->store && !tg_redis_require(query->store, error)) ||
      tg_admin_call_make(query, &self->admin_call, error) != TIDEGATE_OK)
    return tg_exchange_discard(self, error);
  self->run =
      (tg_notes_run){self->admin_call.query.store->backend, .admin_call = &self->admin_call};
  tg_exchange_start(&self->exchange, &kind, self->run.redis,
                    self->admin_call.query.kind != TIDEGATE_SCREEN);
  return &self->exchange;
}
