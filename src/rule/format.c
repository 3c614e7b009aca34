/* Writing rule text. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/limit.h"

#define MINUTE (60 * TIDEGATE_SECOND)

__attribute__((format(printf, 2, 3))) static void put(char *text, const char *format, ...) {
  size_t length = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + length, TIDEGATE_RULE_TEXT_SIZE - length, format, arguments);
  va_end(arguments);
}

/* A period of one unit is written as a word. */
static void put_duration(char *text, int64_t duration, bool is_period) {
  static const struct {
    int64_t length;
    const char *one, *several;
  } units[] = {{TG_DAY, "day", "d"},    {60 * MINUTE, "hour", "h"},
               {MINUTE, "minute", "m"}, {TIDEGATE_SECOND, "second", "s"},
               {1000, "ms", "ms"},      {1, "us", "us"}};
  size_t unit = 0;
  while (duration % units[unit].length)
    unit++;
  if (is_period && duration == units[unit].length)
    put(text, "%s", units[unit].one);
  else
    put(text, "%" PRId64 "%s", duration / units[unit].length, units[unit].several);
}

static void put_several(char *text, int64_t count, const char *unit) {
  if (count == 1)
    put(text, "%s", unit);
  else
    put(text, "%" PRId64 " %ss", count, unit);
}

static void put_calendar(char *text, const tidegate_limit *limit) {
  const tidegate_calendar *calendar = &limit->calendar;
  int64_t days = limit->window / TG_DAY, anchor = calendar->anchor;
  bool weeks = !calendar->months && days % 7 == 0 && anchor == TG_FIRST_MONDAY;
  bool dated = anchor && !weeks;
  if (calendar->months == 12)
    put(text, "year");
  else if (calendar->months)
    put_several(text, calendar->months, "month");
  else
    put_several(text, weeks ? days / 7 : days, weeks ? "week" : "day");
  if (*calendar->zone || !(calendar->months || dated))
    put(text, " in %s", *calendar->zone ? calendar->zone : "UTC");
  int64_t month = tg_month_of(anchor / TG_DAY), minute = anchor % TG_DAY / MINUTE;
  if (dated)
    put(text, " from %" PRId64 "-%02" PRId64 "-%02" PRId64, 1970 + month / 12, 1 + month % 12,
        1 + anchor / TG_DAY - tg_month_start(month));
  if (minute)
    put(text, "T%02" PRId64 ":%02" PRId64, minute / 60, minute % 60);
}

static void put_limit(char *text, const tidegate_limit *limit) {
  tidegate_limit plain = {.algorithm = limit->algorithm, .count = limit->count};
  switch (tg_family_of(limit->algorithm)) {
  case TG_BUCKET:
  case TG_WINDOW:
  case TG_ROLLING:
    put(text, "%" PRId64 "/", limit->count);
    put_duration(text, limit->window, true);
    put(text, " %s", tidegate_algorithm_name(limit->algorithm));
    if (tg_limit_burst(limit) != tg_limit_burst(&plain))
      put(text, " burst %" PRId64, limit->burst);
    return;
  case TG_QUOTA:
    put(text, "%" PRId64 "/", limit->count);
    put_calendar(text, limit);
    return;
  case TG_CAP:
    put(text, "%" PRId64 " concurrent", limit->count);
    return;
  case TG_BAN:
    put(text, "ban ");
    put_duration(text, limit->window, false);
    if (limit->longest_ban != limit->window) {
      put(text, " up to ");
      put_duration(text, limit->longest_ban, false);
    }
    if (limit->count != 1)
      put(text, " after %" PRId64, limit->count);
    return;
  }
}

void tidegate_rule_format(const tidegate_rule *rule, char text[TIDEGATE_RULE_TEXT_SIZE]) {
  *text = '\0';
  for (size_t i = 0; rule && i < rule->count && i < TIDEGATE_MAX_LIMITS; i++) {
    if (tg_limit_fault(rule, i))
      continue;
    put(text, "%s", *text ? "; " : "");
    put_limit(text, &rule->limits[i]);
  }
}
