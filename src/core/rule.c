/* Rule text, read and written. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/error.h"
#include "core/scan.h"

#define SEPARATORS ";,|"
#define MODIFIERS "token sliding fixed gcra leaky burst"

static bool at_end_of_limit(tg_scan *scan) {
  return strchr(SEPARATORS, tg_scan_peek(scan)) != NULL;
}

/* Takes "sliding_window", "sliding-window" or "sliding window", in any letter case. */
static bool scan_algorithm(tg_scan *scan, tidegate_algorithm *algorithm) {
  for (int each = 0; each < TIDEGATE_ALGORITHMS; each++) {
    const char *name = tidegate_algorithm_name((tidegate_algorithm)each);
    const char *at = scan->at;
    for (; *name; name++)
      if (*name == '_' && tg_space_length(at))
        at += tg_space_length(at);
      else if (tg_lower(*at) == *name || (*name == '_' && *at == '-'))
        at++;
      else
        break;
    if (!*name && (tg_space_length(at) || strchr(SEPARATORS, *at))) {
      scan->at = at;
      *algorithm = (tidegate_algorithm)each;
      return true;
    }
  }
  return false;
}

static int64_t clamped(tg_wide value) {
  return value > INT64_MAX ? INT64_MAX : (int64_t)value;
}

/* A fractional count becomes a whole one over a longer window: 2.5 a second is 5 in 2 seconds. */
static void set_rate(tidegate_limit *limit, tg_decimal count, int64_t period) {
  static const unsigned factors_of_ten[] = {2, 5};
  for (size_t i = 0; i < 2; i++)
    while (count.scale % factors_of_ten[i] == 0 && count.digits % factors_of_ten[i] == 0) {
      count.scale /= factors_of_ten[i];
      count.digits /= factors_of_ten[i];
    }
  limit->count = clamped(count.digits);
  limit->window = clamped(tg_product(period, count.scale));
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
    return tg_scan_refuse_next(scan, "expected / or per, and found");
  int64_t period;
  if (!tg_scan_duration(scan, MODIFIERS, &period))
    return false;
  set_rate(limit, count, period);
  return true;
}

static bool scan_burst(tg_scan *scan, tidegate_limit *limit) {
  if (limit->burst)
    return tg_scan_refuse(scan, "there are two bursts");
  if (tg_scan_peek(scan) == '=')
    scan->at++;
  tg_decimal burst;
  if (!tg_scan_count(scan, "burst", &burst))
    return false;
  if (burst.digits % (uint64_t)burst.scale)
    return tg_scan_refuse(scan, "the burst is not a whole number");
  limit->burst = clamped(burst.digits / (uint64_t)burst.scale);
  return limit->burst || tg_scan_refuse(scan, "the burst is zero");
}

static bool scan_limit(tg_scan *scan, tidegate_limit *limit) {
  if (!scan_rate(scan, limit))
    return false;
  bool named = false;
  while (!at_end_of_limit(scan)) {
    if (tg_scan_word(scan, "burst")) {
      if (!scan_burst(scan, limit))
        return false;
    } else if (!scan_algorithm(scan, &limit->algorithm)) {
      return *scan->at == '/' ? tg_scan_refuse(scan, "there is a second /; join limits with ;")
                              : tg_scan_refuse_next(scan, "unexpected word");
    } else if (named) {
      return tg_scan_refuse(scan, "there are two algorithms");
    } else {
      named = true;
    }
  }
  return true;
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
  *rule = parsed;
  return TIDEGATE_OK;
}

static int format_limit(const tidegate_limit *limit, char *text, size_t size) {
  static const struct {
    int64_t length;
    const char *one, *several;
  } units[] = {{TG_DAY, "day", "d"},
               {3600 * TIDEGATE_SECOND, "hour", "h"},
               {60 * TIDEGATE_SECOND, "minute", "m"},
               {TIDEGATE_SECOND, "second", "s"},
               {1000, "ms", "ms"},
               {1, "us", "us"}};
  size_t unit = 0;
  while (limit->window % units[unit].length)
    unit++;
  char period[32];
  if (limit->window == units[unit].length)
    snprintf(period, sizeof period, "%s", units[unit].one);
  else
    snprintf(period, sizeof period, "%" PRId64 "%s", limit->window / units[unit].length,
             units[unit].several);
  tidegate_limit plain = *limit;
  plain.burst = 0;
  char burst[32] = "";
  if (tg_limit_burst(limit) != tg_limit_burst(&plain))
    snprintf(burst, sizeof burst, " burst %" PRId64, limit->burst);
  return snprintf(text, size, "%" PRId64 "/%s %s%s; ", limit->count, period,
                  tidegate_algorithm_name(limit->algorithm), burst);
}

void tidegate_rule_format(const tidegate_rule *rule, char text[TIDEGATE_RULE_TEXT_SIZE]) {
  size_t length = 0;
  for (size_t i = 0; rule && i < rule->count && i < TIDEGATE_MAX_LIMITS; i++)
    if (!tg_limit_fault(rule, i))
      length +=
          (size_t)format_limit(&rule->limits[i], text + length, TIDEGATE_RULE_TEXT_SIZE - length);
  text[length ? length - 2 : 0] = '\0';
}
