#include "table/lane.h"

#include "core/decision.h"
#include "table/holders.h"
#include "table/step.h"

static bool is_of_a_lane(const tg_entry *entry, const tg_lane *first, const tg_lane *end) {
  while (first < end && first->entry != entry)
    first++;
  return first < end;
}

/* A cap is as new whenever its permits are all back, so its entries are taken over all the time.
 * One that has a list needs only another id. */
static bool take_over_cap(tg_lane *lane, const tg_lane *first, int class) {
  tg_entry *home = &lane->group->entries[tg_home(lane->id, lane->word)];
  for (tg_entry *entry = home; entry < home + TG_NEAR_SLOTS; entry++) {
    int slot = (int)(entry - lane->group->entries);
    if (!lane->group->tags[slot] || entry->rank || !tg_entry_is_of_holders(entry) ||
        (int)tg_entry_class(entry) != class || is_of_a_lane(entry, first, lane))
      continue;
    tg_group_put(lane->group, slot, (tg_entry){lane->id, 0, entry->count, entry->extra});
    lane->entry = entry;
    return true;
  }
  return false;
}

bool tg_lane_find(const tg_table *table, tg_lane *lane, const tg_lane *first) {
  int slot = tg_place_find((tg_place){.id = lane->id, .group = lane->group, .word = lane->word});
  lane->entry = slot < 0 ? NULL : &lane->group->entries[slot];
  tg_family family = lane->limit->family;
  return slot >= 0 || (tg_table_confirms(table, lane->id, lane->word) &&
                       (family == TG_BAN ||
                        (family == TG_CAP &&
                         take_over_cap(lane, first, tg_class_find(table, lane->class_tag)))));
}

TG_INLINE tg_state read_lane(tg_family family, const tg_lane *lane, int64_t bias,
                             tg_records *list) {
  *list =
      tg_has_records(family) ? tg_entry_records(lane->group, lane->entry, bias) : (tg_records){0};
  if (family == TG_BAN && !lane->entry)
    return (tg_state){0};
  return tg_has_records(family) ? tg_entry_state(lane->entry, bias)
                                : tg_entry_plain_state(lane->entry, bias);
}

TG_INLINE void assume(tidegate_algorithm algorithm, const tg_limit *limit, int64_t cost) {
  tg_assume_algorithm(limit, algorithm);
  if (cost < 1 || cost > limit->most_cost)
    __builtin_unreachable();
}

/* A cost of 1 with nothing out of the ordinary gets a copy of the code to itself, from which the
 * compiler drops the rest. */
TG_INLINE bool is_common(const tg_limit *limit, tg_state state, const tg_records *list, int64_t now,
                         int64_t cost) {
  if (limit->family == TG_ROLLING)
    return cost == 1 && state.count && !list->has_empty && list->ring && state.until > now &&
           state.until - limit->window <= now;
  if (limit->family == TG_CAP)
    return list->ring && list->length == 1;
  return cost == 1 && (limit->family == TG_BAN || tg_is_ordinary(limit, state, now));
}

TG_INLINE int64_t wait(tidegate_algorithm algorithm, const tg_lane *lane, tg_pass *pass) {
  tg_family family = tg_family_of(algorithm);
  if (family == TG_CAP && !(pass->takes_permits && tg_entry_is_of_holders(lane->entry)))
    return -1;
  if (family == TG_CAP && lane->entry->rank)
    tg_holders_sweep(pass->table, lane->group, (int)(lane->entry - lane->group->entries));
  const tg_limit *limit = lane->limit;
  int64_t now = pass->time.now, cost = lane->cost;
  tg_records list;
  tg_state state = read_lane(family, lane, pass->time.bias, &list);
  assume(algorithm, limit, cost);
  if (TG_RARELY(tg_must_convert(limit, lane->entry)))
    return -1;
  int64_t least = TG_RARELY(!is_common(limit, state, &list, now, cost))
                      ? tg_wait(limit, state, &list, now, cost)
                      : tg_wait(limit, state, &list, now, 1);
  if (algorithm == TIDEGATE_LEAKY_BUCKET)
    pass->queue = tg_max(pass->queue, tg_queue(limit, state, now, cost));
  if (family == TG_BAN)
    pass->may_strike |= !least;
  bool may_grow = family == TG_CAP || (family == TG_ROLLING && state.until > now);
  return may_grow && !least && list.length >= tg_min(list.capacity, TG_CAP_MOST_HOLDERS) ? -1
                                                                                         : least;
}

TG_INLINE void settle_as(const tg_limit *limit, const tg_lane *lane, tg_pass *pass, tg_state before,
                         tg_records *list, int64_t cost, bool takes) {
  tg_family family = limit->family;
  int64_t now = pass->time.now;
  tg_state after = before;
  if (takes)
    after = family == TG_CAP ? tg_cap_take(before, list, now, (int64_t)pass->table->presence.id,
                                           tg_table_epoch(pass->table))
                             : tg_take(limit, before, list, now, now, cost);
  tidegate_figures figures;
  tg_describe(limit, after, list, now, &figures);
  int64_t own_wait = takes ? 0 : lane->wait;
  figures.next_after = figures.remaining       ? 0
                       : own_wait && cost == 1 ? own_wait
                                               : tg_wait(limit, after, list, now, 1);
  if (takes) {
    uint64_t share = family == TG_CAP ? TG_SHARE_PINNED : tg_share_used(limit, figures.remaining);
    uint64_t rank = tg_rank(share, after.until, pass->time.bias);
    if (tg_has_records(family) && list->ring)
      tg_group_write_list(lane->group, (int)(lane->entry - lane->group->entries), rank, after.count,
                          list, false, pass->time.bias);
    else
      tg_step_write(lane->group, lane->entry, before, after, rank);
  }
  tidegate_figures *given = pass->figures;
  if (given) {
    *given = (tidegate_figures){own_wait,     figures.remaining,  own_wait, figures.reset_after,
                                figures.used, figures.next_after, {0}};
    pass->figures++;
  }
  tg_result_include(pass->result, family, limit->count, &figures);
}

TG_INLINE void settle(tidegate_algorithm algorithm, const tg_lane *lane, tg_pass *pass) {
  const tg_limit *limit = lane->limit;
  tg_records list;
  tg_state state = read_lane(tg_family_of(algorithm), lane, pass->time.bias, &list);
  assume(algorithm, limit, lane->cost);
  bool takes = algorithm != TIDEGATE_BAN && pass->result->allowed;
  if (TG_RARELY(!is_common(limit, state, &list, pass->time.now, lane->cost)))
    settle_as(limit, lane, pass, state, &list, lane->cost, takes);
  else if (takes)
    settle_as(limit, lane, pass, state, &list, 1, true);
  else
    settle_as(limit, lane, pass, state, &list, 1, false);
}

#define DEFINE_KIND(algorithm)                                                                     \
  __attribute__((flatten)) static int64_t wait_##algorithm(const tg_lane *lane, tg_pass *pass) {   \
    return wait(algorithm, lane, pass);                                                            \
  }                                                                                                \
  __attribute__((flatten)) static void settle_##algorithm(const tg_lane *lane, tg_pass *pass) {    \
    settle(algorithm, lane, pass);                                                                 \
  }
#define LIST_KIND(algorithm) [algorithm] = {wait_##algorithm, settle_##algorithm},
#define EACH_KIND(X)                                                                               \
  TG_EACH_PLAIN_ALGORITHM(X) X(TIDEGATE_ROLLING_WINDOW) X(TIDEGATE_CAP) X(TIDEGATE_BAN)

EACH_KIND(DEFINE_KIND)

const tg_lane_kind tg_lane_kinds[] = {EACH_KIND(LIST_KIND)};
