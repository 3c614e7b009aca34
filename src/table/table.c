#include "table/table.h"

#include "table/time.h"

enum { FULL_HOMES = TG_GROUP_SLOTS / 8 - 1, LARGE_SLOTS = 10000 };

static uint32_t pages_within(size_t bytes) {
  return (uint32_t)((bytes - sizeof(tg_header)) / sizeof(tg_group));
}

static size_t size_of(uint32_t pages) {
  return sizeof(tg_header) + pages * sizeof(tg_group);
}

/* Doubling from eleven leaves a million entries in groups that are two thirds full. */
static uint32_t roots_within(size_t bytes) {
  return (uint32_t)tg_min(pages_within(bytes) - 1, TG_MOST_ROOTS);
}

size_t tg_table_first_size(size_t bytes) {
  return size_of(1 + roots_within(bytes));
}

void tg_table_create(tg_header *header, size_t bytes) {
  header->roots = roots_within(bytes);
  header->most_pages = pages_within(bytes);
  header->pages = header->top = 1 + header->roots;
  for (uint32_t root = 0; root < header->roots; root++)
    header->shallow[header->roots + root] = (1 + root) << TG_PAGE_SHIFT | FULL_HOMES;
}

static uint32_t level_pages(uint64_t roots, uint32_t depth) {
  size_t bytes = depth < TG_SHALLOW_LEVELS ? 0 : sizeof(uint32_t) * roots << depth;
  return (uint32_t)((bytes + sizeof(tg_group) - 1) / sizeof(tg_group));
}

uint32_t tg_level_pages(const tg_table *table, uint32_t depth) {
  return level_pages(table->roots, depth);
}

static bool has_level(const tg_header *header, uint64_t roots, uint32_t depth, uint32_t pages) {
  return depth < TG_SHALLOW_LEVELS ||
         (depth < TG_LEVELS &&
          (uint64_t)header->level_pages[depth] + level_pages(roots, depth) <= pages);
}

size_t tg_table_most_size(const tg_header *header) {
  uint32_t depth = header->depth, pages = header->pages;
  bool sound = header->roots >= 1 && header->roots <= TG_MOST_ROOTS && pages > header->roots &&
               pages <= header->most_pages && header->most_pages < 1U << (32 - TG_PAGE_SHIFT);
  for (uint32_t level = 0; sound && level <= depth; level++)
    sound = has_level(header, header->roots, level, pages);
  return sound ? size_of(header->most_pages) : 0;
}

size_t tg_table_size(const tg_header *header) {
  return size_of(header->pages);
}

void tg_table_set_size(tg_header *header, size_t bytes) {
  header->pages = pages_within(bytes);
}

void tg_table_attach(tg_table *table, size_t offset) {
  tg_header *header = table->header = (tg_header *)(table->region.memory + offset);
  table->pages = (tg_group *)(header + 1);
  table->roots = header->roots;
  table->most_pages = header->most_pages;
  for (uint32_t depth = 0; depth < TG_SHALLOW_LEVELS; depth++)
    table->levels[depth] = &header->shallow[table->roots << depth];
  tg_table_refresh(table);
}

static void raise_to(_Atomic uint32_t *known, uint32_t value) {
  for (uint32_t old = *known; old < value && !atomic_compare_exchange_weak(known, &old, value);)
    continue;
}

static uint64_t slots_in_use(const tg_header *header) {
  uint64_t slots = 0;
  for (const tg_class *class = header->classes; class < header->classes + TG_CLASSES; class ++)
    slots += tg_word_get(&class->word) % (UINT64_C(1) << TG_CLASS_TAG_SHIFT);
  return slots;
}

void tg_table_refresh(tg_table *table) {
  const tg_header *header = table->header;
  uint32_t depth = header->depth; /* first, since a level's pages are counted before it is */
  uint32_t pages = (uint32_t)tg_min(header->pages, table->most_pages);
  if (pages > table->page_count)
    table->is_large = slots_in_use(header) > LARGE_SLOTS;
  raise_to(&table->page_count, pages);
  for (uint32_t next = table->depth + 1;
       next <= depth && has_level(header, table->roots, next, table->page_count); next++) {
    if (next >= TG_SHALLOW_LEVELS)
      table->levels[next] = (_Atomic uint32_t *)&table->pages[header->level_pages[next]];
    raise_to(&table->depth, next);
  }
  raise_to(&table->hint_count, (uint32_t)table->roots << tg_min(table->depth, TG_HINT_DEPTH));
}

/* 0 for a word that leads nowhere. */
static uint32_t sound_word(tg_table *table, tg_node node) {
  uint32_t word = *tg_node_word(table, node);
  if (word && !tg_word_is_known(table, word))
    tg_table_refresh(table);
  return tg_word_is_known(table, word) ? word : 0;
}

tg_place tg_table_locate(tg_table *table, uint64_t id) {
  if (table->header->depth != table->depth)
    tg_table_refresh(table);
  uint32_t depth = table->depth, word;
  tg_node node = {depth, tg_node_index(table, id, depth)};
  while (!(word = sound_word(table, node)) && node.depth)
    node = (tg_node){node.depth - 1, node.index / 2};
  word = word ? word : (1 + node.index) << TG_PAGE_SHIFT | FULL_HOMES;
  _Atomic uint32_t *hint = &table->hints[tg_hint_index(table, id)];
  if (!tg_table_is_large(table) && atomic_load_explicit(hint, memory_order_relaxed) != word)
    atomic_store_explicit(hint, word, memory_order_release);
  return (tg_place){id, &table->pages[word >> TG_PAGE_SHIFT], word, node};
}

/* It goes through the ids in order. A group that is split before its visit is met as its first
 * half, and the second comes next. */
bool tg_table_each(tg_table *table, bool (*visit)(tg_table *table, tg_place place, void *context),
                   void *context) {
  for (uint64_t first = 0; first <= UINT32_MAX;) {
    tg_place place = tg_table_locate(table, first << 32);
    if (!visit(table, place, context))
      return false;
    if (tg_table_locate(table, place.id).node.depth == place.node.depth)
      first = tg_place_end(table, place);
  }
  return true;
}

/* ---- Time ---- */

/* The system clock is looked at this often, and a smaller step than this is not followed. */
#define GRAIN INT64_C(1000)

static bool is_near(int64_t a, int64_t b) {
  return a - b < 2 * GRAIN && b - a < 2 * GRAIN;
}

/* A process speaks up only when its own reading changes, so two that disagree do not take turns. */
static void follow_system_clock(tg_table *table, int64_t steady) {
  atomic_store_explicit(&table->next_look, steady + GRAIN, memory_order_relaxed);
  if (is_near(tg_os_unix_time() - (steady - table->anchor), table->system_anchor))
    return;
  int64_t anchor = tg_os_anchor();
  if (!is_near(atomic_exchange(&table->system_anchor, anchor), anchor) &&
      !is_near(anchor - table->anchor, table->header->skew))
    table->header->skew = anchor - table->anchor;
}

tg_time tg_table_time(tg_table *table, tg_clock *clock, uint64_t latest) {
  if (clock->read)
    return (tg_time){tg_clock_read(clock),
                     TG_ORIGIN - (clock->is_foreign ? 0 : tg_table_skew(table)), 0, true};
  int64_t steady = tg_quick_clock_read(&table->clock) + table->anchor;
  if (clock->is_foreign)
    return (tg_time){steady + clock->offset, TG_ORIGIN, 0, false};
  if (steady >= atomic_load_explicit(&table->next_look, memory_order_relaxed))
    follow_system_clock(table, steady);
  return tg_table_time_at(table, tg_not_before(latest, steady));
}
