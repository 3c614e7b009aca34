/* Reads the dates and times of logs and traces. */
#include "replay/read/values.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define DAY_LENGTH (86400 * TIDEGATE_SECOND)
#define NO_YEAR (-1)

typedef struct cursor {
  const char *at, *end;
} cursor;

typedef struct civil_time {
  int year, month, day, hour, minute, second;
  int fraction; /* microseconds */
  int offset;   /* minutes east of UTC */
} civil_time;

static bool take(cursor *text, char wanted) {
  if (text->at == text->end || *text->at != wanted)
    return false;
  text->at++;
  return true;
}

static bool at_digit(const cursor *text) {
  return text->at < text->end && *text->at >= '0' && *text->at <= '9';
}

static bool take_digits(cursor *text, int count, int *value) {
  for (*value = 0; count > 0 && at_digit(text); count--)
    *value = 10 * *value + (*text->at++ - '0');
  return count == 0;
}

static int take_fraction(cursor *text) {
  int microseconds = 0;
  for (int weight = 100000; at_digit(text); weight /= 10)
    microseconds += weight * (*text->at++ - '0');
  return microseconds;
}

/* Reads what follows the time of day, up to the end. */
static bool take_zone(cursor *text, int *offset) {
  take(text, ' ');
  if (text->end - text->at == 3 && (!memcmp(text->at, "UTC", 3) || !memcmp(text->at, "GMT", 3)))
    return true;
  bool west = take(text, '-');
  if (west || take(text, '+')) {
    int hours = 0, minutes = 0;
    if (!take_digits(text, 2, &hours) ||
        ((take(text, ':') || at_digit(text)) && !take_digits(text, 2, &minutes)) || hours > 23 ||
        minutes > 59)
      return false;
    *offset = (west ? -1 : 1) * (60 * hours + minutes);
  } else if (!take(text, 'Z')) {
    take(text, 'z');
  }
  return text->at == text->end;
}

static bool take_time_of_day(cursor *text, civil_time *civil) {
  bool is_short = text->end - text->at > 1 && text->at[1] == ':';
  if (!take_digits(text, is_short ? 1 : 2, &civil->hour))
    return false;
  take(text, ':');
  if (!take_digits(text, 2, &civil->minute))
    return false;
  if (take(text, ':') || at_digit(text)) {
    if (!take_digits(text, 2, &civil->second))
      return false;
    civil->fraction = take(text, '.') || take(text, ',') ? take_fraction(text) : 0;
  }
  return take_zone(text, &civil->offset);
}

static int leap_days_before(int year) {
  return (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

/* timegm would accept 31 February, and take as long as all the rest of a line. */
static bool to_instant(const civil_time *civil, int64_t *time) {
  static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
  if (civil->month < 1 || civil->month > 12 || civil->hour > 23 || civil->minute > 59 ||
      civil->second > 60)
    return false;
  int leap_days = leap_days_before(civil->year);
  int leap = leap_days_before(civil->year + 1) - leap_days;
  int first = days_before[civil->month - 1] + (civil->month > 2 ? leap : 0);
  int next = days_before[civil->month] + (civil->month > 1 ? leap : 0);
  if (civil->day < 1 || civil->day > next - first)
    return false;
  int64_t days =
      365 * (civil->year - 1970) + leap_days - leap_days_before(1970) + first + civil->day - 1;
  int64_t minutes = (24 * days + civil->hour) * 60 + civil->minute - civil->offset;
  *time = (60 * minutes + civil->second) * TIDEGATE_SECOND + civil->fraction;
  return true;
}

static void skip_date_mark(cursor *text) {
  if (!take(text, '-'))
    take(text, '/');
}

static bool read_iso(cursor rest, civil_time *civil) {
  if (!take_digits(&rest, 4, &civil->year))
    return false;
  skip_date_mark(&rest);
  if (!take_digits(&rest, 2, &civil->month))
    return false;
  skip_date_mark(&rest);
  if (!take_digits(&rest, 2, &civil->day))
    return false;
  bool timed = take(&rest, 'T') || take(&rest, ' ') || take(&rest, 't');
  return timed ? take_time_of_day(&rest, civil) : rest.at == rest.end;
}

static bool take_month_name(cursor *text, int *month) {
  static const char names[][4] = {"jan", "feb", "mar", "apr", "may", "jun",
                                  "jul", "aug", "sep", "oct", "nov", "dec"};
  if (text->end - text->at < 3)
    return false;
  char name[4] = {0};
  for (int i = 0; i < 3; i++)
    name[i] = (char)(*text->at++ | 0x20);
  for (*month = 1; *month <= 12; ++*month)
    if (memcmp(name, names[*month - 1], sizeof name) == 0)
      return true;
  return false;
}

static bool read_common(cursor rest, civil_time *civil) {
  return take_digits(&rest, 2, &civil->day) && take(&rest, '/') &&
         take_month_name(&rest, &civil->month) && take(&rest, '/') &&
         take_digits(&rest, 4, &civil->year) && (take(&rest, ':') || take(&rest, ' ')) &&
         take_time_of_day(&rest, civil);
}

static bool read_syslog(cursor rest, civil_time *civil) {
  civil->year = NO_YEAR;
  if (!take_month_name(&rest, &civil->month) || !take(&rest, ' '))
    return false;
  take(&rest, ' ');
  bool is_short = rest.end - rest.at > 1 && rest.at[1] == ' ';
  return take_digits(&rest, is_short ? 1 : 2, &civil->day) && take(&rest, ' ') &&
         take_time_of_day(&rest, civil);
}

static bool read_formatted(replay_bytes text, const char *format, civil_time *civil) {
  char copy[128], first[128];
  snprintf(copy, sizeof copy, "%.*s", (int)text.length, text.data);
  size_t length = strcspn(format, "\f");
  snprintf(first, sizeof first, "%.*s", (int)length, format);
  struct tm parts = {.tm_year = NO_YEAR - 1900};
  cursor rest = {strptime(copy, first, &parts), copy + strlen(copy)};
  int fraction = rest.at && format[length] ? take_fraction(&rest) : 0;
  if (rest.at && format[length])
    rest.at = strptime(rest.at, format + length + 1, &parts);
  *civil = (civil_time){
      parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday, parts.tm_hour,
      parts.tm_min,         parts.tm_sec,     fraction,      (int)parts.tm_gmtoff / 60};
  return rest.at == rest.end;
}

/* The next such date may then be up to three months earlier, or nine later. */
static bool choose_year(civil_time *civil, replay_timing *timing, int64_t *time) {
  struct tm from;
  gmtime_r(&(time_t){timing->year_from / TIDEGATE_SECOND}, &from);
  for (civil->year = from.tm_year + 1900; civil->year <= from.tm_year + 1901; civil->year++)
    if (to_instant(civil, time) && *time >= timing->year_from &&
        *time - timing->year_from < 366 * DAY_LENGTH) {
      timing->first_year = timing->first_year ? timing->first_year : civil->year;
      timing->year_from = (timing->last_dated = *time) - 90 * DAY_LENGTH;
      return true;
    }
  return false;
}

bool replay_read_date(replay_bytes text, replay_timing *timing, int64_t *time) {
  cursor whole = {text.data, text.data + text.length};
  civil_time civil = {0};
  bool is_read = timing->format ? read_formatted(text, timing->format, &civil)
                 : text.length > 2 && text.data[2] == '/' ? read_common(whole, &civil)
                 : at_digit(&whole)                       ? read_iso(whole, &civil)
                                                          : read_syslog(whole, &civil);
  return is_read &&
         (civil.year == NO_YEAR ? choose_year(&civil, timing, time) : to_instant(&civil, time));
}
