/* What is done to the whole of a table, a group at a time. */
#ifndef TG_TABLE_SCAN_H
#define TG_TABLE_SCAN_H

#include "table/lock.h"
#include "table/time.h"

/* It takes no lock, so the figures of a table in use are estimates. */
void tg_table_count(tg_table *table, tg_time time, tidegate_stats *stats);

/* Makes every entry as new. */
tg_lock_outcome tg_table_clear(tg_table *table);

/* Mends what a power cut may have left: pages of different ages, and locks of an earlier boot.
 * Nobody else may be using the table. Returns the steady time of its last write. */
int64_t tg_table_recover(tg_table *table);

#endif
