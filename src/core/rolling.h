/* The rolling window, which keeps when each unit was taken. The newest record is in the state: it
 * has `count` units, perhaps none, at `until - W`. The older ones are its list, oldest first.
 *
 * Records that do not count at a booked turn stay until they do not count now, so that the turn can
 * be handed back. */
#ifndef TG_CORE_ROLLING_H
#define TG_CORE_ROLLING_H

#include "core/limit.h"
#include "core/records.h"

/* With more than this in all, the oldest goes, and no turn can be handed back. */
#define TG_ROLLING_KEPT 256

/* From when new units are taken: the later of now and the newest record. */
TG_INLINE int64_t tg_rolling_front(const tg_limit *limit, tg_state state, int64_t now) {
  return tg_max(now, state.until - limit->window);
}

/* The units that count at the front. */
int64_t tg_rolling_used(const tg_limit *limit, tg_state state, const tg_records *list, int64_t now);

/* The least wait until `cost`, from 1 to N, fits. */
int64_t tg_rolling_wait(const tg_limit *limit, tg_state state, const tg_records *list, int64_t now,
                        int64_t cost);

/* `turn` is at or after the front. */
tg_state tg_rolling_take(const tg_limit *limit, tg_state state, tg_records *list, int64_t now,
                         int64_t turn, int64_t cost);

tg_state tg_rolling_refund(const tg_limit *limit, tg_state state, tg_records *list, int64_t now,
                           int64_t units, int64_t charged_at);

bool tg_rolling_keeps_all(const tg_records *list);

/* Undoes the last take, of `cost`, before which the state was as new from `until`. */
tg_state tg_rolling_hand_back(const tg_limit *limit, tg_state state, tg_records *list,
                              int64_t until, int64_t cost);

#endif
