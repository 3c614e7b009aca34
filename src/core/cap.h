/* The cap on permits. Its list has a record for each holder, whose units are its permits. `count`
 * is the store's epoch when the first of them was taken. A reset starts a new epoch, so a permit
 * from before cannot free one from after. */
#ifndef TG_CORE_CAP_H
#define TG_CORE_CAP_H

#include "core/limit.h"
#include "core/records.h"

/* Nobody knows when a permit will be released, so this is only a hint. */
#define TG_CAP_RETRY_AFTER TIDEGATE_SECOND
#define TG_CAP_MOST_HOLDERS 500

TG_INLINE int64_t tg_cap_used(tg_state state, const tg_records *list, int64_t now) {
  return state.until > now ? list->total : 0;
}

/* The holder's record, or else an empty one, or else one past the last. */
TG_INLINE uint32_t tg_cap_find(const tg_records *list, int64_t holder) {
  uint32_t count = tg_records_count(list), empty = count;
  for (uint32_t i = count; i-- > 0;) {
    tg_record record = tg_records_get(list, i);
    if (record.tag == holder)
      return i;
    empty = record.units ? empty : i;
  }
  return empty;
}

TG_INLINE tg_state tg_cap_take(tg_state state, tg_records *list, int64_t now, int64_t holder,
                               int64_t epoch) {
  if (state.until <= now) {
    tg_records_clear(list);
    state = (tg_state){TG_BEYOND, epoch, 0};
  }
  uint32_t index = tg_cap_find(list, holder);
  if (index == tg_records_count(list))
    tg_records_add(list, (tg_record){holder, 1});
  else
    tg_records_set(list, index, (tg_record){holder, tg_records_get(list, index).units + 1});
  return state;
}

/* `epoch` is the one in which the permit was taken. */
TG_INLINE tg_state tg_cap_release(tg_state state, tg_records *list, int64_t now, int64_t holder,
                                  int64_t epoch) {
  uint32_t index = tg_cap_find(list, holder);
  if (state.until <= now || epoch < state.count || index == tg_records_count(list))
    return state;
  tg_record record = tg_records_get(list, index);
  if (record.units)
    tg_records_set(list, index, (tg_record){holder, record.units - 1});
  return list->total ? state : (tg_state){0};
}

#endif
