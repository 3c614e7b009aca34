#ifndef TG_LIMITER_OUTAGE_H
#define TG_LIMITER_OUTAGE_H

#include "limiter/store.h"

/* Decides by the store's on_failure policy. Where there is none to apply, returns ERR_UNAVAILABLE
 * and leaves `error` as the store set it. */
tidegate_status tg_outage_decide(tg_plan *plan, tidegate_result *result, tidegate_error *error);

#endif
