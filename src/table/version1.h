/* The table of a file that release 0.1 made, which stays in the file ahead of the present one. Ids
 * are hashes, and some have changed, so an entry is carried over when its key is first used.
 *
 * A process of that release may still be using it. So it is read without its locks, and all that is
 * ever written is one bit, which that release ignores and clears when it writes the entry. */
#ifndef TG_TABLE_VERSION1_H
#define TG_TABLE_VERSION1_H

#include "core/limit.h"

#define TG_VERSION1_START 4096

/* All zeros is none. Its instants are in the file's steady time. */
typedef struct tg_version1 {
  char *memory; /* from TG_VERSION1_START in the file */
  uint64_t groups;
} tg_version1;

/* Of the whole file. */
size_t tg_version1_size(uint64_t groups);

/* As new if there is no such entry, or if it has been carried over. */
tg_state tg_version1_state(const tg_version1 *table, uint64_t id);

void tg_version1_mark_carried(const tg_version1 *table, uint64_t id);
void tg_version1_mark_all_carried(const tg_version1 *table);

typedef struct tg_version1_summary {
  uint64_t entries;   /* that are not as new, and have not been carried over */
  int64_t until;      /* by when they are all as new */
  int64_t last_write; /* or 0 */
} tg_version1_summary;

tg_version1_summary tg_version1_sum_up(const tg_version1 *table, int64_t now);

#endif
