#include "table/version1.h"

#include <stdatomic.h>

#include "base/exact.h"

enum { SLOTS = 256, PAGE = 4096 };
#define UNTIL_MASK ((UINT64_C(1) << 53) - 1)
#define CARRIED (UINT64_C(1) << 53)

typedef struct entry {
  _Atomic uint64_t id, rank, count, previous;
} entry;

typedef struct group {
  _Atomic uint64_t owner, stamp, forgotten;
  entry intent;
  _Atomic uint16_t pending, used;
  uint32_t evictions;
  _Atomic uint8_t tags[SLOTS];
} group;

static size_t groups_size(uint64_t groups) {
  return (groups * sizeof(group) + PAGE - 1) / PAGE * PAGE;
}

size_t tg_version1_size(uint64_t groups) {
  return TG_VERSION1_START + groups_size(groups) + groups * SLOTS * sizeof(entry);
}

static group *group_at(const tg_version1 *table, uint64_t index) {
  return (group *)table->memory + index;
}

/* The write that a dead holder left pending stands for its slot. */
static entry *entry_at(const tg_version1 *table, uint64_t index, unsigned slot) {
  group *holder = group_at(table, index);
  if (holder->pending == slot + 1)
    return &holder->intent;
  return (entry *)(table->memory + groups_size(table->groups)) + index * SLOTS + slot;
}

static entry *find(const tg_version1 *table, uint64_t id) {
  uint64_t index = (id >> 32) * table->groups >> 32;
  const group *holder = group_at(table, index);
  uint8_t tag = (uint8_t)(id >> 16);
  tag = (uint8_t)(tag + (tag == 0));
  for (unsigned slot = 0, pending = holder->pending; holder->used && slot < SLOTS; slot++)
    if ((holder->tags[slot] == tag || pending == slot + 1) &&
        entry_at(table, index, slot)->id == id)
      return entry_at(table, index, slot);
  return NULL;
}

static int64_t until_of(const entry *found) {
  uint64_t rank = found->rank;
  return rank & CARRIED ? 0 : (int64_t)(rank & UNTIL_MASK);
}

tg_state tg_version1_state(const tg_version1 *table, uint64_t id) {
  const entry *found = find(table, id);
  if (!found)
    return (tg_state){0};
  return (tg_state){until_of(found),
                    tg_min((int64_t)(found->count & UNTIL_MASK), TIDEGATE_MAX_COUNT),
                    tg_min((int64_t)(found->previous & UNTIL_MASK), TIDEGATE_MAX_COUNT)};
}

void tg_version1_mark_carried(const tg_version1 *table, uint64_t id) {
  entry *found = find(table, id);
  if (found)
    found->rank |= CARRIED;
}

void tg_version1_mark_all_carried(const tg_version1 *table) {
  for (uint64_t index = 0; index < table->groups; index++)
    for (unsigned slot = 0; group_at(table, index)->used && slot < SLOTS; slot++)
      entry_at(table, index, slot)->rank |= CARRIED;
}

tg_version1_summary tg_version1_sum_up(const tg_version1 *table, int64_t now) {
  tg_version1_summary summary = {0};
  for (uint64_t index = 0; index < table->groups; index++) {
    uint64_t stamp = group_at(table, index)->stamp;
    if (stamp <= TG_LAST_INSTANT)
      summary.last_write = tg_max(summary.last_write, (int64_t)stamp);
    for (unsigned slot = 0; group_at(table, index)->used && slot < SLOTS; slot++) {
      int64_t until = until_of(entry_at(table, index, slot));
      summary.entries += until > now;
      summary.until = tg_max(summary.until, until);
    }
  }
  return summary;
}
