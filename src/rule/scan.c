#include "rule/scan.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

#define MAX_SCALE INT64_C(1000000000000)
#define MAX_QUOTE 40

static const struct {
  const char *names;
  int64_t length;
} units[] = {
    {"us microsecond microseconds", 1},
    {"ms msec millisecond milliseconds", 1000},
    {"s sec secs second seconds", TIDEGATE_SECOND},
    {"m min mins minute minutes", 60 * TIDEGATE_SECOND},
    {"h hr hrs hour hours", 3600 * TIDEGATE_SECOND},
    {"d day days", TG_DAY},
    {"w wk week weeks", 7 * TG_DAY},
};

bool tg_scan_refuse(tg_scan *scan, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(scan->fault, sizeof scan->fault, format, arguments);
  va_end(arguments);
  return false;
}

bool tg_scan_refuse_next(tg_scan *scan, const char *fault) {
  tg_scan_peek(scan);
  int64_t length = (int64_t)strcspn(scan->at, " \t\r\n;,|");
  return tg_scan_refuse(scan, "%s \"%.*s\"", fault, (int)tg_max(1, tg_min(length, MAX_QUOTE)),
                        scan->at);
}

size_t tg_space_length(const char *text) {
  /* Text pasted from a web page or a spreadsheet has no-break spaces, or a byte-order mark. */
  static const char *const spaces[] = {" ",        "\t",           "\r",          "\n",
                                       "\xc2\xa0", "\xe2\x80\xaf", "\xef\xbb\xbf"};
  for (size_t i = 0; i < sizeof spaces / sizeof *spaces; i++)
    if (strncmp(text, spaces[i], strlen(spaces[i])) == 0)
      return strlen(spaces[i]);
  return 0;
}

char tg_scan_peek(tg_scan *scan) {
  while (tg_space_length(scan->at))
    scan->at += tg_space_length(scan->at);
  return *scan->at;
}

static bool is_letter(char c) {
  return tg_lower(c) >= 'a' && tg_lower(c) <= 'z';
}

bool tg_scan_word(tg_scan *scan, const char *choices) {
  tg_scan_peek(scan);
  while (*choices) {
    size_t length = strcspn(choices, " ");
    size_t same = 0;
    while (same < length && tg_lower(scan->at[same]) == choices[same])
      same++;
    if (same == length && !is_letter(scan->at[length])) {
      scan->at += length;
      return true;
    }
    choices += length + (choices[length] == ' ');
  }
  return false;
}

static size_t digit_run(const char *text) {
  return strspn(text, "0123456789");
}

static void append_digits(tg_scan *scan, tg_decimal *number) {
  for (; tg_is_digit(*scan->at); scan->at++)
    if (number->digits >> 96 == 0)
      number->digits = number->digits * 10 + (unsigned)(*scan->at - '0');
}

/* Whether the digits at `text` could be the first group of a number written in thousands. */
static bool leads_thousands(const char *text) {
  size_t lead = digit_run(text);
  return lead >= 1 && lead <= 3 && *text != '0';
}

/* A comma that is not a thousands separator is left for the caller. */
static bool scan_decimal(tg_scan *scan, tg_decimal *number) {
  bool thousands = leads_thousands(scan->at);
  *number = (tg_decimal){0, 1};
  append_digits(scan, number);
  while ((*scan->at == '_' && tg_is_digit(scan->at[1])) ||
         (*scan->at == ',' && thousands && digit_run(scan->at + 1) == 3)) {
    scan->at++;
    append_digits(scan, number);
  }
  if (*scan->at != '.' || !tg_is_digit(scan->at[1]))
    return true;
  for (size_t places = digit_run(++scan->at); places; places--) {
    if (number->scale == MAX_SCALE)
      return tg_scan_refuse(scan, "a number has more than 12 decimal places");
    number->scale *= 10;
  }
  append_digits(scan, number);
  return true;
}

static bool at_number(tg_scan *scan) {
  return tg_is_digit(tg_scan_peek(scan)) || (*scan->at == '.' && tg_is_digit(scan->at[1]));
}

bool tg_scan_count(tg_scan *scan, const char *what, tg_decimal *count) {
  if (tg_scan_peek(scan) == '-')
    return tg_scan_refuse(scan, "the %s is negative", what);
  if (!at_number(scan))
    return tg_scan_refuse(scan, "the %s is not a number", what);
  const char *start = scan->at;
  int lead = (int)tg_min((int64_t)digit_run(start), MAX_QUOTE);
  if (leads_thousands(start) && start[lead] == '.' && digit_run(start + lead + 1) == 3) {
    const char *places = start + lead + 1;
    int kept = 3;
    while (kept && places[kept - 1] == '0')
      kept--;
    if (kept == 3)
      return tg_scan_refuse(scan, "the point is ambiguous; write %.*s0 or %.*s%.3s", lead + 4,
                            start, lead, start, places);
    return tg_scan_refuse(scan, "the point is ambiguous; write %.*s or %.*s%.3s",
                          kept ? lead + 1 + kept : lead, start, lead, start, places);
  }
  if (!scan_decimal(scan, count))
    return false;
  if (tg_lower(*scan->at) == 'k' && !is_letter(scan->at[1])) {
    scan->at++;
    count->digits *= 1000;
  } else if (*scan->at == 'M' && !is_letter(scan->at[1])) {
    scan->at++;
    count->digits *= 1000000;
  }
  return true;
}

/* Sets `unit` to 0 if no word comes next, or only one of `followers`. */
static bool scan_unit(tg_scan *scan, const char *followers, int64_t *unit) {
  *unit = 0;
  if (!is_letter(tg_scan_peek(scan)) && (unsigned char)*scan->at < 0x80)
    return true;
  if (*scan->at == 'M' && !is_letter(scan->at[1]))
    return tg_scan_refuse(scan, "M could be minutes or months; write min or month");
  for (size_t i = 0; i < sizeof units / sizeof *units; i++)
    if (tg_scan_word(scan, units[i].names)) {
      *unit = units[i].length;
      return true;
    }
  if (tg_scan_word(scan, "mo mon month months"))
    return tg_scan_refuse(scan, "months differ in length; write 30days");
  if (tg_scan_word(scan, "y yr year years"))
    return tg_scan_refuse(scan, "years differ in length; write 365days");
  tg_scan ahead = {.at = scan->at};
  return tg_scan_word(&ahead, followers) || tg_scan_refuse_next(scan, "unknown unit");
}

static bool add_part(tg_scan *scan, tg_decimal number, int64_t unit, int64_t *duration) {
  uint64_t scale = (uint64_t)number.scale;
  int64_t part = TG_HORIZON + 1;
  if (number.digits / scale <= (uint64_t)(TG_HORIZON / unit)) {
    tg_wide scaled = number.digits * (uint64_t)unit;
    if (scaled % scale)
      return tg_scan_refuse(scan, "the time is finer than a microsecond");
    part = (int64_t)(scaled / scale);
  }
  *duration = tg_min(*duration + part, TG_HORIZON + 1);
  return true;
}

bool tg_scan_duration(tg_scan *scan, const char *followers, int64_t *duration) {
  *duration = 0;
  if (tg_scan_peek(scan) == '-')
    return tg_scan_refuse(scan, "the time is negative");
  if (!at_number(scan)) {
    if (!scan_unit(scan, followers, duration))
      return false;
    return *duration || tg_scan_refuse(scan, "there is no period, such as minute or 30s");
  }
  for (bool first = true; at_number(scan); first = false) {
    const char *start = scan->at;
    tg_decimal number;
    int64_t unit;
    if (!scan_decimal(scan, &number) || !scan_unit(scan, followers, &unit))
      return false;
    if (!unit && !first) {
      scan->at = start;
      return tg_scan_refuse_next(scan, "there is no unit in");
    }
    if (!unit)
      return add_part(scan, number, TIDEGATE_SECOND, duration);
    if (!add_part(scan, number, unit, duration))
      return false;
  }
  return true;
}

static bool scan_whole_duration(tg_scan *scan, int64_t *duration) {
  if (strlen(scan->at) > TG_MAX_TEXT)
    return tg_scan_refuse(scan, "it is over %d bytes", TG_MAX_TEXT);
  if (tg_scan_peek(scan) != '-' && !at_number(scan))
    return tg_scan_refuse(scan, "write a number and a unit, such as 250ms, 5s or 2m");
  if (!tg_scan_duration(scan, "", duration))
    return false;
  if (tg_scan_peek(scan))
    return tg_scan_refuse_next(scan, "unexpected");
  return *duration <= TG_HORIZON || tg_scan_refuse(scan, "it is over 3660 days");
}

tidegate_status tidegate_duration_parse(const char *text, int64_t *duration,
                                        tidegate_error *error) {
  if (!text || !duration)
    return tg_fail_plainly(error, TIDEGATE_ERR_ARGUMENT);
  tg_scan scan = {.at = text};
  int64_t parsed = 0;
  if (!scan_whole_duration(&scan, &parsed))
    return tg_fail(error, TIDEGATE_ERR_DURATION, "bad duration \"%.60s\": %s", text, scan.fault);
  *duration = parsed;
  return TIDEGATE_OK;
}
