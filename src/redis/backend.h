/* The `backend` of a Redis store. */
#ifndef TG_REDIS_BACKEND_H
#define TG_REDIS_BACKEND_H

#include "local/outage.h"
#include "redis/denial_cache.h"
#include "redis/notes/outbox.h"
#include "redis/outage/journal.h"
#include "redis/outage/permits.h"
#include "redis/topology/servers.h"

/* What an isolated store adds to its prefix: "isolated:", 32 random hex digits and a colon. */
#define TG_ISOLATION_LENGTH 42

/* A proxy that sends a script to the server of its first key would give other keys a second state.
 * So no calls are joined until a first visit has shown that there is none. */
typedef enum tg_inspection { TG_UNINSPECTED, TG_SOUND, TG_SPLITS_SCRIPTS } tg_inspection;

typedef struct tg_redis {
  tidegate_store *store;
  tg_settings settings;
  tg_servers *servers;
  _Atomic tg_inspection inspection;
  atomic_bool is_sharded; /* so the keys of one command must have one tag */
  atomic_bool has_worked; /* some server has run a script */
  atomic_bool has_warned_of_eviction;
  struct tg_blocking *blocking; /* NULL if the caller carries the commands */
  tg_journal journal;
  tg_permits permits;
  tg_outbox outbox;
  tg_denial_cache denials;
  _Atomic int64_t offset; /* the server's clock less tg_outage_steady, by its replies */
  size_t prefix_length;
  char prefix[TG_MAX_PREFIX + TG_ISOLATION_LENGTH + 1];
} tg_redis;

/* NULL unless the store is Redis. */
static inline tg_redis *tg_redis_of(const tidegate_store *store) {
  return store && store->kind->remote ? store->backend : NULL;
}

/* The supplied clock's time, or the server's as far as it is known. Makes `clock` follow that. */
static inline int64_t tg_redis_now(const tg_redis *redis, tg_clock *clock) {
  clock->is_foreign = true;
  clock->offset = clock->read ? 0 : redis->offset;
  return tg_outage_now(redis->store, clock);
}

static inline tg_moment tg_redis_moment(const tg_redis *redis, tg_clock *clock) {
  int64_t now = tg_redis_now(redis, clock);
  tg_clock own = *clock;
  own.is_foreign = false;
  return (tg_moment){now, tg_table_time(redis->journal.table, &own, 0)};
}

#endif
