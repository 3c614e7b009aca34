/* The exchange that runs in the background. In this order, it tries a server that is failing,
 * renews permits, sends notes and reads new blocks, and delivers the journal. */
#include <stdlib.h>

#include "redis/exchange.h"

/* A page keeps Redis for a few milliseconds. After so many, the next probe goes on. */
enum { PAGE = 256, MOST_PAGES = 32 };

typedef struct probe {
  tidegate_exchange exchange;
  enum { TO_TRY, TO_START_RENEWING, TO_RENEW, TO_NOTE, TO_DELIVER, OVER } stage;
  int pages, passes;
  bool has_delivered;
  tg_notes_run notes;
  tg_buffer changes; /* by tag. The first `sent` are in the message, and `read` have had replies */
  size_t sent, read;
} probe;

/* ---- A message with changes. It has those of one server, and a script call for each tag ---- */

static tg_change *changes_of(const probe *self) {
  return (tg_change *)self->changes.bytes;
}

static size_t run_length(const probe *self, size_t first, size_t end) {
  size_t last = first;
  while (last < end && (!self->exchange.redis->is_sharded ||
                        changes_of(self)[last].key.tag == changes_of(self)[first].key.tag))
    last++;
  return last - first;
}

static void write_changes(tidegate_exchange *exchange) {
  probe *self = (probe *)exchange;
  tg_change *changes = changes_of(self);
  self->sent = self->read = 0;
  for (size_t i = 0; i < self->changes.count; i++) {
    tg_location owner;
    if (i && !(tg_servers_find_sound(&exchange->redis->servers, changes[i].key.tag, &owner) &&
               tg_location_is(&owner, exchange->target.host, exchange->target.port)))
      continue;
    tg_change chosen = changes[i];
    changes[i] = changes[self->sent];
    changes[self->sent++] = chosen;
  }
  tg_clock clock = tg_store_clock(exchange->redis->store);
  for (size_t at = 0, length; at < self->sent; at += length) {
    length = run_length(self, at, self->sent);
    tg_exchange_write_changes(exchange, changes + at, length, &clock);
    tg_script_write(&exchange->script, &exchange->commands, at == 0);
  }
}

/* And then in the order they were made, since a later debt would leave earlier charges no room. */
static int by_tag(const void *a, const void *b) {
  const tg_change *one = a, *other = b;
  return one->key.tag != other->key.tag
             ? one->key.tag - other->key.tag
             : (one->last_at > other->last_at) - (one->last_at < other->last_at);
}

/* A release that was sent meanwhile may have reached Redis before its permit's renewal. */
static void remove_sent(probe *self) {
  tg_redis *redis = self->exchange.redis;
  tg_change *changes = changes_of(self);
  tg_clock clock = tg_store_clock(redis->store);
  for (tg_change *sent = changes; sent < changes + self->sent; sent++)
    if (sent->kind == TG_RENEWAL && sent->until == TG_BEYOND &&
        !tg_journal_find(&redis->permits, sent, tg_steady_moment()))
      tg_fallback_journal_release(redis, *sent, tg_redis_moment(redis, &clock));
  self->changes.length = (self->changes.count -= self->sent) * sizeof *changes;
  memmove(changes, changes + self->sent, self->changes.length);
  qsort(changes, self->changes.count, sizeof *changes, by_tag);
  self->sent = 0;
}

/* What a moving slot refuses is left to the next probe. */
static tg_reading read_changes(tidegate_exchange *exchange, const tidegate_reply *reply) {
  probe *self = (probe *)exchange;
  const tg_change *first = changes_of(self) + self->read;
  size_t length =
      exchange->answers == 1 ? self->sent - self->read : run_length(self, self->read, self->sent);
  tg_script_reply text = tg_script_reply_of(reply);
  tg_clock clock = tg_store_clock(exchange->redis->store);
  if (tg_reply_is_error(reply, "CROSSSLOT"))
    exchange->redis->is_sharded = true;
  tg_reading reading = tg_reply_is_error(reply, "CROSSSLOT") ||
                               tg_reply_is_error(reply, "NOSCRIPT") ||
                               tg_exchange_is_redirected(exchange, reply, first->key.tag)
                           ? TG_SEND_AGAIN
                           : tg_exchange_read_changes(exchange, first, length, &text, &clock);
  if (reading == TG_NONSENSE)
    return reading;
  if (reading == TG_SEND_AGAIN && first->kind == TG_RENEWAL)
    tg_redis_renew_soon(exchange->redis);
  self->has_delivered |= reading == TG_UNDERSTOOD && first->kind != TG_RENEWAL;
  self->read += length;
  if (exchange->answers == 1)
    remove_sent(self);
  return TG_UNDERSTOOD;
}

static void fail_changes(tidegate_exchange *exchange, const tidegate_error *fault) {
  (void)fault;
  probe *self = (probe *)exchange;
  if (changes_of(self)->kind == TG_RENEWAL)
    tg_redis_renew_soon(exchange->redis);
  if (!self->sent)
    self->sent = run_length(self, 0, self->changes.count);
  remove_sent(self);
}

/* ---- The stages ---- */

static bool permits_are_due(tg_redis *redis, int64_t now) {
  return *redis->permits.count && now >= redis->renew_at;
}

/* The second pass finds that the first has left nothing. */
static bool read_journal(probe *self) {
  tg_redis *redis = self->exchange.redis;
  tg_clock clock = tg_store_clock(redis->store);
  bool may_go_on = self->pages++ < MOST_PAGES && self->passes < 1 + self->has_delivered;
  if (!tg_journal_is_pending(&redis->journal))
    return false;
  if (may_go_on)
    self->passes +=
        !tg_journal_scan(&redis->journal, &self->changes, PAGE, tg_redis_moment(redis, &clock));
  else if (self->has_delivered && self->pages > MOST_PAGES)
    redis->servers.caught_up_at = 0;
  return may_go_on;
}

static const tg_step *next(tidegate_exchange *exchange, int64_t now) {
  static const tg_step delivery = {write_changes, read_changes, fail_changes, .is_raw = true};
  probe *self = (probe *)exchange;
  tg_redis *redis = exchange->redis;
  const tg_step *step;
  while (!self->changes.count && !exchange->setback.status) {
    switch (self->stage) {
    case TO_TRY:
      self->stage++;
      if (!tg_servers_choose_probed(&redis->servers, now, &exchange->target, &exchange->tag))
        break;
      exchange->run.has_target = true;
      return &tg_health_step;
    case TO_START_RENEWING:
      if (!redis->is_sharded && !tg_servers_find_sound(&redis->servers, 0, NULL))
        self->stage = OVER;
      else if ((self->stage = permits_are_due(redis, now) ? TO_RENEW : TO_NOTE) == TO_RENEW)
        redis->renew_at = now + redis->store->permit_ttl / 3;
      redis->permits.end = 0; /* a pass that was cut short starts again */
      break;
    case TO_RENEW:
      self->stage +=
          !tg_journal_scan(&redis->permits, &self->changes, 2 * (size_t)PAGE, tg_steady_moment());
      break;
    case TO_NOTE:
      if ((step = tg_notes_run_step(&self->notes, exchange, now)))
        return step;
      self->stage++;
      break;
    case TO_DELIVER:
      self->stage += !read_journal(self);
      break;
    case OVER:
      return NULL;
    }
    if (self->changes.count)
      qsort(changes_of(self), self->changes.count, sizeof(tg_change), by_tag);
  }
  if (!self->changes.count)
    return NULL;
  exchange->tag = changes_of(self)->key.tag;
  return &delivery;
}

static void end(tidegate_exchange *exchange) {
  probe *self = (probe *)exchange;
  exchange->redis->servers.probing_until = 0;
  free(self->notes.taken.bytes);
  free(self->changes.bytes);
}

tidegate_exchange *tidegate_exchange_open_probe(tidegate_store *store, int64_t now) {
  static const tg_exchange_kind kind = {next, .end = end, .is_background = true};
  tg_redis *redis = tg_redis_of(store);
  bool look_up;
  if (!redis || !tg_servers_begin_probe(&redis->servers, now,
                                        tg_journal_is_pending(&redis->journal) ||
                                            permits_are_due(redis, now) ||
                                            tg_outbox_is_due(&redis->outbox, now),
                                        &look_up))
    return NULL;
  probe *self = calloc(1, sizeof *self);
  if (!self) {
    redis->servers.probing_until = 0;
    return NULL;
  }
  tg_exchange_start(&self->exchange, &kind, redis, true);
  self->notes.redis = redis;
  if (look_up)
    self->exchange.lookup = (tg_lookup){&redis->servers, .seeds_left = redis->settings.seed_count};
  return &self->exchange;
}

void tidegate_store_hasten(tidegate_store *store) {
  tg_redis *redis = tg_redis_of(store);
  if (!redis)
    return;
  if (redis->outbox.count)
    redis->outbox.tried_at = 0;
  redis->servers.caught_up_at = 0;
}
