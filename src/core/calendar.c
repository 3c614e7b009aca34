#include "core/calendar.h"

#include "base/exact.h"

#define SECOND INT64_C(1000000)

/* What the zone's clocks read, in seconds, when a period begins. */
static int64_t reading_at(const tg_calendar *calendar, int64_t period) {
  int64_t day = calendar->anchor / TG_DAY;
  if (calendar->months) {
    int64_t month = tg_month_of(day), later = month + period * calendar->months;
    day =
        tg_min(tg_month_start(later) + day - tg_month_start(month), tg_month_start(later + 1) - 1);
  } else {
    day += period * calendar->days;
  }
  return day * TG_DAY_SECONDS + calendar->anchor % TG_DAY / SECOND;
}

/* The first instant at which they read that or later. */
static int64_t edge(const tg_calendar *calendar, int64_t period) {
  int64_t reading = reading_at(calendar, period);
  if (!calendar->zone)
    return reading * SECOND;
  for (int64_t from = reading - TG_ZONE_FARTHEST, next;; from = next) {
    int64_t instant = tg_max(from, reading - tg_zone_offset(calendar->zone, from, &next));
    if (instant < next)
      return instant * SECOND;
  }
}

tg_period tg_calendar_period(const tg_calendar *calendar, int64_t instant) {
  int64_t day = tg_floor_divide(instant, TG_DAY), first = calendar->anchor / TG_DAY;
  int64_t period = calendar->months
                       ? tg_floor_divide(tg_month_of(day) - tg_month_of(first), calendar->months)
                       : tg_floor_divide(day - first, calendar->days);
  tg_period found = {edge(calendar, period), edge(calendar, period + 1)};
  while (found.start > instant)
    found = (tg_period){edge(calendar, --period), found.start};
  while (found.end <= instant)
    found = (tg_period){found.end, edge(calendar, ++period + 1)};
  return found;
}
