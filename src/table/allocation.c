#include "table/allocation.h"

#include "table/entry.h"

enum {
  /* A group that keeps more slots than this is split, unless a few long lists take them. */
  MOST_KEPT = 200,
  /* In the first levels, memory is less dear than an entry that is far from its home. */
  SPARSE_DEPTH = 3,
  MOST_KEPT_SPARSE = 104,
  /* What a table that cannot grow frees besides, so that it need not rebuild at every call. */
  SPARE_SLOTS = 8,
  SPREAD_REST = 256 /* collisions, after which a group that was not split is looked at again */
};

static int first_empty(tg_place place) {
  const uint8_t *tags = place.group->tags;
  unsigned home = tg_home(place.id, place.word);
  const uint8_t *empty = memchr(tags + home, 0, tg_homes(place.word) - home);
  empty = empty ? empty : memchr(tags, 0, home);
  return empty ? (int)(empty - tags) : -1;
}

static bool has_pages_to_spare(const tg_table *table) {
  return table->page_count <= table->most_pages / 8;
}

static bool is_sparse(const tg_table *table, tg_place place) {
  return place.node.depth < SPARSE_DEPTH && has_pages_to_spare(table);
}

int tg_place_vacancy(const tg_table *table, tg_place place, const tg_want *want) {
  unsigned home = tg_home(place.id, place.word);
  uint64_t empty = tg_zero_bytes(tg_near_tags(place));
  if (empty)
    return (int)home + __builtin_ctzll(empty) / 8;
  for (unsigned slot = home; slot < home + TG_NEAR_SLOTS; slot++)
    if (tg_is_droppable(want, &place.group->entries[slot]))
      return (int)slot;
  unsigned most = is_sparse(table, place) ? MOST_KEPT_SPARSE : tg_homes(place.word) / 8 * 7;
  return place.group->used < most ? first_empty(place) : -1;
}

static int any_vacancy(tg_place place, const tg_want *want) {
  int found = first_empty(place);
  for (unsigned slot = 0; found < 0 && slot < tg_homes(place.word); slot++)
    if (tg_is_droppable(want, &place.group->entries[slot]))
      found = (int)slot;
  return found;
}

/* The least used entry of the limit that holds the most, unless that is less than the newcomer's.
 */
static int choose_victim(const tg_table *table, const tg_group *group, const tg_want *want) {
  uint64_t most = tg_class_slots(table, want->class), least_rank = UINT64_MAX;
  int victim = -1;
  for (int slot = 0; slot < TG_GROUP_SLOTS; slot++) {
    const tg_entry *entry = &group->entries[slot];
    unsigned class = tg_entry_class(entry);
    bool is_of_victim =
        class == (victim < 0 ? want->class : tg_entry_class(&group->entries[victim]));
    uint64_t held = is_of_victim ? most : tg_class_slots(table, class);
    if (held < most || (held == most && entry->rank >= least_rank) || !group->tags[slot] ||
        entry->rank >> TG_SHARE_SHIFT == TG_SHARE_PINNED || tg_is_past(entry->rank, want->time) ||
        tg_is_spared(want, entry->id))
      continue;
    victim = slot;
    most = held;
    least_rank = entry->rank;
  }
  return victim;
}

/* Makes the victim as new. */
static int evict(tg_table *table, tg_group *group, const tg_want *want, tg_allocation *room) {
  int slot = choose_victim(table, group, want);
  if (slot >= 0)
    group->entries[slot].rank = 0;
  table->header->evictions++; /* with no victim, it is the newcomer that is lost */
  room->has_evicted = true;
  return slot;
}

/* False if the group was to be split, and the table cannot grow. */
static bool try_rebuild(tg_table *table, tg_place place, const tg_want *want, bool splits,
                        tg_allocation *room) {
  /* While there is a slot, a newcomer need not wait for another group's rebuild. */
  room->slot = want->list_slots ? -1 : first_empty(place);
  room->stall = tg_rebuilder_lock(table, room->slot < 0);
  if (room->stall != TG_LOCKED) {
    room->kind = room->slot < 0 ? TG_ALLOCATION_STALLED : TG_ALLOCATED;
    return true;
  }
  bool done = !splits || tg_group_split(table, place, want);
  if (!splits)
    tg_group_rebuild(table, place, want);
  tg_unlock(&table->header->rebuilder);
  room->kind = TG_ENTRIES_MOVED;
  return done;
}

static bool grow_list_in_heap(tg_table *table, tg_place place, const tg_want *want) {
  tg_group *group = place.group;
  if (group->heap != TG_GROUP_SLOTS - tg_homes(place.word) ||
      group->heap_used + want->list_slots > group->heap)
    return false;
  int slot = tg_place_find(place);
  if (slot < 0)
    return false;
  tg_entry entry = group->entries[slot];
  unsigned had = tg_entry_list_slots(&entry);
  if (!had)
    entry.extra = want->list_flags;
  tg_group_write(group, slot, tg_entry_move_list(group, entry, group, want->list_slots));
  tg_class_add(table, tg_entry_class(&entry), (int64_t)want->list_slots - had);
  return true;
}

static void make_room_within(tg_table *table, tg_place place, const tg_want *want, tg_survey survey,
                             tg_allocation *room) {
  if (want->list_slots) {
    if (tg_survey_slack(survey) < 0)
      while (tg_survey_slack(survey) < SPARE_SLOTS && evict(table, place.group, want, room) >= 0)
        survey = tg_group_survey(place.group, want);
    if (tg_survey_slack(survey) < 0)
      room->kind = TG_GROUP_FULL;
    else
      try_rebuild(table, place, want, false, room);
    return;
  }
  room->slot = any_vacancy(place, want);
  if (room->slot < 0 && tg_survey_slack(survey) >= SPARE_SLOTS) {
    try_rebuild(table, place, want, false, room);
    return;
  }
  room->slot = room->slot < 0 ? evict(table, place.group, want, room) : room->slot;
  room->kind = room->slot < 0 ? TG_GROUP_FULL : TG_ALLOCATED;
}

/* A supplied clock may run back, so a group with room to spare keeps what is as new. */
static tg_want with_grace(const tg_group *group, const tg_want *want) {
  tg_want kept = *want;
  kept.time.now = -want->time.bias;
  tg_survey survey =
      want->time.is_supplied ? tg_group_survey(group, &kept) : (tg_survey){TG_GROUP_SLOTS, 0};
  return survey.entries + survey.lists <= TG_GROUP_SLOTS / 2 ? kept : *want;
}

tg_allocation tg_place_allocate(tg_table *table, tg_place place, const tg_want *want) {
  tg_group *group = place.group;
  tg_allocation room = {.kind = TG_ALLOCATED,
                        .slot = want->list_slots ? -1 : tg_place_vacancy(table, place, want)};
  if (room.slot >= 0)
    return room;
  room.kind = TG_ENTRIES_MOVED;
  if (want->list_slots && grow_list_in_heap(table, place, want))
    return room;
  for (int slot = 0; group->heap && slot < TG_GROUP_SLOTS; slot++)
    if (group->tags[slot] && tg_entry_is_of_holders(&group->entries[slot]))
      tg_holders_sweep(table, group, slot);
  tg_want gracious = with_grace(group, want);
  want = &gracious;
  tg_survey survey = tg_group_survey(group, want);
  bool splits = survey.entries < TG_NEAR_SLOTS
                    ? tg_survey_slack(survey) < 0
                    : survey.entries + survey.lists > MOST_KEPT ||
                          (survey.entries > MOST_KEPT_SPARSE * 3 / 4 && is_sparse(table, place));
  if ((splits && (survey.entries < 2 || !tg_table_may_grow(table, place.node))) ||
      !try_rebuild(table, place, want, splits, &room))
    make_room_within(table, place, want, survey, &room);
  return room;
}

bool tg_place_spread(tg_table *table, tg_place place, const tg_want *want) {
  atomic_store_explicit(&place.group->contended, (uint16_t)-SPREAD_REST, memory_order_relaxed);
  if (place.group->used < 2 || place.node.depth >= TG_HINT_DEPTH || !has_pages_to_spare(table) ||
      tg_rebuilder_lock(table, false) != TG_LOCKED)
    return false;
  tg_want gracious = with_grace(place.group, want);
  bool split = tg_group_split(table, place, &gracious);
  tg_unlock(&table->header->rebuilder);
  if (split)
    atomic_store_explicit(&place.group->contended, 0, memory_order_relaxed);
  return split;
}
