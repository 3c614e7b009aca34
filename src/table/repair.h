/* The last steps of a change, which are taken again by whoever finds their author dead. */
#ifndef TG_TABLE_REPAIR_H
#define TG_TABLE_REPAIR_H

#include "table/table.h"

/* Finishes whatever the group has pending. */
void tg_group_finish(tg_table *table, tg_group *group);

#endif
