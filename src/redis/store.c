#include "redis/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "local/blocks.h"
#include "os/os.h"
#include "redis/exchange.h"
#include "redis/outage/fallback.h"
#include "redis/transport/blocking.h"

/* Carries the exchange, which is NULL if memory has run out, and closes it. */
static tidegate_status carry(tg_redis *redis, tidegate_exchange *exchange, tidegate_result *result,
                             tidegate_error *error) {
  if (!exchange)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  tg_blocking_carry(redis, &exchange, 1);
  tidegate_status status = tidegate_exchange_finish(exchange, result, error);
  tidegate_exchange_close(exchange);
  return status;
}

static tidegate_status decide(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  tg_redis *redis = plan->store->backend;
  if (!redis->blocking)
    return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "a carried store takes calls as exchanges");
  return carry(redis, tg_call_open(plan), result, error);
}

/* Takes at most TIDEGATE_MOST_JOINED requests. */
static tidegate_status acquire_pipelined(tidegate_limiter *limiter,
                                         const tidegate_request *requests, size_t count,
                                         tidegate_result *results) {
  tidegate_item items[TIDEGATE_MOST_JOINED];
  tidegate_exchange *exchanges[TIDEGATE_MOST_JOINED];
  tidegate_error error = {TIDEGATE_OK, ""};
  size_t opened = 0;
  for (; opened < count; opened++) {
    const tidegate_request *request = &requests[opened];
    items[opened] = (tidegate_item){limiter, request->key, request->key_length, request->cost};
    tidegate_call call = {
        .size = sizeof call, .operation = TIDEGATE_ACQUIRE, .items = &items[opened], .count = 1};
    exchanges[opened] = tidegate_exchange_open(&call, &error);
    if (!exchanges[opened])
      break;
  }
  tg_blocking_carry(limiter->store->backend, exchanges, opened);
  for (size_t i = 0; i < opened; i++) {
    tidegate_exchange_finish(exchanges[i], &results[i], &error);
    tidegate_exchange_close(exchanges[i]);
  }
  return error.status;
}

static tidegate_status acquire_batch(tidegate_limiter *limiter, const tidegate_request *requests,
                                     size_t count, tidegate_result *results) {
  const tg_redis *redis = limiter->store->backend;
  tidegate_status status = redis->blocking ? TIDEGATE_OK : TIDEGATE_ERR_UNSUPPORTED;
  for (size_t done = 0; done < count && status == TIDEGATE_OK; done += TIDEGATE_MOST_JOINED)
    status = acquire_pipelined(
        limiter, requests + done,
        count - done < TIDEGATE_MOST_JOINED ? count - done : TIDEGATE_MOST_JOINED, results + done);
  return status;
}

static void digest(const tidegate_store *store, const void *key, size_t length,
                   unsigned char bytes[TIDEGATE_DIGEST_SIZE]) {
  (void)store;
  tg_blake2b(key, length, bytes);
}

static bool keep(tidegate_store *store, tg_note_kind kind, const tidegate_note *note) {
  return tg_outbox_keep(&((tg_redis *)store->backend)->outbox, kind, note);
}

static tidegate_status ask(tg_question *question, tidegate_error *error) {
  tg_redis *redis = question->query.store->backend;
  if (!redis->blocking)
    return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "a carried store takes queries as exchanges");
  return carry(redis, tg_admin_call_open(question), &(tidegate_result){0}, error);
}

static bool may_block(tidegate_store *store, uint64_t name_bit) {
  return !tg_outbox_trusts_cache(&((tg_redis *)store->backend)->outbox, store, tg_os_steady()) ||
         tg_blocks_may_have_any(store->blocks->table, name_bit);
}

static void tend(tidegate_store *store) {
  tg_redis *redis = store->backend;
  if (redis->blocking && (tg_journal_is_pending(&redis->journal) || redis->outbox.needed_at ||
                          tg_permits_count(&redis->permits)))
    tg_blocking_probe(redis);
}

static tidegate_status keep_renewed(const tg_plan *plan) {
  tg_key keys[TIDEGATE_MAX_CALL_LIMITS];
  tg_keys_make(plan, keys);
  return tg_fallback_keep_permit(plan->store->backend, plan, keys, TIDEGATE_FOREVER)
             ? TIDEGATE_OK
             : TIDEGATE_ERR_MEMORY;
}

static void count(tidegate_store *store, tidegate_stats *stats) {
  tg_redis *redis = store->backend;
  stats->unsent = tg_journal_count(&redis->journal);
  stats->unsent_notes = redis->outbox.count;
  stats->follows_blocks = redis->outbox.needed_at;
  stats->permits = tg_permits_count(&redis->permits);
}

static void close_backend(tidegate_store *store) {
  tg_redis *redis = store->backend;
  tg_blocking_close(redis);
  tg_servers_close(redis->servers);
  tg_permits_close(&redis->permits);
  tg_outbox_close(&redis->outbox);
  free(redis->denials.slots);
  free(redis);
}

static const tg_store_kind kind = {.decide = decide,
                                   .acquire_batch = acquire_batch,
                                   .digest = digest,
                                   .keep = keep,
                                   .ask = ask,
                                   .may_block = may_block,
                                   .tend = tend,
                                   .keep_renewed = keep_renewed,
                                   .count = count,
                                   .close = close_backend,
                                   .remote = true};

const tidegate_endpoint *tidegate_store_endpoint(const tidegate_store *store) {
  const tg_redis *redis = tg_redis_of(store);
  return redis ? &redis->settings.endpoint : NULL;
}

static tidegate_status set_prefix(tg_redis *redis, tidegate_error *error) {
  char isolation[TG_ISOLATION_LENGTH + 1] = "";
  if (redis->store->options.isolated) {
    uint64_t words[2];
    tidegate_status status = tg_os_random(words, sizeof words, error);
    if (status != TIDEGATE_OK)
      return status;
    snprintf(isolation, sizeof isolation, "isolated:%016" PRIx64 "%016" PRIx64 ":", words[0],
             words[1]);
  }
  redis->prefix_length = (size_t)snprintf(redis->prefix, sizeof redis->prefix, "%s%s",
                                          redis->settings.prefix, isolation);
  return TIDEGATE_OK;
}

/* The URL has options and a password that may differ between stores with the same state. */
static uint64_t scope_of(const tg_redis *redis) {
  const tg_settings *settings = &redis->settings;
  const char *master = settings->master ? settings->master : "";
  tg_secret secret = {{(uint64_t)settings->endpoint.database,
                       tg_siphash(&(tg_secret){{0}}, master, strlen(master))}};
  secret.words[0] = tg_siphash(&secret, redis->prefix, redis->prefix_length);
  uint64_t scope = 0;
  for (const tg_location *seed = settings->seeds; seed < settings->seeds + settings->seed_count;
       seed++) {
    char text[TG_LOCATION_TEXT_SIZE];
    tg_location_format(seed, text);
    scope += tg_siphash(&secret, text, strlen(text));
  }
  return scope;
}

tidegate_status tg_redis_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  tg_redis *redis = calloc(1, sizeof *redis);
  if (!redis)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  redis->store = store;
  redis->permits.mutex = redis->outbox.mutex = redis->denials.mutex =
      (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  store->kind = &kind;
  store->backend = redis;
  tidegate_status status = tg_settings_read(&redis->settings, url, error);
  if (status == TIDEGATE_OK)
    status = set_prefix(redis, error);
  if (status == TIDEGATE_OK && !store->options.carried)
    status = tg_blocking_open(redis, error);
  if (status != TIDEGATE_OK)
    return status;
  store->scope = scope_of(redis);
  redis->is_sharded = redis->settings.layout == TG_CLUSTER;
  redis->inspection = redis->settings.layout == TG_SINGLE ? TG_UNINSPECTED : TG_SOUND;
  redis->servers = tg_servers_open(store, &redis->settings);
  return redis->servers ? TIDEGATE_OK : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
}

tidegate_status tg_redis_start(tidegate_store *store, tidegate_error *error) {
  tg_redis *redis = store->backend;
  redis->journal.store = store;
  redis->journal.table = store->journal->table;
  redis->offset = tg_os_unix_time() + *tg_journal_skew(&redis->journal) - tg_outage_steady(store);
  tg_block_cache_open(store);
  return redis->blocking ? tg_blocking_start(redis, error) : TIDEGATE_OK;
}
