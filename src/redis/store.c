#include "redis/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "local/blocks.h"
#include "os/os.h"
#include "redis/carrier.h"
#include "redis/exchange.h"

static tidegate_status decide(tg_plan *plan, tidegate_result *result, tidegate_error *error) {
  tg_redis *redis = plan->store->backend;
  if (!redis->transport)
    return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "a carried store takes calls as exchanges");
  tidegate_exchange exchange;
  tg_sequence sequence;
  tg_exchange_start(&exchange, &sequence, plan);
  tg_transport_carry(redis, &(tidegate_exchange *){&exchange}, 1);
  tidegate_status status = tg_sequence_finish(&sequence, result, error);
  tg_exchange_end(&exchange);
  return status;
}

/* Takes at most TG_PIPELINE requests. */
static tidegate_status acquire_pipelined(tidegate_limiter *limiter,
                                         const tidegate_request *requests, size_t count,
                                         tidegate_result *results) {
  tidegate_item items[TG_PIPELINE];
  tidegate_exchange *exchanges[TG_PIPELINE];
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
  tg_transport_carry(limiter->store->backend, exchanges, opened);
  for (size_t i = 0; i < opened; i++) {
    tidegate_exchange_finish(exchanges[i], &results[i], &error);
    tidegate_exchange_close(exchanges[i]);
  }
  return error.status;
}

static tidegate_status acquire_batch(tidegate_limiter *limiter, const tidegate_request *requests,
                                     size_t count, tidegate_result *results) {
  const tg_redis *redis = limiter->store->backend;
  tidegate_status status = redis->transport ? TIDEGATE_OK : TIDEGATE_ERR_UNSUPPORTED;
  for (size_t done = 0; done < count && status == TIDEGATE_OK; done += TG_PIPELINE)
    status =
        acquire_pipelined(limiter, requests + done,
                          count - done < TG_PIPELINE ? count - done : TG_PIPELINE, results + done);
  return status;
}

static void digest(const tidegate_store *store, const void *key, size_t length,
                   unsigned char bytes[TIDEGATE_DIGEST_SIZE]) {
  (void)store;
  tg_blake2b(key, length, bytes);
}

static bool keep(tidegate_store *store, tg_note_kind kind, const tidegate_note *note) {
  return tg_redis_notes_keep(&((tg_redis *)store->backend)->notes, kind, note);
}

static tidegate_status ask(tg_question *question, tidegate_error *error) {
  tg_redis *redis = question->query.store->backend;
  if (!redis->transport)
    return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "a carried store takes queries as exchanges");
  tidegate_exchange exchange;
  tg_exchange_start_question(&exchange, question);
  tg_transport_carry(redis, &(tidegate_exchange *){&exchange}, 1);
  tidegate_status status = tg_exchange_answer(&exchange, error);
  tg_exchange_end(&exchange);
  return status;
}

static bool may_block(tidegate_store *store, uint64_t name_bit) {
  return !tg_redis_notes_suffice(&((tg_redis *)store->backend)->notes, tg_os_steady()) ||
         tg_blocks_may_have_any(store->blocks->table, name_bit);
}

static void tend(tidegate_store *store) {
  tg_redis *redis = store->backend;
  if (redis->transport && (tg_backlog_unsent(&redis->backlog) || redis->notes.needed_at))
    tg_transport_probe(redis);
}

static void count(tidegate_store *store, tidegate_stats *stats) {
  tg_redis *redis = store->backend;
  stats->unsent = tg_backlog_unsent(&redis->backlog);
  stats->unsent_notes = redis->notes.unsent_count;
  stats->follows_blocks = redis->notes.needed_at;
}

static void close_backend(tidegate_store *store) {
  tg_redis *redis = store->backend;
  tg_transport_close(redis);
  tg_servers_close(redis->servers);
  tg_backlog_close(&redis->backlog);
  tg_redis_notes_close(&redis->notes);
  free(redis->pushers.slots);
  free(redis);
}

static const tg_store_kind kind = {.decide = decide,
                                   .acquire_batch = acquire_batch,
                                   .digest = digest,
                                   .keep = keep,
                                   .ask = ask,
                                   .may_block = may_block,
                                   .tend = tend,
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

static tidegate_status set_up(tg_redis *redis, tg_url *url, tidegate_error *error) {
  tidegate_status status = tg_settings_read(&redis->settings, url, error);
  if (status == TIDEGATE_OK)
    status = set_prefix(redis, error);
  if (status != TIDEGATE_OK)
    return status;
  redis->store->scope = scope_of(redis);
  redis->offset = tg_os_unix_time() - tg_outage_steady(redis->store);
  redis->servers = tg_servers_open(redis->store, &redis->settings);
  if (!redis->servers)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  return redis->store->options.carried ? TIDEGATE_OK : tg_transport_open(redis, error);
}

tidegate_status tg_redis_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  tg_redis *redis = calloc(1, sizeof *redis);
  if (!redis)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  redis->store = store;
  redis->backlog.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  redis->notes.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  redis->notes.copy.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  redis->pushers.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  store->kind = &kind;
  store->backend = redis;
  return set_up(redis, url, error);
}
