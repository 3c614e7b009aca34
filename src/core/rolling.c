#include "core/rolling.h"

/* From this many records on, those in one slice of time are merged. */
enum { MOST_EXACT = 100 };

/* The list's records from `first` on are those that count, and have `units` with the newest. */
typedef struct counted {
  uint32_t first;
  int64_t units;
} counted;

TG_INLINE counted counted_at(const tg_limit *limit, tg_state state, const tg_records *list,
                             int64_t instant) {
  uint32_t count = tg_records_count(list);
  if (state.until <= instant)
    return (counted){count, 0};
  counted found = {0, list->total + state.count};
  for (; found.first < count; found.first++) {
    tg_record record = tg_records_get(list, found.first);
    if (record.tag + limit->window > instant)
      break;
    found.units -= record.units;
  }
  found.units &= TG_UNITS_MASK;
  return found;
}

static uint32_t filled_from(const tg_records *list, uint32_t first) {
  uint32_t count = tg_records_count(list), filled = count - first;
  for (uint32_t i = first; list->has_empty && i < count; i++)
    filled -= tg_records_get(list, i).units == 0;
  return filled;
}

/* The list's last record that has units. With none, that one has none. */
static tg_record last_filled(const tg_records *list) {
  tg_record record = {0};
  for (uint32_t i = tg_records_count(list); i > 0 && !record.units; i--)
    record = tg_records_get(list, i - 1);
  return record;
}

static void drop_last_filled(tg_records *list) {
  while (tg_records_get(list, tg_records_count(list) - 1).units == 0)
    tg_records_drop_last(list);
  tg_records_drop_last(list);
}

int64_t tg_rolling_used(const tg_limit *limit, tg_state state, const tg_records *list,
                        int64_t now) {
  return counted_at(limit, state, list, tg_rolling_front(limit, state, now)).units;
}

int64_t tg_rolling_wait(const tg_limit *limit, tg_state state, const tg_records *list, int64_t now,
                        int64_t cost) {
  int64_t turn = tg_rolling_front(limit, state, now), room = limit->count - cost;
  if (state.until > now && state.count > room)
    return state.until - now;
  counted left = counted_at(limit, state, list, turn);
  for (uint32_t count = tg_records_count(list); left.units > room && left.first < count;) {
    tg_record record = tg_records_get(list, left.first++);
    turn = tg_max(turn, record.tag + limit->window);
    left.units -= record.units;
  }
  return turn - now;
}

tg_state tg_rolling_take(const tg_limit *limit, tg_state state, tg_records *list, int64_t now,
                         int64_t turn, int64_t cost) {
  if (state.until <= now) {
    tg_records_clear(list);
    return (tg_state){turn + limit->window, tg_min(cost, TIDEGATE_MAX_COUNT), 0};
  }
  while (tg_records_count(list) && tg_records_get(list, 0).tag + limit->window <= now)
    tg_records_drop_first(list);
  counted left = counted_at(limit, state, list, turn);
  tg_state taken = {turn + limit->window, tg_max(tg_min(cost, TIDEGATE_MAX_COUNT - left.units), 0),
                    0};
  tg_record newest =
      state.count ? (tg_record){state.until - limit->window, state.count} : last_filled(list);
  bool merges = newest.units && (newest.tag == turn ||
                                 (filled_from(list, left.first) + (state.count > 0) >= MOST_EXACT &&
                                  newest.tag >= turn - turn % limit->slice));
  if (merges) {
    taken.count += newest.units;
    if (!state.count)
      drop_last_filled(list);
  } else if (state.count) {
    while (filled_from(list, 0) >= TG_ROLLING_KEPT)
      tg_records_drop_first(list);
    tg_records_add(list, newest);
  }
  return taken;
}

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
  return filled_from(list, 0) < TG_ROLLING_KEPT;
}

tg_state tg_rolling_hand_back(const tg_limit *limit, tg_state state, tg_records *list,
                              int64_t until, int64_t cost) {
  tg_state found = {until, tg_max(state.count - cost, 0), 0};
  tg_record last = last_filled(list);
  if (!found.count && last.units && last.tag + limit->window == until) {
    found.count = last.units;
    drop_last_filled(list);
  }
  return found;
}
