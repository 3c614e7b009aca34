/* The memory and shared stores, which differ only in where their table lies. */
#ifndef TG_LOCAL_LOCAL_H
#define TG_LOCAL_LOCAL_H

#include "store/store.h"
#include "store/url.h"

#define TG_MIN_MEMORY ((size_t)32 << 10)
#define TG_MAX_MEMORY ((size_t)1 << 40)

/* `store->options.max_memory` is 0 for the default. */
tidegate_status tg_memory_open(tidegate_store *store, tg_url *url, tidegate_error *error);
tidegate_status tg_shared_open(tidegate_store *store, tg_url *url, tidegate_error *error);

/* Gives the store a table with no memory. Closing the store frees whatever that gets. */
tidegate_status tg_local_begin(tidegate_store *store, tidegate_error *error);

/* Once the table is attached. */
tidegate_status tg_local_join(tidegate_store *store, tidegate_error *error);

/* The bytes to which a new table may grow. `room` is its file system's size, or SIZE_MAX. */
size_t tg_local_cap(const tidegate_store_options *options, size_t room);

/* Whether a new file belongs in RAM, and not in that directory. A container's /dev/shm is often too
 * small for one. Linux only. */
bool tg_local_prefers_ram(const tidegate_store_options *options, const char *directory);

/* Whether any other store, of any process, has this one's file open. */
bool tg_local_has_other_users(const tidegate_store *store);

/* Gives the limiter the fast path, if it can use that. */
void tg_local_choose_path(tidegate_limiter *limiter);

/* ---- fast_path.c ---- */

/* The fast path for any rule and any items: an acquire that books nothing, with no need to make
 * room. It gives the results of tg_table_decide, and leaves anything unusual to that. */

/* The call need not have been checked, but is of this release's size and has a first limiter with a
 * table. False if nothing was done. `clock` may then have been read. */
bool tg_fast_acquire_all(const tidegate_call *call, tg_clock *clock, tidegate_result *result);

tg_acquire_function tg_fast_acquire;

/* The same for the permit of one rule. Sets `remaining` under its cap. */
bool tg_fast_release(const tidegate_item *item, tidegate_permit *permit, int64_t *remaining);

#endif
