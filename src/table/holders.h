/* Freeing the permits of processes that have died. */
#ifndef TG_TABLE_HOLDERS_H
#define TG_TABLE_HOLDERS_H

#include "table/entry.h"

/* For a cap's entry, with its group locked. */
void tg_holders_sweep(tg_table *table, tg_group *group, int slot);

#endif
