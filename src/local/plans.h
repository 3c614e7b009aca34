/* A plan, carried out on a store's table. `depth` says whose: 0 for the plan's own store, 1 for its
 * fallback, and so on. */
#ifndef TG_LOCAL_PLANS_H
#define TG_LOCAL_PLANS_H

#include "store/plan.h"
#include "table/decide.h"

/* Sets the job's targets. Its decision has the plan's checks, or copies. If that takes a permit,
 * the plan's says where. */
tidegate_status tg_local_run(tg_plan *plan, unsigned depth, tg_job *job, tidegate_result *result,
                             tidegate_error *error);

/* Sets each check's `before` and records, as well as can be done without a lock. */
void tg_local_read_unlocked(tg_plan *plan, unsigned depth);

/* Takes the plan's permit, even past its caps, unless a table counts it already. */
tidegate_status tg_local_renew(tg_plan *plan, tidegate_error *error);

/* Frees the plan's permit in the table that counts it, if any: now, or with a later call. */
tidegate_status tg_local_release(tg_plan *plan, tidegate_result *result, tidegate_error *error);

void tg_local_make_late_releases(tidegate_store *store);
void tg_local_drop_late_releases(tidegate_store *store);

/* Fails with ERR_UNAVAILABLE, and tells of a new stall. */
tidegate_status tg_local_stalled(const tidegate_store *store, tg_lock_outcome stall,
                                 tidegate_error *error);

#endif
