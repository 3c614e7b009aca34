#include "replay/format.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "replay/containers.h"

static const struct unit {
  int64_t length;
  const char *symbol, *name;
} units[] = {
    {DAY, "d", "day"},           {HOUR, "h", "hour"},
    {MINUTE, "m", "minute"},     {TIDEGATE_SECOND, "s", "second"},
    {1000, "ms", "millisecond"}, {1, "us", "microsecond"},
};

app_word replay_number(uint64_t number) {
  char digits[24];
  int count = snprintf(digits, sizeof digits, "%" PRIu64, number);
  app_word word = {0};
  for (int i = 0, used = 0; i < count; i++) {
    if (i > 0 && (count - i) % 3 == 0)
      word.text[used++] = ',';
    word.text[used++] = digits[i];
  }
  return word;
}

app_word replay_counted(uint64_t number, const char *noun) {
  app_word word = replay_number(number);
  size_t used = strlen(word.text);
  snprintf(word.text + used, sizeof word.text - used, " %s%s", noun, number == 1 ? "" : "s");
  return word;
}

app_word replay_share(uint64_t part, uint64_t whole) {
  double percent = whole ? 100.0 * (double)part / (double)whole : 0;
  if (part > 0 && percent < 0.1)
    return (app_word){"<0.1%"};
  if (part < whole && percent > 99.9)
    return (app_word){">99.9%"};
  app_word word;
  snprintf(word.text, sizeof word.text, "%.1f%%", percent);
  return word;
}

app_word replay_period(int64_t microseconds) {
  const struct unit *unit = units;
  while (microseconds % unit->length)
    unit++;
  app_word word;
  if (microseconds == unit->length)
    snprintf(word.text, sizeof word.text, "%s", unit->name);
  else
    snprintf(word.text, sizeof word.text, "%" PRId64 "%s", microseconds / unit->length,
             unit->symbol);
  return word;
}

app_word replay_amount(uint64_t number, const tidegate_limit *limit, bool in_units) {
  app_word word = in_units && limit->algorithm != TIDEGATE_CAP ? replay_counted(number, "unit")
                                                               : replay_number(number);
  size_t used = strlen(word.text), left = sizeof word.text - used;
  int64_t months = limit->algorithm == TIDEGATE_CALENDAR_QUOTA ? limit->calendar.months : 0;
  if (limit->algorithm == TIDEGATE_CAP)
    snprintf(word.text + used, left, " at once");
  else if (months > 1)
    snprintf(word.text + used, left, "/%" PRId64 " months", months);
  else
    snprintf(word.text + used, left, "/%.24s",
             months ? "month" : replay_period(limit->window).text);
  return word;
}

app_word replay_date(int64_t time, const char *pattern) {
  time_t seconds = (time_t)(time / TIDEGATE_SECOND);
  struct tm parts;
  app_word word = {0};
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
  if (gmtime_r(&seconds, &parts))
    strftime(word.text, sizeof word.text, pattern, &parts);
#pragma GCC diagnostic pop
  return word;
}

app_word replay_clock(int64_t time, int64_t step, int64_t span) {
  if (step >= DAY)
    return replay_date(time, span > 300 * DAY ? "%Y-%m-%d" : "%b %d");
  if (step >= MINUTE)
    return replay_date(time, span > DAY ? "%b %d %H:%M" : "%H:%M");
  app_word word = replay_date(time, "%H:%M:%S");
  if (step < TIDEGATE_SECOND) {
    size_t used = strlen(word.text);
    snprintf(word.text + used, sizeof word.text - used, ".%06d", (int)(time % TIDEGATE_SECOND));
    word.text[used + (step >= 100000 ? 2 : step >= 1000 ? 4 : 7)] = '\0';
  }
  return word;
}

app_word replay_moment(int64_t time, int64_t step) {
  app_word word = replay_date(time, "%Y-%m-%d");
  size_t used = strlen(word.text);
  if (step < DAY)
    snprintf(word.text + used, sizeof word.text - used, " %.20s", replay_clock(time, step, 0).text);
  return word;
}

int64_t replay_round_time(int64_t least) {
  static const int decimal[] = {1, 2, 5, 10, 20, 50, 100, 200, 500, 0};
  static const int of_sixty[] = {1, 2, 5, 10, 15, 30, 0}, of_a_day[] = {1, 2, 3, 6, 12, 0};
  static const struct {
    int64_t unit;
    const int *multiples;
  } scales[] = {{1, decimal},       {1000, decimal},  {TIDEGATE_SECOND, of_sixty},
                {MINUTE, of_sixty}, {HOUR, of_a_day}, {DAY, decimal}};
  for (size_t i = 0; i < sizeof scales / sizeof *scales; i++)
    for (const int *multiple = scales[i].multiples; *multiple; multiple++)
      if (*multiple * scales[i].unit >= least)
        return *multiple * scales[i].unit;
  return (least + 1000 * DAY - 1) / (1000 * DAY) * 1000 * DAY;
}

static bool is_utf8(const char *data, size_t length) {
  json_t *string = json_stringn(data, length);
  json_decref(string);
  return string != NULL;
}

/* Whether the character that starts here, in valid UTF-8, is a C1 control, or one of U+2028 to
 * U+202E and U+2066 to U+2069, which break the line or reorder it. */
static bool is_wide_control(const unsigned char *at) {
  if (at[0] == 0xC2)
    return at[1] < 0xA0;
  return at[0] == 0xE2 && ((at[1] == 0x80 && at[2] >= 0xA8 && at[2] <= 0xAE) ||
                           (at[1] == 0x81 && at[2] >= 0xA6 && at[2] <= 0xA9));
}

char *replay_printable(const char *data, size_t length) {
  const unsigned char *bytes = (const unsigned char *)data;
  char *text = replay_array(length + 1, strlen("\\xff")), *out = text;
  bool valid = is_utf8(data, length), escaping = false;
  for (size_t i = 0; i < length; i++) {
    if (bytes[i] < 0x80)
      escaping = bytes[i] < ' ' || bytes[i] == 0x7F;
    else if (!valid || bytes[i] >= 0xC0) /* a continuation byte goes the way of its first */
      escaping = !valid || is_wide_control(bytes + i);
    if (escaping)
      out += snprintf(out, sizeof "\\xff", "\\x%02x", bytes[i]);
    else
      *out++ = data[i];
  }
  return text;
}

app_word replay_shortened(const char *text) {
  app_word word;
  size_t length = strlen(text), head = 20, tail = length - 24;
  if (length < 48) {
    snprintf(word.text, sizeof word.text, "%s", text);
    return word;
  }
  while ((text[head] & 0xC0) == 0x80)
    head--;
  while ((text[tail] & 0xC0) == 0x80)
    tail++;
  snprintf(word.text, sizeof word.text, "%.*s...%s", (int)head, text, text + tail);
  return word;
}
