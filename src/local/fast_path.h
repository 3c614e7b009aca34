/* The fast path for any rule and any items: an acquire that books nothing, on keys that are known.
 * It gives the results of tg_table_decide, and leaves anything unusual to that. */
#ifndef TG_LOCAL_FAST_PATH_H
#define TG_LOCAL_FAST_PATH_H

#include "store/store.h"

/* The call need not have been checked, but is of this release's size and has a first limiter with a
 * table. False if nothing was done. `clock` may then have been read. */
bool tg_fast_acquire_all(const tidegate_call *call, tg_clock *clock, tidegate_result *result);

tg_acquire_function tg_fast_acquire;

/* The same for the permit of one rule. Sets `remaining` under its cap. */
bool tg_fast_release(const tidegate_item *item, tidegate_permit *permit, int64_t *remaining);

#endif
