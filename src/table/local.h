/* The memory and shared stores, which differ only in where their table lies. */
#ifndef TG_TABLE_LOCAL_H
#define TG_TABLE_LOCAL_H

#include "limiter/store.h"
#include "table/table.h"

#define TG_MIN_MEMORY ((size_t)32 << 10)
#define TG_MAX_MEMORY ((size_t)1 << 40)

/* `store->options.max_memory` is 0 for the default size. */
tidegate_status tg_memory_open(tidegate_store *store, tg_url *url, tidegate_error *error);
tidegate_status tg_shared_open(tidegate_store *store, tg_url *url, tidegate_error *error);

/* Gives `store` a copy of `table`, which is mapped from `file`, or from no file if that is -1. The
 * store then owns both. On failure, they stay the caller's. */
tidegate_status tg_local_adopt(tidegate_store *store, const tg_table *table, int file,
                               tidegate_error *error);

tidegate_status tg_local_clear(tidegate_store *store, tidegate_error *error);

/* The caller's clock if there is one, else the table's. */
int64_t tg_local_now(const tidegate_store *store);

/* The hot path, if the limiter has one limit on a table that keeps its own time. Else NULL. */
const tg_path *tg_direct_path(const tidegate_limiter *limiter);

#endif
