/* The `backend` of a Redis store. */
#ifndef TG_REDIS_BACKEND_H
#define TG_REDIS_BACKEND_H

#include "redis/servers.h"

/* What an isolated store adds to its prefix: "isolated:", 32 random hex digits and a colon. */
#define TG_ISOLATION_LENGTH 42

typedef struct tg_redis {
  tidegate_store *store;
  tg_settings settings;
  tg_servers *servers;
  struct tg_transport *transport; /* NULL if the caller carries the commands */
  size_t prefix_length;
  char prefix[TG_MAX_PREFIX + TG_ISOLATION_LENGTH + 1];
} tg_redis;

/* NULL unless the store is Redis. */
tg_redis *tg_redis_of(const tidegate_store *store);

#endif
