/* What happens when a store is out of reach, and what its fallback learns beforehand. */
#ifndef TG_LOCAL_OUTAGE_H
#define TG_LOCAL_OUTAGE_H

#include "store/plan.h"

/* Decides by the store's on_failure policy. Where there is none to apply, returns ERR_UNAVAILABLE
 * and leaves `error` as the store set it. */
tidegate_status tg_outage_decide(tg_plan *plan, tidegate_result *result, tidegate_error *error);

/* Gives the fallback, if any, the states that a decision left, and has it count a new permit. */
void tg_outage_prepare(tg_plan *plan, const tidegate_result *result);

/* The time by which the policy would decide. */
int64_t tg_outage_now(const tidegate_store *store, tg_clock *clock);

/* The time from which a foreign clock's `offset` counts. */
int64_t tg_outage_steady(const tidegate_store *store);

#endif
