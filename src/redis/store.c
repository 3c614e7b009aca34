#include "redis/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "os/os.h"
#include "redis/exchange.h"
#include "redis/lock.h"
#include "redis/transport/transport.h"

static tidegate_status decide(tidegate_store *store, tg_plan *plan, tidegate_result *result,
                              tidegate_error *error) {
  tg_redis *redis = store->backend;
  if (!redis->transport)
    return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "a carried store takes calls as exchanges");
  tidegate_exchange exchange;
  tg_exchange_start(&exchange, redis, plan);
  tg_transport_carry(redis, &(tidegate_exchange *){&exchange}, 1);
  tg_exchange_end(&exchange);
  return tg_sequence_outcome(&exchange.sequence, result, error);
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

static void close_backend(tidegate_store *store) {
  tg_redis *redis = store->backend;
  tg_transport_close(redis);
  tg_servers_close(redis->servers);
  free(redis);
}

static const tg_store_kind kind = {
    .decide = decide, .acquire_batch = acquire_batch, .close = close_backend, .remote = true};

tg_redis *tg_redis_of(const tidegate_store *store) {
  return store && store->kind == &kind ? store->backend : NULL;
}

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

static tidegate_status set_up(tg_redis *redis, tg_url *url, tidegate_error *error) {
  tidegate_status status = tg_settings_read(&redis->settings, url, error);
  if (status == TIDEGATE_OK)
    status = set_prefix(redis, error);
  if (status != TIDEGATE_OK)
    return status;
  redis->servers = tg_servers_open(redis->store, &redis->settings);
  if (!redis->servers)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  return redis->store->options.carried ? TIDEGATE_OK : tg_transport_open(redis, error);
}

tidegate_status tg_redis_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  tg_redis *redis = tg_redis_lock_prepare() ? calloc(1, sizeof *redis) : NULL;
  if (!redis)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  redis->store = store;
  store->kind = &kind;
  store->backend = redis;
  tidegate_status status = set_up(redis, url, error);
  if (status != TIDEGATE_OK)
    close_backend(store);
  return status;
}
