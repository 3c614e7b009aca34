#include "table/rebuild.h"

#include "table/lock.h"

/* After its file system was found full, a table waits this long before it asks again. */
#define FULL_REST (TIDEGATE_SECOND / 20)
#define FEW_PAGES 16

/* Which of a group's ids are meant. */
typedef struct half {
  const tg_table *table; /* NULL for all */
  uint32_t depth, side;
} half;

static bool is_in(half part, uint64_t id) {
  return !part.table || tg_node_index(part.table, id, part.depth) % 2 == part.side;
}

static bool is_kept(const tg_group *group, unsigned slot, const tg_want *want, half part) {
  return group->tags[slot] && !tg_is_droppable(want, &group->entries[slot]) &&
         is_in(part, group->entries[slot].id);
}

/* A list that has shrunk gives its slots back. */
static unsigned list_slots(const tg_group *group, const tg_entry *entry, const tg_want *want) {
  unsigned slots = tg_entry_list_slots(entry);
  if (entry->id == want->id && want->list_slots)
    return want->list_slots;
  if (!slots || tg_is_spared(want, entry->id))
    return slots;
  tg_records list = tg_entry_records(group, entry, 0);
  uint32_t filled = tg_records_filled(&list);
  return filled ? (unsigned)tg_min(slots, tg_list_slots_for(filled)) : 0;
}

static tg_survey survey_half(const tg_group *group, const tg_want *want, half part) {
  tg_survey survey = {!want->list_slots && is_in(part, want->id), 0};
  for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++)
    if (is_kept(group, slot, want, part)) {
      survey.entries++;
      survey.lists += list_slots(group, &group->entries[slot], want);
    }
  return survey;
}

tg_survey tg_group_survey(const tg_group *group, const tg_want *want) {
  return survey_half(group, want, (half){0});
}

static int whole_eights(int64_t slots) {
  return (int)tg_max(slots + 7, 8) / 8 * 8;
}

int tg_survey_slack(tg_survey survey) {
  return TG_GROUP_SLOTS - whole_eights(survey.entries) - (int)survey.lists;
}

/* The slack goes to homes and to the heap as they are used, but first keeps the homes uncrowded. */
static unsigned homes_for(tg_survey survey) {
  int64_t most = tg_max(((int64_t)TG_GROUP_SLOTS - survey.lists) / 8 * 8, 8);
  int64_t share = TG_GROUP_SLOTS * survey.entries / (survey.entries + survey.lists + 1);
  int64_t wished = tg_max(tg_min(share, most - 16), survey.entries * 8 / 7 + 1);
  return (unsigned)(survey.lists ? tg_min(whole_eights(wished), most) : most);
}

static void put(tg_group *group, unsigned homes, const tg_entry *entry) {
  unsigned slot = tg_home(entry->id, homes / 8 - 1);
  while (group->tags[slot])
    slot = slot + 1 == homes ? 0 : slot + 1;
  group->entries[slot] = *entry;
  group->tags[slot] = tg_tag(entry->id);
  group->used++;
}

/* `changes` gains each class's change in slots. */
static void lay_out(const tg_group *from, tg_group *to, tg_want want, half part,
                    int changes[TG_CLASSES]) {
  tg_survey survey = survey_half(from, &want, part);
  if (tg_survey_slack(survey) < 0) {
    want.list_slots = 0;
    survey = survey_half(from, &want, part);
  }
  unsigned homes = homes_for(survey);
  memset(to, 0, sizeof *to);
  to->heap = (uint16_t)(TG_GROUP_SLOTS - homes);
  for (unsigned slot = 0; slot < TG_GROUP_SLOTS && to->used < homes; slot++) {
    if (!is_kept(from, slot, &want, part))
      continue;
    tg_entry entry = from->entries[slot];
    unsigned had = tg_entry_list_slots(&entry), slots = list_slots(from, &entry, &want);
    if (entry.id == want.id && want.list_slots && !had)
      entry.extra = want.list_flags;
    slots = (unsigned)tg_min(slots, to->heap - to->heap_used); /* less only after damage */
    if (had || slots)
      entry = tg_entry_move_list(from, entry, to, slots);
    changes[tg_entry_class(&entry)] += (int)slots - (int)had;
    put(to, homes, &entry);
  }
}

/* The group is left as it was until one store says that the scratch page is its future. */
static void replace(tg_table *table, tg_place place, const tg_want *want, uint32_t sibling) {
  tg_header *header = table->header;
  tg_group *group = place.group, *scratch = &table->pages[TG_SCRATCH_PAGE];
  int changes[TG_CLASSES] = {0};
  half part = {sibling ? table : NULL, place.node.depth + 1, 0};
  lay_out(group, scratch, *want, part, changes);
  if (sibling) {
    part.side = 1;
    lay_out(group, &table->pages[sibling], *want, part, changes);
    tg_word_set(&table->pages[sibling].stamp, tg_word_get(&group->stamp));
  }
  for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++) {
    const tg_entry *entry = &group->entries[slot];
    if (!group->tags[slot] || !tg_is_droppable(want, entry))
      continue;
    if (want->time.is_supplied)
      tg_class_drop(table, entry, want->time);
    else
      changes[tg_entry_class(entry)] -= 1 + (int)tg_entry_list_slots(entry);
  }
  header->page = (uint32_t)(group - table->pages);
  header->sibling = sibling;
  header->node = place.node;
  tg_word_set(&scratch->stamp, header->page);
  tg_group_set_pending(group, TG_REBUILT);
  tg_group_finish(table, group);
  for (unsigned class = 0; class < TG_CLASSES; class ++)
    if (changes[class])
      tg_class_add(table, class, changes[class]);
}

void tg_group_rebuild(tg_table *table, tg_place place, const tg_want *want) {
  replace(table, place, want, 0);
}

/* ---- Growth ---- */

/* Those that splitting a node takes: one, and a level if the node is on the deepest. */
static uint32_t pages_to_split(const tg_table *table, tg_node node) {
  return 1 + (node.depth < table->depth ? 0 : tg_level_pages(table, node.depth + 1));
}

bool tg_table_may_grow(const tg_table *table, tg_node node) {
  uint32_t top = __atomic_load_n(&table->header->top, __ATOMIC_RELAXED);
  return node.depth + 1 < TG_LEVELS && top > table->roots &&
         pages_to_split(table, node) <= table->most_pages / 8 + 2 &&
         (uint64_t)top + pages_to_split(table, node) <= table->most_pages &&
         tg_os_steady() >= table->next_growth;
}

static size_t offset_of(const tg_table *table, uint32_t page) {
  return (size_t)((char *)&table->pages[page] - table->region.memory);
}

/* It grows by what it needs, then by a quarter, and later to the end of a huge page, which spares
 * it most TLB misses. */
static bool back(tg_table *table, uint32_t pages) {
  tg_table_refresh(table);
  if (pages <= table->page_count)
    return true;
  size_t first = offset_of(table, 0), from = offset_of(table, table->page_count);
  size_t least = offset_of(table, pages), size = least - first;
  bool is_large = size > TG_HUGE_PAGE;
  size_t to = is_large            ? (least + TG_HUGE_PAGE - 1) / TG_HUGE_PAGE * TG_HUGE_PAGE
              : pages > FEW_PAGES ? least + size / 4
                                  : least;
  to = (size_t)tg_min((int64_t)to, (int64_t)offset_of(table, table->most_pages));
  if (!tg_region_back(&table->region, from, to) &&
      !tg_region_back(&table->region, from, to = least)) {
    table->next_growth = tg_os_steady() + FULL_REST;
    return false;
  }
  size_t chunk = (from - first > 2 * TG_HUGE_PAGE ? from + sizeof(tg_group) : first) / TG_HUGE_PAGE;
  for (; is_large && chunk < to / TG_HUGE_PAGE; chunk++)
    tg_region_make_huge(&table->region, chunk * TG_HUGE_PAGE);
  table->header->pages = (uint32_t)((to - first) / sizeof(tg_group));
  tg_table_refresh(table);
  return true;
}

/* If a rebuilder died after it had claimed the pages, the level has them already. */
static void add_level(tg_table *table) {
  tg_header *header = table->header;
  uint32_t depth = table->depth + 1, pages = tg_level_pages(table, depth);
  if (pages && header->level_pages[depth] + pages != header->top) {
    /* Only the first can have been written, for a split that was never finished. */
    memset(&table->pages[header->top], 0, sizeof(tg_group));
    header->level_pages[depth] = header->top;
    __atomic_store_n(&header->top, header->top + pages, __ATOMIC_SEQ_CST);
  }
  header->depth = depth;
  tg_table_refresh(table);
}

bool tg_group_split(tg_table *table, tg_place place, const tg_want *want) {
  tg_table_refresh(table);
  if (!tg_table_may_grow(table, place.node) ||
      !back(table, table->header->top + pages_to_split(table, place.node)))
    return false;
  if (place.node.depth == table->depth)
    add_level(table);
  replace(table, place, want, table->header->top);
  return true;
}
