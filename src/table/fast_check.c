#include "table/fast_check.h"

#include "core/decision.h"
#include "table/allocation.h"
#include "table/fast_step.h"

static bool is_idle_cap(const tg_group *group, unsigned slot, const tg_want *want) {
  const tg_entry *entry = &group->entries[slot];
  return group->tags[slot] && !entry->rank && tg_entry_is_of_holders(entry) &&
         tg_entry_class(entry) == want->class && !tg_is_spared(want, entry->id);
}

/* The first slot near `home` that has an idle cap, or -1. A processor cannot predict which those
 * are, so the likely ones are found without a branch. */
static int find_idle_cap(const tg_group *group, unsigned home, const tg_want *want) {
  const tg_entry *near = &group->entries[home];
  unsigned likely = 0;
  for (unsigned i = 0; i < TG_NEAR_SLOTS; i++)
    likely |= (unsigned)((near[i].rank == 0) & (near[i].extra >> TG_OF_HOLDERS_SHIFT)) << i;
  while (likely && !is_idle_cap(group, home + (unsigned)__builtin_ctz(likely), want))
    likely &= likely - 1;
  return likely ? (int)home + __builtin_ctz(likely) : -1;
}

/* A cap is as new whenever its permits are all back, so its entries are taken over all the time.
 * One that has a list needs only another id. A far one is slower to find again, so it is taken
 * only when a new list would need a rebuild. */
static int take_over_cap(tg_table *table, tg_place place, const tg_want *want) {
  tg_group *group = place.group;
  unsigned home = tg_home(place.id, place.word);
  int near = find_idle_cap(group, home, want);
  bool is_far = near < 0;
  unsigned slot = is_far ? group->released % TG_GROUP_SLOTS : (unsigned)near;
  if (is_far && (group->heap_used < group->heap || !is_idle_cap(group, slot, want)))
    return -1;
  tg_entry entry = {place.id, 0, group->entries[slot].count, group->entries[slot].extra};
  uint64_t empty = is_far ? tg_zero_bytes(tg_near_tags(place)) : 0;
  if (empty) { /* a search stops at an empty slot, so the list moves to an entry there */
    tg_group_put(group, (int)slot, (tg_entry){.count = (uint64_t)want->class << TG_CLASS_SHIFT});
    tg_class_add(table, want->class, 1);
    group->used++;
    slot = home + (unsigned)__builtin_ctzll(empty) / 8;
  }
  tg_group_put(group, (int)slot, entry);
  return (int)slot;
}

static bool add_entry(tg_table *table, tg_fast_check *check, tg_want *want) {
  tg_place place = {.id = check->id, .group = check->group, .word = check->word};
  tg_family family = check->limit->family;
  if (!tg_table_confirms(table, place.id, place.word))
    return false;
  if (family == TG_BAN)
    return true;
  if (family != TG_CAP &&
      (table->version1.groups || check->has_former ||
       (want->time.is_supplied &&
        tg_class_forgotten(table, check->class_tag, want->time) > -want->time.bias)))
    return false;
  want->class = tg_class_claim(table, check->class_tag);
  int slot =
      family == TG_CAP ? take_over_cap(table, place, want) : tg_place_vacancy(table, place, want);
  if (slot < 0)
    return false;
  if (family != TG_CAP)
    tg_group_insert(table, place.group, slot,
                    (tg_entry){.id = place.id, .count = (uint64_t)want->class << TG_CLASS_SHIFT},
                    want->time);
  check->entry = &place.group->entries[slot];
  return true;
}

bool tg_fast_checks_add_entries(tg_table *table, tg_fast_check *checks, size_t count,
                                const tg_time *time) {
  uint64_t ids[TG_MOST_FAST_CHECKS];
  for (size_t i = 0; i < count; i++)
    ids[i] = checks[i].id;
  /* Member by member, since a copy of the whole would wait for the stores that made it. */
  tg_want want = {.time = {time->now, time->bias, time->stamp, time->is_supplied},
                  .spared = ids,
                  .spared_count = count};
  for (size_t i = 0; i < count; i++)
    if (!checks[i].entry && !add_entry(table, &checks[i], &want))
      return false;
  return true;
}

TG_INLINE tg_state read_check(tg_family family, const tg_fast_check *check, int64_t bias,
                              tg_records *list) {
  *list =
      tg_has_records(family) ? tg_entry_records(check->group, check->entry, bias) : (tg_records){0};
  if (family == TG_BAN && !check->entry)
    return (tg_state){0};
  return tg_has_records(family) ? tg_entry_state(check->entry, bias)
                                : tg_entry_plain_state(check->entry, bias);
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

TG_INLINE int64_t wait(tidegate_algorithm algorithm, const tg_fast_check *check,
                       tg_fast_call *pass) {
  tg_family family = tg_family_of(algorithm);
  if (family == TG_CAP && !(pass->takes_permits && tg_entry_is_of_holders(check->entry)))
    return -1;
  if (family == TG_CAP && check->entry->rank)
    tg_holders_sweep(pass->table, check->group, (int)(check->entry - check->group->entries));
  const tg_limit *limit = check->limit;
  int64_t now = pass->time.now, cost = check->cost;
  tg_records list;
  tg_state state = read_check(family, check, pass->time.bias, &list);
  assume(algorithm, limit, cost);
  if (TG_RARELY(tg_must_convert(limit, check->entry)))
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

TG_INLINE void settle_as(const tg_limit *limit, const tg_fast_check *check, tg_fast_call *pass,
                         tg_state before, tg_records *list, int64_t cost, bool takes) {
  tg_family family = limit->family;
  int64_t now = pass->time.now;
  tg_state after = before;
  if (takes)
    after = family == TG_CAP ? tg_cap_take(before, list, now, (int64_t)pass->table->liveness.id,
                                           tg_table_epoch(pass->table))
                             : tg_take(limit, before, list, now, now, cost);
  tidegate_figures figures;
  tg_describe(limit, after, list, now, &figures);
  int64_t own_wait = takes ? 0 : check->wait;
  figures.next_after = figures.remaining       ? 0
                       : own_wait && cost == 1 ? own_wait
                                               : tg_wait(limit, after, list, now, 1);
  if (takes) {
    uint64_t share = family == TG_CAP ? TG_SHARE_PINNED : tg_share_used(limit, figures.remaining);
    uint64_t rank = tg_rank(share, after.until, pass->time.bias);
    if (tg_has_records(family) && list->ring)
      tg_group_write_list(check->group, (int)(check->entry - check->group->entries), rank,
                          after.count, list, false, pass->time.bias);
    else
      tg_step_write(check->group, check->entry, before, after, rank);
  }
  tidegate_figures *given = pass->figures;
  if (given) {
    *given = (tidegate_figures){own_wait,     figures.remaining,  own_wait, figures.reset_after,
                                figures.used, figures.next_after, {0}};
    pass->figures++;
  }
  tg_result_include(pass->result, family, limit->count, &figures);
}

TG_INLINE void settle(tidegate_algorithm algorithm, const tg_fast_check *check,
                      tg_fast_call *pass) {
  const tg_limit *limit = check->limit;
  tg_records list;
  tg_state state = read_check(tg_family_of(algorithm), check, pass->time.bias, &list);
  assume(algorithm, limit, check->cost);
  bool takes = algorithm != TIDEGATE_BAN && pass->result->allowed;
  if (TG_RARELY(!is_common(limit, state, &list, pass->time.now, check->cost)))
    settle_as(limit, check, pass, state, &list, check->cost, takes);
  else if (takes)
    settle_as(limit, check, pass, state, &list, 1, true);
  else
    settle_as(limit, check, pass, state, &list, 1, false);
}

#define DEFINE_KIND(algorithm)                                                                     \
  __attribute__((flatten)) static int64_t wait_##algorithm(const tg_fast_check *check,             \
                                                           tg_fast_call *pass) {                   \
    return wait(algorithm, check, pass);                                                           \
  }                                                                                                \
  __attribute__((flatten)) static void settle_##algorithm(const tg_fast_check *check,              \
                                                          tg_fast_call *pass) {                    \
    settle(algorithm, check, pass);                                                                \
  }
#define LIST_KIND(algorithm) [algorithm] = {wait_##algorithm, settle_##algorithm},
#define EACH_KIND(X)                                                                               \
  TG_EACH_PLAIN_ALGORITHM(X) X(TIDEGATE_ROLLING_WINDOW) X(TIDEGATE_CAP) X(TIDEGATE_BAN)

EACH_KIND(DEFINE_KIND)

const tg_fast_kind tg_fast_kinds[] = {EACH_KIND(LIST_KIND)};
