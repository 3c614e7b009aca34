#include "core/zone.h"

#include <string.h>

#include "base/date.h"

enum { HEADER_SIZE = 44, TYPE_SIZE = 6, HOUR = 3600, LONGEST_RULE = 127 };

static int64_t big_endian(const unsigned char *bytes, size_t size) {
  uint64_t number = bytes[0] & 0x80 ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++)
    number = number << 8 | bytes[i];
  return (int64_t)number;
}

static int64_t instant_at(const tg_zone *zone, size_t index) {
  return big_endian(zone->instants + 8 * index, 8);
}

static int64_t offset_of(const tg_zone *zone, size_t type) {
  return big_endian(zone->types + TYPE_SIZE * type, 4);
}

static bool is_near(int64_t offset) {
  return offset > -TG_ZONE_FARTHEST && offset < TG_ZONE_FARTHEST;
}

/* ---- The rule, such as CET-1CEST,M3.5.0,M10.5.0/3 ---- */

static bool take(const char **at, char wanted) {
  bool found = **at == wanted;
  *at += found;
  return found;
}

static bool take_number(const char **at, int64_t least, int64_t most, int64_t *number) {
  size_t digits = strspn(*at, "0123456789");
  *number = 0;
  for (size_t i = 0; i < digits && digits <= 3; i++)
    *number = *number * 10 + *(*at)++ - '0';
  return digits >= 1 && digits <= 3 && *number >= least && *number <= most;
}

static bool take_name(const char **at) {
  bool quoted = take(at, '<');
  size_t length = strcspn(*at, quoted ? ">" : "0123456789+-,");
  *at += length;
  return length > 0 && (!quoted || take(at, '>'));
}

static bool take_time(const char **at, int64_t *time) {
  int64_t sign = take(at, '-') ? -1 : 1, hours, minutes = 0, seconds = 0;
  take(at, '+');
  bool taken = take_number(at, 0, 167, &hours) &&
               (!take(at, ':') || take_number(at, 0, 59, &minutes)) &&
               (!take(at, ':') || take_number(at, 0, 59, &seconds));
  *time = sign * (hours * HOUR + minutes * 60 + seconds);
  return taken;
}

/* The rule counts westwards. */
static bool take_offset(const char **at, int64_t *offset) {
  bool taken = take_time(at, offset);
  *offset = -*offset;
  return taken && is_near(*offset);
}

static bool take_change(const char **at, tg_zone_change *change) {
  if (!take(at, ','))
    return false;
  *change = (tg_zone_change){.form = (char)(take(at, 'M')   ? 'M'
                                            : take(at, 'J') ? 'J'
                                                            : 0),
                             .time = 2 * HOUR};
  bool dated = change->form == 'M' ? take_number(at, 1, 12, &change->month) && take(at, '.') &&
                                         take_number(at, 1, 5, &change->week) && take(at, '.') &&
                                         take_number(at, 0, 6, &change->day)
                                   : take_number(at, change->form == 'J', 365, &change->day);
  return dated && (!take(at, '/') || take_time(at, &change->time));
}

static bool read_rule(const unsigned char *bytes, size_t size, tg_zone *zone) {
  const unsigned char *end = size > 1 && *bytes == '\n' ? memchr(bytes + 1, '\n', size - 1) : NULL;
  if (!end || end - bytes > LONGEST_RULE)
    return false;
  char text[LONGEST_RULE + 1] = "";
  const char *at = memcpy(text, bytes + 1, (size_t)(end - bytes - 1));
  zone->has_rule = *at;
  if (zone->has_rule && !(take_name(&at) && take_offset(&at, &zone->standard)))
    return false;
  zone->has_summer = *at;
  zone->summer = zone->standard + HOUR;
  return !zone->has_summer || (take_name(&at) && (*at == ',' || take_offset(&at, &zone->summer)) &&
                               is_near(zone->summer) && take_change(&at, &zone->to_summer) &&
                               take_change(&at, &zone->to_standard) && !*at);
}

/* `january` is a month, and the result is by the zone's clocks. */
static int64_t change_in(int64_t january, const tg_zone_change *change) {
  int64_t day = tg_month_start(january) + change->day;
  if (change->form == 'J') {
    day = change->day < 60 ? day - 1 : tg_month_start(january + 2) + change->day - 60;
  } else if (change->form == 'M') {
    int64_t first = tg_month_start(january + change->month - 1);
    int64_t to_weekday = change->day - (first + 4); /* day 0 was a Thursday */
    day = first + to_weekday - 7 * tg_floor_divide(to_weekday, 7) + 7 * (change->week - 1);
    if (day >= tg_month_start(january + change->month))
      day -= 7;
  }
  return day * TG_DAY_SECONDS + change->time;
}

static int64_t offset_by_rule(const tg_zone *zone, int64_t instant, int64_t *next) {
  int64_t offset = zone->standard, latest = INT64_MIN;
  int64_t year = tg_floor_divide(tg_month_of(tg_floor_divide(instant, TG_DAY_SECONDS)), 12);
  for (int64_t each = year - 2; zone->has_summer && each <= year + 2; each++) {
    const int64_t changes[2][2] = {
        {change_in(12 * each, &zone->to_summer) - zone->standard, zone->summer},
        {change_in(12 * each, &zone->to_standard) - zone->summer, zone->standard}};
    for (size_t i = 0; i < 2; i++) {
      if (changes[i][0] > instant && changes[i][0] < *next)
        *next = changes[i][0];
      if (changes[i][0] <= instant && changes[i][0] >= latest) {
        latest = changes[i][0];
        offset = changes[i][1];
      }
    }
  }
  return offset;
}

/* ---- The file ---- */

/* Takes a header and its data, whose times have `width` bytes. Returns how many types it has. */
static size_t read_block(const unsigned char **at, const unsigned char *end, size_t width,
                         tg_zone *zone) {
  enum { UT_FLAGS, STANDARD_FLAGS, LEAPS, TRANSITIONS, TYPES, LETTERS, COUNTS };
  if (end - *at < HEADER_SIZE || memcmp(*at, "TZif", 4) != 0)
    return 0;
  size_t counts[COUNTS];
  for (size_t i = 0; i < COUNTS; i++)
    counts[i] = (uint32_t)big_endian(*at + 20 + 4 * i, 4);
  size_t size = counts[TRANSITIONS] * (width + 1) + counts[TYPES] * TYPE_SIZE + counts[LETTERS] +
                counts[STANDARD_FLAGS] + counts[UT_FLAGS];
  if (counts[LEAPS] || size > (size_t)(end - *at - HEADER_SIZE))
    return 0;
  *zone = (tg_zone){.count = counts[TRANSITIONS], .instants = *at + HEADER_SIZE};
  zone->choices = zone->instants + zone->count * width;
  zone->types = zone->choices + zone->count;
  *at += HEADER_SIZE + size;
  return counts[TYPES];
}

bool tg_zone_read(const unsigned char *bytes, size_t size, tg_zone *zone) {
  const unsigned char *at = bytes, *end = bytes + size;
  /* The first block repeats the second in 32 bits, for old readers. */
  size_t types = read_block(&at, end, 4, zone) ? read_block(&at, end, 8, zone) : 0;
  bool sound = types > 0;
  for (size_t i = 0; sound && i < types; i++)
    sound = is_near(offset_of(zone, i));
  for (size_t i = 0; sound && i < zone->count; i++)
    sound = zone->choices[i] < types && (i == 0 || instant_at(zone, i - 1) < instant_at(zone, i));
  return sound && read_rule(at, (size_t)(end - at), zone);
}

int64_t tg_zone_offset(const tg_zone *zone, int64_t instant, int64_t *next) {
  size_t passed = 0;
  for (size_t end = zone->count; passed < end;) {
    size_t middle = passed + (end - passed) / 2;
    if (instant_at(zone, middle) <= instant)
      passed = middle + 1;
    else
      end = middle;
  }
  *next = passed < zone->count ? instant_at(zone, passed) : INT64_MAX;
  if (passed == zone->count && zone->has_rule)
    return offset_by_rule(zone, instant, next);
  return offset_of(zone, passed ? zone->choices[passed - 1] : 0);
}
