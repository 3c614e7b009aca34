/* How much of a table each limit holds. A limit is known by a tag, and each entry names its class.
 * Past a few hundred limits in use at once, some share a class. */
#ifndef TG_TABLE_CLASSES_H
#define TG_TABLE_CLASSES_H

#include "table/time.h"

/* The limit's class, or -1. */
int tg_class_find(const tg_table *table, uint32_t tag);

/* Gives the limit a class if it has none. */
unsigned tg_class_claim(tg_table *table, uint32_t tag);

/* When the limit's dropped entries were all as new, in the caller's time. */
int64_t tg_class_forgotten(const tg_table *table, uint32_t tag, tg_time time);

void tg_class_add(tg_table *table, unsigned class, int64_t slots);

/* Takes an entry off its class's count. */
void tg_class_drop(tg_table *table, const tg_entry *entry, tg_time time);

TG_INLINE uint64_t tg_class_slots(const tg_table *table, unsigned class) {
  return tg_word_get(&table->header->classes[class].word) % (UINT64_C(1) << TG_CLASS_TAG_SHIFT);
}

TG_INLINE unsigned tg_entry_class(const tg_entry *entry) {
  return (unsigned)(entry->count >> TG_CLASS_SHIFT);
}

TG_INLINE unsigned tg_entry_list_slots(const tg_entry *entry) {
  return (uint8_t)(entry->count >> TG_LIST_SLOTS_SHIFT);
}

#endif
