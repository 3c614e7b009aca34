/* For builds without hiredis, c-ares and OpenSSL, in which only a carried store can open. */
#include "redis/backend.h"

tidegate_status tg_blocking_open(tg_redis *redis, tidegate_error *error) {
  (void)redis;
  return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED,
                 "this build of tidegate cannot connect to Redis: TIDEGATE_REDIS was off");
}

tidegate_status tg_blocking_start(tg_redis *redis, tidegate_error *error) {
  return tg_blocking_open(redis, error);
}

tidegate_transport *tidegate_transport_open(tidegate_store *store, tidegate_watch *watch,
                                            void *context, tidegate_error *error) {
  (void)store, (void)watch, (void)context;
  tg_blocking_open(NULL, error);
  return NULL;
}

/* With nothing open, there is nothing for the rest to do. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
void tg_blocking_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {}
void tg_blocking_close(tg_redis *redis) {}
void tidegate_transport_close(tidegate_transport *transport) {}
void tidegate_transport_submit(tidegate_transport *transport, tidegate_task *task) {}
void tidegate_transport_ready(tidegate_transport *transport, int descriptor) {}
void tidegate_transport_wait(tidegate_transport *transport, const int *others, size_t count,
                             int64_t timeout) {}

size_t tidegate_transport_pending(const tidegate_transport *transport) {
  return 0;
}

int64_t tidegate_transport_run(tidegate_transport *transport) {
  return TIDEGATE_FOREVER;
}
