/* Periods whose edges follow a zone's calendar. */
#ifndef TG_CORE_CALENDAR_H
#define TG_CORE_CALENDAR_H

#include "base/date.h"
#include "core/zone.h"

typedef struct tg_calendar {
  const tg_zone *zone; /* NULL for UTC */
  int64_t anchor;      /* by the zone's clocks */
  int64_t months;
  int64_t days; /* if there are no months */
} tg_calendar;

typedef struct tg_period {
  int64_t start, end;
} tg_period;

tg_period tg_calendar_period(const tg_calendar *calendar, int64_t instant);

#endif
