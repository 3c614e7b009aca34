#include "table/classes.h"

enum { PROBES = 32 };

/* No class that was ever claimed has a word of 0. */
static uint64_t mark_of(uint32_t tag) {
  return tag >> 8 | 1;
}

int tg_class_find(const tg_table *table, uint32_t tag) {
  for (unsigned step = 0; step < PROBES; step++) {
    unsigned class = (tag + step) % TG_CLASSES;
    uint64_t word = tg_word_get(&table->header->classes[class].word);
    if (word >> TG_CLASS_TAG_SHIFT == mark_of(tag))
      return (int)class;
    if (!word)
      break;
  }
  return -1;
}

/* One that was never used if it can, since an empty one still remembers what it dropped. */
static unsigned least_used(const tg_table *table, uint32_t tag) {
  unsigned least = tag % TG_CLASSES;
  for (unsigned step = 0; step < PROBES; step++) {
    unsigned class = (tag + step) % TG_CLASSES;
    if (!tg_word_get(&table->header->classes[class].word))
      return class;
    least = tg_class_slots(table, class) < tg_class_slots(table, least) ? class : least;
  }
  return least;
}

unsigned tg_class_claim(tg_table *table, uint32_t tag) {
  for (;;) {
    int found = tg_class_find(table, tag);
    if (found >= 0)
      return (unsigned)found;
    unsigned class = least_used(table, tag);
    tg_class *chosen = &table->header->classes[class];
    uint64_t word = tg_word_get(&chosen->word);
    if (word % (UINT64_C(1) << TG_CLASS_TAG_SHIFT))
      return class;
    /* A new limit that loses this race has the rest of the classes to try. */
    if (atomic_compare_exchange_strong(&chosen->word, &word, mark_of(tag) << TG_CLASS_TAG_SHIFT)) {
      tg_word_set(&chosen->forgotten, 0);
      return class;
    }
  }
}

int64_t tg_class_forgotten(const tg_table *table, uint32_t tag, tg_time time) {
  int class = tg_class_find(table, tag);
  uint64_t stored = class < 0 ? 0 : tg_word_get(&table->header->classes[class].forgotten);
  return (int64_t)(stored & TG_UNTIL_MASK) - time.bias;
}

/* A process that dies between a write and this leaves the count a little out, until a reboot. */
void tg_class_add(tg_table *table, unsigned class, int64_t slots) {
  tg_word *word = &table->header->classes[class].word;
  uint64_t old = tg_word_get(word);
  while (slots && (int64_t)(old % (UINT64_C(1) << TG_CLASS_TAG_SHIFT)) + slots >= 0 &&
         !atomic_compare_exchange_weak(word, &old, old + (uint64_t)slots))
    continue;
}

void tg_class_drop(tg_table *table, const tg_entry *entry, tg_time time) {
  tg_word *forgotten = &table->header->classes[tg_entry_class(entry)].forgotten;
  uint64_t until = entry->rank & TG_UNTIL_MASK, old = tg_word_get(forgotten);
  while (time.is_supplied && tg_is_past(until, time) && old < until &&
         !atomic_compare_exchange_weak(forgotten, &old, until))
    continue;
  tg_class_add(table, tg_entry_class(entry), -1 - (int64_t)tg_entry_list_slots(entry));
}
