/* For builds without hiredis and OpenSSL, in which only a carried store can open. */
#include "core/error.h"
#include "redis/carrier.h"

tidegate_status tg_transport_open(tg_redis *redis, tidegate_error *error) {
  (void)redis;
  return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED,
                 "this build of tidegate cannot connect to Redis: TIDEGATE_REDIS was off");
}

void tg_transport_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {
  (void)redis, (void)exchanges, (void)count;
}

void tg_transport_probe(tg_redis *redis) {
  (void)redis;
}

void tg_transport_close(tg_redis *redis) {
  (void)redis;
}
