/* The system's time zones, by name. */
#ifndef TG_RULE_ZONES_H
#define TG_RULE_ZONES_H

#include <tidegate.h>

#include "core/zone.h"

/* The zone lasts as long as the process, and is NULL for "", which is UTC. Its file is read again
 * only if it has changed. */
tidegate_status tg_zone_find(const char *name, const tg_zone **zone, tidegate_error *error);

#endif
