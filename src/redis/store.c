/* Opening a Redis store, and its members of tg_store_kind. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "local/blocks.h"
#include "redis/backend.h"

tidegate_status tg_redis_perform(tidegate_store *store, const tidegate_call *call,
                                 const tidegate_query *query, tidegate_result *result,
                                 tidegate_error *error) {
  tg_redis *redis = store->backend;
  if (!redis->blocking)
    return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "a carried store takes calls as exchanges");
  tidegate_error fault;
  tidegate_exchange *exchange =
      call ? tidegate_exchange_open(call, &fault) : tidegate_exchange_open_query(query, &fault);
  if (!exchange)
    return tg_fail(error, fault.status, "%s", fault.message);
  tg_blocking_carry(redis, &exchange, 1);
  tidegate_status status = tidegate_exchange_finish(exchange, result, error);
  tidegate_exchange_close(exchange);
  return status;
}

static tidegate_status acquire_batch(tidegate_limiter *limiter, const tidegate_request *requests,
                                     size_t count, tidegate_result *results) {
  tg_redis *redis = limiter->store->backend;
  tidegate_item items[TIDEGATE_MOST_JOINED];
  tidegate_exchange *exchanges[TIDEGATE_MOST_JOINED];
  tidegate_error error = {redis->blocking ? TIDEGATE_OK : TIDEGATE_ERR_UNSUPPORTED, ""};
  for (size_t done = 0, opened; done < count && !error.status; done += opened) {
    for (opened = 0; opened < TIDEGATE_MOST_JOINED && done + opened < count; opened++) {
      const tidegate_request *request = &requests[done + opened];
      items[opened] = (tidegate_item){limiter, request->key, request->key_length, request->cost};
      tidegate_call call = {.size = sizeof call, .items = &items[opened], .count = 1};
      if (!(exchanges[opened] = tidegate_exchange_open(&call, &error)))
        break;
    }
    tg_blocking_carry(redis, exchanges, opened);
    for (size_t i = 0; i < opened; i++) {
      tidegate_exchange_finish(exchanges[i], &results[done + i], &error);
      tidegate_exchange_close(exchanges[i]);
    }
  }
  return error.status;
}

static void digest(const tidegate_store *store, const void *key, size_t length,
                   unsigned char bytes[TIDEGATE_DIGEST_SIZE]) {
  (void)store;
  tg_blake2b(key, length, bytes);
}

static bool keep(tidegate_store *store, tg_note_kind kind, const tidegate_note *note) {
  return tg_outbox_keep(&((tg_redis *)store->backend)->outbox, kind, note);
}

static bool may_block(tidegate_store *store, const tidegate_item *item) {
  return !tg_outbox_trusts_cache(&((tg_redis *)store->backend)->outbox, store, tg_os_steady()) ||
         tg_blocks_may_have(store->blocks, item);
}

static void poll_store(tidegate_store *store) {
  tg_redis *redis = store->backend;
  if (redis->blocking &&
      (tg_journal_is_pending(&redis->journal) || redis->outbox.needed_at || *redis->permits.count))
    tg_blocking_carry(redis, NULL, 0);
}

static tidegate_status keep_renewed(const tg_plan *plan) {
  tg_key keys[TIDEGATE_MAX_CALL_LIMITS];
  tg_keys_make(plan, keys);
  return tg_fallback_keep_permit(plan->store->backend, plan, keys, TG_BEYOND) ? TIDEGATE_OK
                                                                              : TIDEGATE_ERR_MEMORY;
}

static void count(tidegate_store *store, tidegate_stats *stats) {
  tg_redis *redis = store->backend;
  stats->unsent = *redis->journal.count;
  stats->is_down = redis->servers.outage_told;
  stats->unsent_notes = redis->outbox.count;
  stats->follows_blocks = redis->outbox.needed_at;
  stats->permits = *redis->permits.count;
}

static void close_backend(tidegate_store *store) {
  tg_redis *redis = store->backend;
  tg_blocking_close(redis);
  if (redis->hook.in_child)
    tg_fork_hook_remove(&redis->hook);
  tg_outbox_close(&redis->outbox);
  free(redis->servers.nodes);
  free(redis->denials.slots);
  free(redis);
}

static const tg_store_kind kind = {.acquire_batch = acquire_batch,
                                   .digest = digest,
                                   .keep = keep,
                                   .may_block = may_block,
                                   .poll = poll_store,
                                   .keep_renewed = keep_renewed,
                                   .count = count,
                                   .close = close_backend,
                                   .remote = true};

const tidegate_endpoint *tidegate_store_endpoint(const tidegate_store *store) {
  const tg_redis *redis = tg_redis_of(store);
  return redis ? &redis->settings.endpoint : NULL;
}

static tidegate_status set_prefix(tg_redis *redis, tidegate_error *error) {
  bool is_isolated = redis->store->options.isolated;
  uint64_t words[2] = {0};
  tidegate_status status = is_isolated ? tg_os_random(words, sizeof words, error) : TIDEGATE_OK;
  snprintf(redis->prefix, sizeof redis->prefix, "%sisolated:%016" PRIx64 "%016" PRIx64 ":",
           redis->settings.prefix, words[0], words[1]);
  redis->prefix_length = strlen(is_isolated ? redis->prefix : redis->settings.prefix);
  redis->prefix[redis->prefix_length] = '\0';
  return status;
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
  redis->outbox.mutex = redis->denials.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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
  bool is_open = tg_servers_open(&redis->servers, store, &redis->settings);
  return is_open ? TIDEGATE_OK : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
}

static void disown_permits(tg_fork_hook *hook) {
  ((tg_redis *)hook)->permits.mark++;
  *((tg_redis *)hook)->permits.count = 0;
}

tidegate_status tg_redis_start(tidegate_store *store, tidegate_error *error) {
  tg_redis *redis = store->backend;
  tg_journal_open(&redis->journal, store, store->journal->table);
  tg_journal_open(&redis->permits, store, store->permits->table);
  redis->hook.in_child = disown_permits;
  tg_fork_hook_add(&redis->hook);
  redis->offset = tg_os_unix_time() + *redis->journal.skew - tg_outage_steady(store);
  tg_block_cache_open(store);
  return redis->blocking ? tg_blocking_start(redis, error) : TIDEGATE_OK;
}
