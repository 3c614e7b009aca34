/* The `backend` of a Redis store. */
#ifndef TG_REDIS_BACKEND_H
#define TG_REDIS_BACKEND_H

#include "base/error.h"
#include "local/outage.h"
#include "os/os.h"
#include "redis/notes/notes.h"
#include "redis/outage/outage.h"
#include "redis/topology/topology.h"

/* What an isolated store adds to its prefix: "isolated:", 32 random hex digits and a colon. */
#define TG_ISOLATION_LENGTH 42

/* A proxy that sends a script to the server of its first key would give other keys a second state.
 * So no calls are joined until a first visit has shown that there is none. */
typedef enum tg_inspection { TG_UNINSPECTED, TG_SOUND, TG_SPLITS_SCRIPTS } tg_inspection;

/* Calls that keep being denied, each with the last reply of Redis, from which its repeats are
 * denied without asking. Any thread may use it. */
typedef struct tg_denial_cache {
  pthread_mutex_t mutex;
  struct tg_cached_denial *_Atomic slots; /* NULL until there is a denial */
} tg_denial_cache;

struct tg_redis {
  tg_fork_hook hook; /* first, so that it is its store */
  tidegate_store *store;
  tg_settings settings;
  tg_servers servers;
  _Atomic tg_inspection inspection;
  atomic_bool is_sharded; /* so the keys of one command must have one tag */
  atomic_bool has_worked; /* some server has run a script */
  atomic_bool has_warned_of_eviction;
  struct tg_blocking *blocking; /* NULL if the caller carries the commands */
  tg_journal journal;
  tg_journal permits;       /* the renewals of those that the process keeps from lapsing */
  _Atomic int64_t renew_at; /* them all together, by the steady clock */
  tg_outbox outbox;
  tg_denial_cache denials;
  _Atomic int64_t offset; /* the server's clock less tg_outage_steady, by its replies */
  size_t prefix_length;
  char prefix[TG_MAX_PREFIX + TG_ISOLATION_LENGTH + 1];
};

/* Opening is followed by starting, once the store has its fallback, journal and blocks. */
tidegate_status tg_redis_open(tidegate_store *store, tg_url *url, tidegate_error *error);
tidegate_status tg_redis_start(tidegate_store *store, tidegate_error *error);

/* tidegate_perform, or with no `call`, tidegate_ask. */
tidegate_status tg_redis_perform(tidegate_store *store, const tidegate_call *call,
                                 const tidegate_query *query, tidegate_result *result,
                                 tidegate_error *error);

/* NULL unless the store is Redis. */
static inline tg_redis *tg_redis_of(const tidegate_store *store) {
  return store && store->kind->remote ? store->backend : NULL;
}

static inline bool tg_redis_require(const tidegate_store *store, tidegate_error *error) {
  return store->kind->remote ||
         !tg_fail(error, TIDEGATE_ERR_ARGUMENT, "an exchange needs a Redis store");
}

static inline void tg_redis_renew_soon(tg_redis *redis) {
  redis->renew_at =
      tg_min(redis->renew_at, tg_os_steady() + tidegate_store_tend_interval(redis->store));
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

/* The calls that wait for Redis, in transport/. Once the store is whole, starting tries its
 * settings. Carrying takes up to TIDEGATE_MOST_JOINED exchanges until they have no more to send.
 * With none, it takes the probes that are due or under way, for up to the store's timeout. */
tidegate_status tg_blocking_open(tg_redis *redis, tidegate_error *error);
tidegate_status tg_blocking_start(tg_redis *redis, tidegate_error *error);
void tg_blocking_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count);
void tg_blocking_close(tg_redis *redis);

#endif
