/* The Gregorian calendar, in days since 1970-01-01. */
#ifndef TG_BASE_DATE_H
#define TG_BASE_DATE_H

#include <stdint.h>

#define TG_DAY_SECONDS 86400
#define TG_DAY (TG_DAY_SECONDS * INT64_C(1000000))
#define TG_FIRST_MONDAY (4 * TG_DAY)

static inline int64_t tg_floor_divide(int64_t number, int64_t divisor) {
  return number / divisor - (number % divisor < 0);
}

/* The day on which a month begins. Months count from January 1970. */
static inline int64_t tg_month_start(int64_t month) {
  /* Years that begin in March have the leap day last. */
  int64_t since_march = month + 1970 * 12 - 2;
  int64_t year = tg_floor_divide(since_march, 12);
  int64_t leap_days =
      tg_floor_divide(year, 4) - tg_floor_divide(year, 100) + tg_floor_divide(year, 400);
  return year * 365 + leap_days + (153 * (since_march - year * 12) + 2) / 5 - 719468;
}

/* The month in which a day lies. */
static inline int64_t tg_month_of(int64_t day) {
  /* 400 years have 4,800 months and 146,097 days, so this is at most one out. */
  int64_t month = tg_floor_divide(day * 4800, 146097);
  return month + (tg_month_start(month + 1) <= day) - (tg_month_start(month) > day);
}

#endif
