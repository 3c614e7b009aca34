/* Reading rule text. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "rule/scan.h"

#define SEPARATORS ";,|"
#define MODIFIERS "token sliding fixed gcra leaky rolling moving burst in from"

static bool at_end_of_limit(tg_scan *scan) {
  return strchr(SEPARATORS, tg_scan_peek(scan)) != NULL;
}

/* Takes "sliding_window", "sliding-window" or "sliding window", in any letter case. */
static bool scan_name(tg_scan *scan, const char *name) {
  const char *at = scan->at;
  for (; *name; name++)
    if (*name == '_' && tg_space_length(at))
      at += tg_space_length(at);
    else if (tg_lower(*at) == *name || (*name == '_' && *at == '-'))
      at++;
    else
      return false;
  bool ends = tg_space_length(at) || strchr(SEPARATORS, *at);
  scan->at = ends ? at : scan->at;
  return ends;
}

/* If it fails, `algorithm` is spoilt. */
static bool scan_algorithm(tg_scan *scan, tidegate_algorithm *algorithm) {
  for (*algorithm = 0; *algorithm < TIDEGATE_ALGORITHMS; ++*algorithm)
    if (scan_name(scan, tidegate_algorithm_name(*algorithm)))
      return true;
  *algorithm = TIDEGATE_ROLLING_WINDOW;
  return scan_name(scan, "moving_window") || scan_name(scan, "sliding_log");
}

static int64_t clamped(tg_wide value) {
  return value > INT64_MAX ? INT64_MAX : (int64_t)value;
}

static bool scan_whole(tg_scan *scan, const char *what, int64_t *number) {
  tg_decimal read;
  if (!tg_scan_count(scan, what, &read))
    return false;
  *number = clamped(read.digits / (uint64_t)read.scale);
  return read.digits % (uint64_t)read.scale == 0 ||
         tg_scan_refuse(scan, "the %s is not a whole number", what);
}

/* Takes one of the words, and the whole number of them that may come first. */
static bool scan_several(tg_scan *scan, const char *words, int64_t *number) {
  tg_scan ahead = {.at = scan->at};
  *number = 1;
  if ((tg_is_digit(tg_scan_peek(&ahead)) && !scan_whole(&ahead, "period", number)) ||
      !tg_scan_word(&ahead, words))
    return false;
  scan->at = ahead.at;
  *number = tg_min(*number, 1000);
  return true;
}

static bool scan_period(tg_scan *scan, tidegate_limit *limit) {
  int64_t *months = &limit->calendar.months, number;
  if (scan_several(scan, "mo mon month months", &number))
    *months = number;
  else if (scan_several(scan, "y yr year years", &number))
    *months = 12 * number;
  if (*months)
    return true;
  if (scan_several(&(tg_scan){.at = scan->at}, "w wk week weeks", &number))
    limit->calendar.anchor = TG_FIRST_MONDAY;
  return tg_scan_duration(scan, MODIFIERS, &limit->window);
}

/* A fractional count becomes a whole one over a longer window: 2.5 a second is 5 in 2 seconds. */
static void set_rate(tidegate_limit *limit, tg_decimal count) {
  static const unsigned factors_of_ten[] = {2, 5};
  for (size_t i = 0; i < 2; i++)
    while (count.scale % factors_of_ten[i] == 0 && count.digits % factors_of_ten[i] == 0) {
      count.scale /= factors_of_ten[i];
      count.digits /= factors_of_ten[i];
    }
  limit->count = clamped(count.digits);
  int64_t months = limit->calendar.months = tg_min(limit->calendar.months * count.scale, 24);
  limit->window =
      months ? months * 365 / 12 * TG_DAY : clamped(tg_product(limit->window, count.scale));
}

static bool scan_rate(tg_scan *scan, tidegate_limit *limit) {
  const char *start = scan->at;
  tg_decimal count;
  if (!tg_scan_count(scan, "count", &count))
    return false;
  if (*scan->at == ',' && tg_is_digit(scan->at[1]))
    return tg_scan_refuse(scan, "the comma is ambiguous; write %.*s.%.*s for a fraction",
                          (int)(scan->at - start), start, (int)strspn(scan->at + 1, "0123456789"),
                          scan->at + 1);
  tg_scan_word(scan, "r req reqs request requests call calls");
  if (at_end_of_limit(scan))
    return tg_scan_refuse(scan, "there is no period; write it as in 100/minute");
  if (*scan->at == '/')
    scan->at++;
  else if (!tg_scan_word(scan, "per"))
    return tg_scan_refuse_next(scan, "expected /, per or concurrent, and found");
  if (!scan_period(scan, limit))
    return false;
  set_rate(limit, count);
  return true;
}

static bool scan_burst(tg_scan *scan, tidegate_limit *limit) {
  if (tg_scan_peek(scan) == '=')
    scan->at++;
  return scan_whole(scan, "burst", &limit->burst) &&
         (limit->burst || tg_scan_refuse(scan, "the burst is zero"));
}

static bool scan_zone(tg_scan *scan, tidegate_limit *limit) {
  char *name = limit->calendar.zone;
  size_t length = 0;
  for (tg_scan_peek(scan); !strchr(SEPARATORS, *scan->at) && !tg_space_length(scan->at); scan->at++)
    if (length + 1 < sizeof limit->calendar.zone)
      name[length++] = *scan->at;
  if (!length)
    return tg_scan_refuse(scan, "there is no zone, such as Europe/Berlin");
  if (strcasecmp(name, "UTC") == 0)
    memset(name, 0, length);
  const tg_zone *zone;
  tidegate_error error;
  return tg_zone_find(name, &zone, &error) == TIDEGATE_OK ||
         tg_scan_refuse(scan, "%s", error.message);
}

/* Takes text such as "2026-03-15" by a pattern in which 0 stands for a digit. */
static bool scan_pattern(tg_scan *scan, const char *pattern, int64_t *numbers) {
  const char *at = scan->at;
  for (*numbers = 0; *pattern; pattern++, at++) {
    if (*pattern == '0' ? !tg_is_digit(*at) : *at != *pattern)
      return false;
    if (*pattern == '0')
      *numbers = *numbers * 10 + *at - '0';
    else
      *++numbers = 0;
  }
  scan->at = at;
  return true;
}

static bool scan_date(tg_scan *scan, tidegate_limit *limit) {
  int64_t date[3], time[2] = {0};
  tg_scan_peek(scan);
  if (!scan_pattern(scan, "0000-00-00", date))
    return tg_scan_refuse(scan, "the date is ambiguous; write YYYY-MM-DD, or YYYY-MM-DDTHH:MM");
  bool marked = tg_lower(*scan->at) == 't';
  scan->at += marked;
  if ((marked || tg_is_digit(tg_scan_peek(scan))) && !scan_pattern(scan, "00:00", time))
    return tg_scan_refuse(scan, "write the time of day as HH:MM");
  if (strncmp(scan->at, ":00", 3) == 0)
    scan->at += 3;
  int64_t month = (date[0] - 1970) * 12 + date[1] - 1, day = tg_month_start(month) + date[2] - 1;
  if (date[1] < 1 || date[1] > 12 || date[2] < 1 || day >= tg_month_start(month + 1))
    return tg_scan_refuse(scan, "there is no such date");
  limit->calendar.anchor = day * TG_DAY + (time[0] * 60 + time[1]) * 60 * TIDEGATE_SECOND;
  return (time[0] < 24 && time[1] < 60) || tg_scan_refuse(scan, "there is no such time of day");
}

/* Each modifier may come once, in any order. */
static bool once(tg_scan *scan, bool *seen, const char *things) {
  bool first = !*seen;
  *seen = true;
  return first || tg_scan_refuse(scan, "there are two %s", things);
}

static bool scan_modifiers(tg_scan *scan, tidegate_limit *limit) {
  bool burst = false, zone = false, date = false, named = false, taken = true;
  while (taken && !at_end_of_limit(scan)) {
    if (tg_scan_word(scan, "burst"))
      taken = once(scan, &burst, "bursts") && scan_burst(scan, limit);
    else if (tg_scan_word(scan, "in"))
      taken = once(scan, &zone, "zones") && scan_zone(scan, limit);
    else if (tg_scan_word(scan, "from"))
      taken = once(scan, &date, "dates") && scan_date(scan, limit);
    else if (scan_algorithm(scan, &limit->algorithm))
      taken = once(scan, &named, "algorithms");
    else
      return *scan->at == '/' ? tg_scan_refuse(scan, "there is a second /; join limits with ;")
                              : tg_scan_refuse_next(scan, "unexpected word");
  }
  if (!taken || !(zone || date || limit->calendar.months)) {
    limit->calendar = (tidegate_calendar){0};
    return taken;
  }
  if (named && limit->algorithm != TIDEGATE_FIXED_WINDOW)
    return tg_scan_refuse(scan,
                          "a calendar quota is a fixed window; for a %s, write days, as in 30days",
                          tidegate_algorithm_name(limit->algorithm));
  limit->algorithm = TIDEGATE_CALENDAR_QUOTA;
  return true;
}

static bool scan_ban(tg_scan *scan, tidegate_limit *limit) {
  *limit = (tidegate_limit){.algorithm = TIDEGATE_BAN, .count = 1};
  bool longest = false, strikes = false;
  tg_scan_word(scan, "for");
  if (at_end_of_limit(scan))
    return tg_scan_refuse(scan, "the ban has no length; write it as in ban 15m");
  bool taken = tg_scan_duration(scan, "up after", &limit->window);
  limit->longest_ban = limit->window;
  while (taken && !at_end_of_limit(scan)) {
    if (scan_name(scan, "up_to"))
      taken = once(scan, &longest, "longest bans") &&
              tg_scan_duration(scan, "after", &limit->longest_ban);
    else if (tg_scan_word(scan, "after"))
      taken = once(scan, &strikes, "counts of strikes") &&
              scan_whole(scan, "count of strikes", &limit->count);
    else
      return tg_scan_refuse_next(scan, "unexpected word");
  }
  return taken;
}

static bool scan_limit(tg_scan *scan, tidegate_limit *limit) {
  if (tg_scan_word(scan, "ban"))
    return scan_ban(scan, limit);
  tg_scan ahead = {.at = scan->at};
  if (!tg_scan_count(&ahead, "count", &(tg_decimal){0}) || !tg_scan_word(&ahead, "concurrent"))
    return scan_rate(scan, limit) && scan_modifiers(scan, limit);
  limit->algorithm = TIDEGATE_CAP;
  return scan_whole(scan, "cap", &limit->count) && tg_scan_word(scan, "concurrent") &&
         (at_end_of_limit(scan) || tg_scan_refuse_next(scan, "unexpected word"));
}

/* Quotes the limit from `start` to the first separator past the fault. */
static tidegate_status refuse(const char *start, const char *at, const char *fault,
                              tidegate_error *error) {
  if (*at == ',' && tg_is_digit(at[1]))
    at++;
  int64_t length = at - start + (int64_t)strcspn(at, SEPARATORS);
  return tg_fail(error, TIDEGATE_ERR_RULE, "bad limit \"%.*s\": %s", (int)tg_min(length, 80), start,
                 fault);
}

tidegate_status tidegate_rule_parse(const char *text, tidegate_algorithm algorithm,
                                    tidegate_rule *rule, tidegate_error *error) {
  if (!text || !rule)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the rule is missing");
  if (strlen(text) > TG_MAX_TEXT)
    return tg_fail(error, TIDEGATE_ERR_RULE, "the rule is over %d bytes", TG_MAX_TEXT);
  if ((unsigned)algorithm >= TIDEGATE_ALGORITHMS)
    return tg_fail(error, TIDEGATE_ERR_RULE, "the algorithm is unknown");
  tidegate_rule parsed = {0};
  tg_scan scan = {.at = text};
  while (tg_scan_peek(&scan)) {
    if (at_end_of_limit(&scan)) {
      scan.at++;
      continue;
    }
    const char *start = scan.at;
    if (parsed.count == TIDEGATE_MAX_LIMITS)
      return refuse(start, start, "a rule has at most eight limits", error);
    parsed.limits[parsed.count].algorithm = algorithm;
    const char *fault = scan_limit(&scan, &parsed.limits[parsed.count])
                            ? tg_limit_fault(&parsed, parsed.count)
                            : scan.fault;
    if (fault)
      return refuse(start, scan.at, fault, error);
    parsed.count++;
  }
  if (!parsed.count)
    return tg_fail(error, TIDEGATE_ERR_RULE, "the rule is empty; write it as in 100/minute");
  const char *fault = tg_rule_fault(&parsed);
  if (fault)
    return tg_fail(error, TIDEGATE_ERR_RULE, "%s", fault);
  *rule = parsed;
  return TIDEGATE_OK;
}
