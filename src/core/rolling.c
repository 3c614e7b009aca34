/* Corrections to a rolling window. */
#include "core/rolling.h"

tg_state tg_rolling_refund(const tg_limit *limit, tg_state state, tg_records *list, int64_t now,
                           int64_t units, int64_t charged_at) {
  if (state.until <= now || charged_at + limit->window <= tg_rolling_front(limit, state, now))
    return state;
  int64_t slice_end = charged_at - charged_at % limit->slice + limit->slice;
  for (uint32_t i = 0, count = tg_records_count(list); i < count; i++) {
    tg_record record = tg_records_get(list, i);
    if (record.tag < charged_at || !record.units)
      continue;
    if (record.tag < slice_end)
      tg_records_set(list, i, (tg_record){record.tag, tg_max(record.units - units, 0)});
    return state;
  }
  int64_t newest = state.until - limit->window;
  if (newest >= charged_at && newest < slice_end)
    state.count = tg_max(state.count - units, 0);
  return state;
}

/* One that was dropped early still counts for as long as the list stays full. */
bool tg_rolling_keeps_all(const tg_records *list) {
  return tg_rolling_filled(list, 0) < TG_ROLLING_KEPT;
}

tg_state tg_rolling_hand_back(const tg_limit *limit, tg_state state, tg_records *list,
                              int64_t until, int64_t cost) {
  tg_state found = {until, tg_max(state.count - cost, 0), 0};
  tg_record last = tg_rolling_last(list);
  if (!found.count && last.units && last.tag + limit->window == until) {
    found.count = last.units;
    tg_rolling_drop_last(list);
  }
  return found;
}
