#ifndef TG_REDIS_TRANSPORT_SWEEP_H
#define TG_REDIS_TRANSPORT_SWEEP_H

#include "redis/backend.h"
#include "redis/transport/pool.h"

/* Removes an isolated store's keys from the servers that answer. Any others expire. */
void tg_sweep(tg_redis *redis, tg_pool *pool);

#endif
