#include "table/table.h"

#include "os/os.h"

#define GROUP_BYTES (sizeof(tg_group) + TG_GROUP_SLOTS * sizeof(tg_entry))
/* When groups hold this many entries each, nearly every page of the table is in use already. */
#define BUSY_GROUP 8

uint64_t tg_table_groups_within(size_t bytes) {
  return (bytes - 2 * TG_PAGE) / GROUP_BYTES;
}

static size_t groups_size(uint64_t groups) {
  return (groups * sizeof(tg_group) + TG_PAGE - 1) / TG_PAGE * TG_PAGE;
}

size_t tg_table_size(uint64_t groups) {
  return groups_size(groups) + groups * TG_GROUP_SLOTS * sizeof(tg_entry);
}

void tg_table_lay(tg_table *table, void *memory, uint64_t groups) {
  table->groups = memory;
  table->entries = (void *)((char *)memory + groups_size(groups));
  table->group_count = groups;
}

static tg_entry *entries_of(const tg_table *table, const tg_group *group) {
  return &table->entries[(group - table->groups) * TG_GROUP_SLOTS];
}

int tg_group_search(const tg_group *group, const tg_entry *entries, uint64_t id) {
  const uint8_t *tags = group->tags;
  const uint8_t *end = tags + TG_GROUP_SLOTS;
  for (const uint8_t *at = tags; (at = memchr(at, tg_tag(id), (size_t)(end - at))); at++)
    if (entries[at - tags].id == id)
      return (int)(at - tags);
  return -1;
}

static int fill(tg_group *group, unsigned slot) {
  uint16_t used = atomic_load_explicit(&group->used, memory_order_relaxed);
  atomic_store_explicit(&group->used, (uint16_t)(used + 1), memory_order_relaxed);
  return (int)slot;
}

static bool is_spared(const tg_entry *entry, const tg_entry *const *spared, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (spared[i] == entry)
      return true;
  return false;
}

int tg_place_make_room(tg_place place, int64_t now, const tg_entry *const *spared, size_t count) {
  tg_group *group = place.group;
  unsigned home = tg_home(place.id);
  uint64_t empty = tg_zero_bytes(tg_near_tags(place));
  if (empty)
    return fill(group, home + (unsigned)__builtin_ctzll(empty) / 8);

  unsigned victim = home;
  uint64_t least = UINT64_MAX;
  for (unsigned step = 0; step < TG_GROUP_SLOTS; step++) {
    unsigned slot = (home + step) % TG_GROUP_SLOTS;
    if (!group->tags[slot])
      return fill(group, slot);
    uint64_t rank = tg_word_get(&place.entries[slot].rank);
    uint64_t until = rank & TG_UNTIL_MASK;
    bool as_new = until <= (uint64_t)now;
    if ((!as_new && rank >= least) || is_spared(&place.entries[slot], spared, count))
      continue;
    if (as_new) {
      if (until > group->forgotten)
        group->forgotten = until;
      return (int)slot;
    }
    least = rank;
    victim = slot;
  }
  atomic_fetch_add_explicit(&group->evictions, 1, memory_order_relaxed);
  return (int)victim;
}

/* Huge pages spare a busy table most of its TLB misses. The nth group asks for the nth huge page,
 * which spreads the work over many calls and needs no counter shared by all. */
void tg_table_note_growth(const tg_table *table, const tg_group *group) {
  if (atomic_load_explicit(&group->used, memory_order_relaxed) != BUSY_GROUP)
    return;
  size_t first = -(uintptr_t)table->mapping & (TG_HUGE_PAGE - 1);
  size_t offset = first + (size_t)(group - table->groups) * TG_HUGE_PAGE;
  if (offset + TG_HUGE_PAGE <= table->mapping_size)
    tg_os_make_huge((char *)table->mapping + offset);
}

void tg_group_clear(const tg_table *table, tg_group *group) {
  for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++)
    if (group->tags[slot])
      tg_word_set(&entries_of(table, group)[slot].rank, 0);
  group->forgotten = 0;
}

void tg_group_repair(const tg_table *table, tg_group *group) {
  unsigned pending = atomic_load_explicit(&group->pending, memory_order_acquire);
  if (pending >= 1 && pending <= TG_GROUP_SLOTS) {
    const tg_entry *intent = &group->intent;
    tg_entry_set(&entries_of(table, group)[pending - 1], intent->id, tg_word_get(&intent->rank),
                 intent->count, intent->previous);
    group->tags[pending - 1] = tg_tag(intent->id);
  }
  tg_group_set_pending(group, 0);
}

void tg_table_recover(tg_table *table) {
  for (tg_group *group = table->groups; group < table->groups + table->group_count; group++) {
    tg_group_repair(table, group);
    const tg_entry *entries = entries_of(table, group);
    uint16_t used = 0;
    for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++) {
      if (entries[slot].id)
        group->tags[slot] = tg_tag(entries[slot].id);
      used = (uint16_t)(used + (group->tags[slot] != 0));
    }
    atomic_store_explicit(&group->used, used, memory_order_relaxed);
    tg_word_set(&group->stamp, 0);
    tg_group_unlock(group);
  }
}

void tg_table_count(const tg_table *table, int64_t now, tidegate_stats *stats) {
  stats->bytes = table->mapping_size;
  stats->capacity = table->group_count * TG_GROUP_SLOTS;
  for (const tg_group *group = table->groups; group < table->groups + table->group_count; group++) {
    stats->evictions += atomic_load_explicit(&group->evictions, memory_order_relaxed);
    if (!atomic_load_explicit(&group->used, memory_order_relaxed))
      continue;
    const tg_entry *entries = entries_of(table, group);
    for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++)
      stats->entries += tg_entry_until(&entries[slot]) > now;
  }
}
