/* Laying a group out afresh, as one group or two, without the entries that are as new. */
#ifndef TG_TABLE_REBUILD_H
#define TG_TABLE_REBUILD_H

#include "table/entry.h"

/* What a call wants of a group. */
typedef struct tg_want {
  tg_time time;
  const uint64_t *spared; /* the ids of the call, which are kept even if they are as new */
  size_t spared_count;
  uint64_t id;
  unsigned class;
  unsigned list_slots; /* for the entry of that id. With 0, it wants a slot for that entry */
  uint64_t list_flags; /* in the `extra` of an entry that gets its first list */
} tg_want;

/* The slots that what is kept of a group takes, with what is wanted. */
typedef struct tg_survey {
  unsigned entries, lists;
} tg_survey;

TG_INLINE bool tg_is_spared(const tg_want *want, uint64_t id) {
  for (size_t i = 0; i < want->spared_count; i++)
    if (want->spared[i] == id)
      return true;
  return false;
}

TG_INLINE bool tg_is_droppable(const tg_want *want, const tg_entry *entry) {
  return tg_is_past(entry->rank, want->time) && !tg_is_spared(want, entry->id);
}

tg_survey tg_group_survey(const tg_group *group, const tg_want *want);

/* The slots that would be left over, which may be fewer than none. */
int tg_survey_slack(tg_survey survey);

/* Whether a split is worth trying. It needs no lock. */
bool tg_table_may_grow(const tg_table *table, tg_node node);

/* These need the group's lock and the rebuilder's. Every place in the group is then stale. */
void tg_group_rebuild(tg_table *table, tg_place place, const tg_want *want);
/* False if the table cannot grow. */
bool tg_group_split(tg_table *table, tg_place place, const tg_want *want);

#endif
