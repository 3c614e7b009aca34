#include "redis/store.h"

#include "core/error.h"

tidegate_status tg_redis_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  (void)store;
  (void)url;
  return tg_fail_plainly(error, TIDEGATE_ERR_UNSUPPORTED);
}
