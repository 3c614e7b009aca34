/* Opening and closing stores. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/error.h"
#include "core/sized.h"
#include "limiter/calls.h"
#include "limiter/fallback.h"
#include "limiter/waiter.h"
#include "local/local.h"
#include "redis/backend.h"
#include "rule/scan.h"

#define DEFAULT_TIMEOUT (250 * INT64_C(1000))
#define DEFAULT_PERMIT_TTL (30 * TIDEGATE_SECOND)

const char *tidegate_version(void) {
  return TIDEGATE_VERSION;
}

static tidegate_status parse_size(const char *text, size_t *size, tidegate_error *error) {
  static const struct {
    const char *name;
    size_t bytes;
  } units[] = {{"", 1},
               {"B", 1},
               {"KiB", 1 << 10},
               {"MiB", 1 << 20},
               {"GiB", 1 << 30},
               {"TiB", (size_t)1 << 40},
               {"kB", 1000},
               {"MB", 1000000},
               {"GB", 1000000000},
               {"TB", 1000000000000}};
  char *unit;
  unsigned long long number = strtoull(text, &unit, 10);
  for (size_t i = 0; tg_is_digit(*text) && i < sizeof units / sizeof *units; i++)
    if (strcasecmp(unit, units[i].name) == 0) {
      /* 0 would ask for the default. */
      *size = number && number <= TG_MAX_MEMORY / units[i].bytes ? number * units[i].bytes : 1;
      return TIDEGATE_OK;
    }
  return tg_fail(error, TIDEGATE_ERR_URL,
                 "bad store URL: max_memory \"%.40s\" is not a size such as 48MiB", text);
}

static tidegate_status take_size(tidegate_store *store, tg_url *url, tidegate_error *error) {
  size_t *size = &store->options.max_memory;
  const char *text = tg_url_take(url, "max_memory");
  if (text && parse_size(text, size, error) != TIDEGATE_OK)
    return TIDEGATE_ERR_URL;
  if (*size && (*size < TG_MIN_MEMORY || *size > TG_MAX_MEMORY))
    return tg_fail(error, TIDEGATE_ERR_URL, "max_memory must be between 32KiB and 1TiB");
  return TIDEGATE_OK;
}

/* `duration` starts as the default. */
static tidegate_status take_duration(tg_url *url, const char *name, int64_t least,
                                     int64_t *duration, tidegate_error *error) {
  const char *text = tg_url_take(url, name);
  tidegate_error cause;
  if (text && tidegate_duration_parse(text, duration, &cause) != TIDEGATE_OK)
    return tg_fail(error, TIDEGATE_ERR_URL, "bad store URL: %s: %s", name, cause.message);
  if (*duration < least || *duration > 3600 * TIDEGATE_SECOND)
    return tg_fail(error, TIDEGATE_ERR_URL, "bad store URL: %s must be between %dms and 1h", name,
                   (int)(least / 1000));
  return TIDEGATE_OK;
}

static tidegate_status take_policy(tidegate_store *store, tg_url *url, tidegate_error *error) {
  const char *text = tg_url_take(url, "on_failure");
  return tg_policy_parse(text, &store->on_failure)
             ? TIDEGATE_OK
             : tg_fail(error, TIDEGATE_ERR_URL,
                       "bad store URL: on_failure \"%.40s\" is not local, allow or deny", text);
}

static tidegate_status open_url(tidegate_store *store, tg_url *url, tidegate_store *fallback,
                                tidegate_error *error) {
  bool shared = strcmp(url->scheme, "shared") == 0;
  bool memory = strcmp(url->scheme, "memory") == 0;
  bool redis = strncmp(url->scheme, "redis", 5) == 0 || strncmp(url->scheme, "valkey", 6) == 0;
  if (!shared && !memory && !redis)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "bad store URL: unknown scheme \"%.30s\"; use memory, shared or redis",
                   url->scheme);
  /* While a file's lock is stuck, there is no second store that all its users would share. A
   * program that has no fallback at all gets an error. */
  store->on_failure =
      shared && !fallback && !store->options.one_shot ? TG_POLICY_DENY : TG_POLICY_LOCAL;
  if (take_size(store, url, error) != TIDEGATE_OK ||
      take_duration(url, "timeout", 1000, &store->timeout, error) != TIDEGATE_OK ||
      take_duration(url, "permit_ttl", 100000, &store->permit_ttl, error) != TIDEGATE_OK ||
      take_policy(store, url, error) != TIDEGATE_OK)
    return TIDEGATE_ERR_URL;
  store->url = strdup(url->shown);
  if (!store->url)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (!redis) {
    const char *prefix = tg_url_take(url, "prefix");
    if (prefix && !(store->prefix = strdup(prefix)))
      return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  }
  if (memory)
    return tg_memory_open(store, url, error);
  if (fallback)
    atomic_fetch_add(&fallback->references, 1);
  store->options.fallback = fallback;
  store->owns_fallback = !fallback;
  tidegate_status status =
      shared ? tg_fallback_open_private(store, error) : tg_redis_open(store, url, error);
  if (status == TIDEGATE_OK)
    status = shared ? tg_shared_open(store, url, error) : tg_fallback_open(store, error);
  return status == TIDEGATE_OK && redis ? tg_redis_start(store, error) : status;
}

tidegate_store *tidegate_store_open_with(const char *url, const tidegate_store_options *options,
                                         tidegate_error *error) {
  tidegate_store_options given;
  bool is_sized = tg_sized_read(&given, sizeof given, options);
  const char *fault = !url        ? "the store URL is missing"
                      : !is_sized ? "options.size is not set"
                      : given.fallback && !given.fallback->table
                          ? "the fallback must be a memory or shared store"
                          : NULL;
  if (fault) {
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "%s", fault);
    return NULL;
  }
  tg_url parts;
  if (tg_url_parse(url, &parts, error) != TIDEGATE_OK)
    return NULL;
  tidegate_store *store = tg_fork_watch() ? malloc(sizeof *store) : NULL;
  if (!store) {
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  *store = (tidegate_store){.options = given,
                            .advert.number = -1,
                            .timeout = DEFAULT_TIMEOUT,
                            .permit_ttl = DEFAULT_PERMIT_TTL,
                            .released = tg_permit_released,
                            .open_override = tg_override_open,
                            .references = 1};
  store->options.fallback = NULL;
  if (given.state_directory && !(store->options.state_directory = strdup(given.state_directory)))
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  else if (open_url(store, &parts, given.fallback, error) == TIDEGATE_OK)
    return store;
  tidegate_store_close(store);
  return NULL;
}

void tidegate_store_close(tidegate_store *store) {
  if (!store || atomic_fetch_sub(&store->references, 1) > 1)
    return;
  if (store->kind)
    store->kind->close(store);
  tidegate_store_close(store->options.fallback);
  tidegate_store_close(store->blocks);
  tidegate_store_close(store->journal);
  tidegate_store_close(store->permits);
  tg_descriptor_close(&store->advert);
  free((char *)store->options.state_directory);
  free(store->prefix);
  free(store->url);
  free(store);
}

tidegate_store *tidegate_store_open(const char *url, tidegate_error *error) {
  return tidegate_store_open_with(url, NULL, error);
}

const char *tidegate_store_url(const tidegate_store *store) {
  return store ? store->url : "";
}

bool tidegate_store_is_remote(const tidegate_store *store) {
  return store && store->kind->remote;
}

void tidegate_store_tend(tidegate_store *store) {
  for (; store; store = store->options.fallback)
    store->kind->tend(store);
}

tidegate_status tidegate_store_clear(tidegate_store *store, tidegate_error *error) {
  if (!store || !store->table)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "only a memory or shared store can be cleared");
  return tg_local_clear(store, error);
}

tidegate_status tidegate_store_stats(tidegate_store *store, tidegate_stats *stats) {
  if (!store)
    return TIDEGATE_ERR_ARGUMENT;
  tidegate_stats own = {.degraded = atomic_load(&store->degraded)};
  store->kind->count(store, &own);
  return tg_sized_write(stats, &own, sizeof own) ? TIDEGATE_OK : TIDEGATE_ERR_ARGUMENT;
}

int64_t tidegate_store_tend_interval(const tidegate_store *store) {
  return store ? tg_min(store->permit_ttl / 6, TIDEGATE_SECOND / 4) : 0;
}

int64_t tidegate_store_permit_ttl(const tidegate_store *store) {
  return store ? store->permit_ttl : 0;
}
