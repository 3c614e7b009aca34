#include "table/scan.h"

#include "table/entry.h"
#include "table/lock.h"

typedef struct counting {
  tg_time time;
  uint64_t entries;
} counting;

__attribute__((no_sanitize("thread"))) static bool count_group(tg_table *table, tg_place place,
                                                               void *context) {
  (void)table;
  counting *count = context;
  for (unsigned slot = 0; place.group->used && slot < TG_GROUP_SLOTS; slot++)
    count->entries += place.group->tags[slot] && !(place.group->entries[slot].extra & TG_OF_BLOB) &&
                      !tg_is_past(place.group->entries[slot].rank, count->time);
  return true;
}

void tg_table_count(tg_table *table, tg_time time, tidegate_stats *stats) {
  counting count = {time,
                    tg_version1_sum_up(&table->version1, time.now + time.bias - TG_ORIGIN).entries};
  tg_table_each(table, count_group, &count);
  stats->entries = count.entries;
  stats->evictions = table->header->evictions;
  stats->bytes = tg_table_size(table->header);
  stats->max_bytes = tg_table_most_size(table->header);
  stats->capacity = (uint64_t)(table->most_pages - 1) * TG_GROUP_SLOTS;
}

static bool clear_group(tg_table *table, tg_place place, void *context) {
  tg_lock_outcome *outcome = context;
  *outcome = tg_place_lock(table, &place);
  if (*outcome != TG_LOCKED)
    return false;
  table->header->epoch++;
  for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++)
    if (place.group->tags[slot])
      place.group->entries[slot].rank = 0;
  tg_unlock(&place.group->owner);
  return true;
}

tg_lock_outcome tg_table_clear(tg_table *table) {
  tg_lock_outcome outcome = TG_LOCKED;
  tg_version1_mark_all_carried(&table->version1);
  for (unsigned class = 0; class < TG_CLASSES; class ++)
    table->header->classes[class].forgotten = 0;
  tg_table_each(table, clear_group, &outcome);
  return outcome;
}

static bool recover_group(tg_table *table, tg_place place, void *context) {
  tg_group *group = place.group;
  uint32_t page = (uint32_t)(group - table->pages), word = tg_word_for(page, group);
  int64_t *last_write = context;
  if (tg_word_get(&group->stamp) <= TG_LAST_INSTANT)
    *last_write = tg_max(*last_write, (int64_t)tg_word_get(&group->stamp));
  tg_word_set(&group->stamp, 0);
  tg_group_finish(table, group);
  *tg_node_word(table, place.node) = word;
  group->used = 0;
  for (unsigned slot = 0; slot < TG_GROUP_SLOTS; slot++) {
    const tg_entry *entry = &group->entries[slot];
    if (slot >= tg_homes(word) || entry->id)
      group->tags[slot] = slot < tg_homes(word) ? tg_tag(entry->id) : 0;
    group->used = (uint16_t)(group->used + (group->tags[slot] != 0));
    if (group->tags[slot])
      tg_class_add(table, tg_entry_class(entry), 1 + tg_entry_list_slots(entry));
  }
  table->header->top = (uint32_t)tg_max(table->header->top, page + 1);
  tg_unlock(&group->owner);
  return true;
}

int64_t tg_table_recover(tg_table *table) {
  tg_header *header = table->header;
  if (header->page < table->page_count)
    tg_group_finish(table, &table->pages[header->page]);
  tg_unlock(&header->rebuilder);
  for (unsigned class = 0; class < TG_CLASSES; class ++)
    tg_class_add(table, class, -(int64_t)tg_class_slots(table, class));
  int64_t last_write = 0;
  tg_table_each(table, recover_group, &last_write);
  return last_write;
}
