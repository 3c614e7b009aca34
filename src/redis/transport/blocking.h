/* The calls that wait for Redis, as a small loop over a transport. A build without the transport
 * has absent.c instead. */
#ifndef TG_REDIS_TRANSPORT_BLOCKING_H
#define TG_REDIS_TRANSPORT_BLOCKING_H

#include "redis/backend.h"

/* Sets `redis->blocking`. Once the store is whole, starting tries its settings. */
tidegate_status tg_blocking_open(tg_redis *redis, tidegate_error *error);
tidegate_status tg_blocking_start(tg_redis *redis, tidegate_error *error);

/* Carries up to TIDEGATE_MOST_JOINED exchanges until they have no more to send. */
void tg_blocking_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count);

/* Carries the probes that are due or under way, for up to the store's timeout. */
void tg_blocking_probe(tg_redis *redis);

void tg_blocking_close(tg_redis *redis);

#endif
