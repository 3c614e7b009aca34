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

/* From this many records on, those in one slice of time are merged. */
enum { TG_ROLLING_EXACT = 100 };

/* The list's records from `first` on are those that count, and have `units` with the newest. */
typedef struct tg_counted {
  uint32_t first;
  int64_t units;
} tg_counted;

TG_INLINE tg_counted tg_rolling_counted(const tg_limit *limit, tg_state state,
                                        const tg_records *list, int64_t instant) {
  uint32_t count = tg_records_count(list);
  if (state.until <= instant)
    return (tg_counted){count, 0};
  tg_counted found = {0, list->total + state.count};
  for (; found.first < count; found.first++) {
    tg_record record = tg_records_get(list, found.first);
    if (record.tag + limit->window > instant)
      break;
    found.units -= record.units;
  }
  found.units &= TG_UNITS_MASK;
  return found;
}

static inline uint32_t tg_rolling_filled(const tg_records *list, uint32_t first) {
  uint32_t count = tg_records_count(list), filled = count - first;
  for (uint32_t i = first; list->has_empty && i < count; i++)
    filled -= tg_records_get(list, i).units == 0;
  return filled;
}

/* The list's last record that has units. With none, that one has none. */
static inline tg_record tg_rolling_last(const tg_records *list) {
  tg_record record = {0};
  for (uint32_t i = tg_records_count(list); i > 0 && !record.units; i--)
    record = tg_records_get(list, i - 1);
  return record;
}

static inline void tg_rolling_drop_last(tg_records *list) {
  while (tg_records_get(list, tg_records_count(list) - 1).units == 0)
    tg_records_drop_last(list);
  tg_records_drop_last(list);
}

/* The units that count at the front. */
static inline int64_t tg_rolling_used(const tg_limit *limit, tg_state state, const tg_records *list,
                                      int64_t now) {
  return tg_rolling_counted(limit, state, list, tg_rolling_front(limit, state, now)).units;
}

/* The least wait until `cost`, from 1 to N, fits. */
static inline int64_t tg_rolling_wait(const tg_limit *limit, tg_state state, const tg_records *list,
                                      int64_t now, int64_t cost) {
  int64_t turn = tg_rolling_front(limit, state, now), room = limit->count - cost;
  if (state.until > now && state.count > room)
    return state.until - now;
  tg_counted left = tg_rolling_counted(limit, state, list, turn);
  for (uint32_t count = tg_records_count(list); left.units > room && left.first < count;) {
    tg_record record = tg_records_get(list, left.first++);
    turn = tg_max(turn, record.tag + limit->window);
    left.units -= record.units;
  }
  return turn - now;
}

/* `turn` is at or after the front. */
static inline tg_state tg_rolling_take(const tg_limit *limit, tg_state state, tg_records *list,
                                       int64_t now, int64_t turn, int64_t cost) {
  if (state.until <= now) {
    tg_records_clear(list);
    return (tg_state){turn + limit->window, tg_min(cost, TIDEGATE_MAX_COUNT), 0};
  }
  while (tg_records_count(list) && tg_records_get(list, 0).tag + limit->window <= now)
    tg_records_drop_first(list);
  tg_counted left = tg_rolling_counted(limit, state, list, turn);
  tg_state taken = {turn + limit->window, tg_max(tg_min(cost, TIDEGATE_MAX_COUNT - left.units), 0),
                    0};
  tg_record newest =
      state.count ? (tg_record){state.until - limit->window, state.count} : tg_rolling_last(list);
  bool merges = newest.units &&
                (newest.tag == turn ||
                 (tg_rolling_filled(list, left.first) + (state.count > 0) >= TG_ROLLING_EXACT &&
                  newest.tag >= turn - turn % limit->slice));
  if (merges) {
    taken.count += newest.units;
    if (!state.count)
      tg_rolling_drop_last(list);
  } else if (state.count) {
    while (tg_rolling_filled(list, 0) >= TG_ROLLING_KEPT)
      tg_records_drop_first(list);
    tg_records_add(list, newest);
  }
  return taken;
}

tg_state tg_rolling_refund(const tg_limit *limit, tg_state state, tg_records *list, int64_t now,
                           int64_t units, int64_t charged_at);

bool tg_rolling_keeps_all(const tg_records *list);

/* Undoes the last take, of `cost`, before which the state was as new from `until`. */
tg_state tg_rolling_hand_back(const tg_limit *limit, tg_state state, tg_records *list,
                              int64_t until, int64_t cost);

#endif
