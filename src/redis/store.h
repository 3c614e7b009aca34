#ifndef TG_REDIS_STORE_H
#define TG_REDIS_STORE_H

#include "store/store.h"
#include "store/url.h"

tidegate_status tg_redis_open(tidegate_store *store, tg_url *url, tidegate_error *error);

/* Follows that, once the store has its fallback, journal and blocks. */
tidegate_status tg_redis_start(tidegate_store *store, tidegate_error *error);

#endif
