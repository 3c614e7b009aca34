/* The library's own carrier. A build without it has absent.c instead. */
#ifndef TG_REDIS_CARRIER_H
#define TG_REDIS_CARRIER_H

#include "redis/backend.h"

/* Exchanges that one tg_transport_carry takes. */
#define TG_PIPELINE TIDEGATE_MOST_JOINED

/* Sets `redis->transport`. */
tidegate_status tg_transport_open(tg_redis *redis, tidegate_error *error);

/* Carries exchanges until they have no more to send, with one pipeline to each server. */
void tg_transport_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count);

/* Carries a probe that is due or under way, for up to the store's timeout. */
void tg_transport_probe(tg_redis *redis);

void tg_transport_close(tg_redis *redis);

#endif
