/* What happens when a store is out of reach, and what its fallback learns beforehand. */
#ifndef TG_LOCAL_OUTAGE_H
#define TG_LOCAL_OUTAGE_H

#include "store/plan.h"

/* The strictest on_failure of the plan's limiters. */
tg_on_failure tg_outage_on_failure(const tg_plan *plan);

/* Decides by that. With `is_refused`, a request that it would allow is unavailable instead. Where
 * there is no policy to apply, returns ERR_UNAVAILABLE and leaves `error` as the store set it. */
tidegate_status tg_outage_decide(tg_plan *plan, bool is_refused, tidegate_result *result,
                                 tidegate_error *error);

/* Gives the fallback, if any, the states that a decision left, and has it count a new permit. See
 * tg_job for `only_raised`. */
void tg_outage_prepare(tg_plan *plan, const tidegate_result *result, uint64_t only_raised);

/* The time by which the policy would decide. */
int64_t tg_outage_now(const tidegate_store *store, tg_clock *clock);

/* The time from which a foreign clock's `offset` counts. */
int64_t tg_outage_steady(const tidegate_store *store);

#endif
