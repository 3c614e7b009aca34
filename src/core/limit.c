#include "core/limit.h"

#include <string.h>

#include "core/bucket.h"

enum { MOST_PERMITS = 10000, MOST_STRIKES = 1000, SLICES = 100 };

const char *tidegate_algorithm_name(tidegate_algorithm algorithm) {
  static const char *const names[] = {"token_bucket", "sliding_window", "fixed_window",
                                      "gcra",         "leaky_bucket",   "rolling_window",
                                      "calendar",     "concurrent",     "ban"};
  return (unsigned)algorithm < sizeof names / sizeof *names ? names[algorithm] : NULL;
}

int64_t tg_limit_burst(const tidegate_limit *limit) {
  if (limit->burst || tg_family_of(limit->algorithm) != TG_BUCKET)
    return limit->burst;
  return limit->algorithm == TIDEGATE_GCRA ? 1 : limit->count;
}

static const char *rate_fault(const tidegate_limit *limit) {
  if (limit->count > TIDEGATE_MAX_COUNT)
    return "the count is over 10^12";
  if (limit->window <= 0)
    return limit->window ? "the window is negative" : "the window is zero";
  if (limit->window < TG_MIN_WINDOW)
    return "the window is under 1 ms";
  return limit->window > TG_MAX_WINDOW ? "the window is over 366 days" : NULL;
}

static const char *bucket_fault(const tidegate_limit *limit) {
  if (limit->burst < 0)
    return "the burst is negative";
  if (limit->burst > TIDEGATE_MAX_COUNT)
    return "the burst is over 10^12";
  if (limit->count &&
      tg_product(tg_limit_burst(limit), limit->window) > tg_product(TG_HORIZON, limit->count))
    return "refilling the burst would take over 10 years (3660 days)";
  return NULL;
}

static const char *quota_fault(const tidegate_limit *limit) {
  const tidegate_calendar *calendar = &limit->calendar;
  if (calendar->months < 0 || calendar->months > 12)
    return "the window is over 366 days";
  if (!calendar->months && limit->window % TG_DAY)
    return "a zone or a date needs whole days, weeks, months or years";
  if (!tg_instant_valid(calendar->anchor) || calendar->anchor % (60 * TIDEGATE_SECOND))
    return "the date is not a whole minute between the years 1970 and 2200";
  return memchr(calendar->zone, 0, sizeof calendar->zone) ? NULL : "the zone's name is too long";
}

static const char *ban_fault(const tidegate_limit *limit) {
  if (limit->count < 1 || limit->count > MOST_STRIKES)
    return "a ban comes after 1 to 1,000 strikes";
  if (limit->window < TG_MIN_WINDOW || tg_max(limit->window, limit->longest_ban) > TG_MAX_WINDOW)
    return "a ban lasts from 1 ms to 366 days";
  return limit->longest_ban < limit->window ? "the longest ban is shorter than the first" : NULL;
}

static const char *own_fault(const tidegate_limit *limit) {
  if (!tidegate_algorithm_name(limit->algorithm))
    return "the algorithm is unknown";
  if (limit->count < 0)
    return "the count is negative";
  tg_family family = tg_family_of(limit->algorithm);
  const char *fault = tg_is_rate(family) ? rate_fault(limit) : NULL;
  if (fault)
    return fault;
  if (limit->burst && family != TG_BUCKET)
    return tg_is_rate(family) ? "window algorithms take no burst" : "only a bucket takes a burst";
  switch (family) {
  case TG_BUCKET:
    return bucket_fault(limit);
  case TG_WINDOW:
  case TG_ROLLING:
    return NULL;
  case TG_QUOTA:
    return quota_fault(limit);
  case TG_CAP:
    return limit->count > MOST_PERMITS ? "a cap is at most 10,000" : NULL;
  case TG_BAN:
    return ban_fault(limit);
  }
  __builtin_unreachable();
}

static bool same_calendar(const tidegate_calendar *a, const tidegate_calendar *b) {
  return a->months == b->months && a->anchor == b->anchor && strcmp(a->zone, b->zone) == 0;
}

static const char *pair_fault(const tidegate_limit *a, const tidegate_limit *b) {
  unsigned kinds = 1U << a->algorithm | 1U << b->algorithm;
  if (kinds == (1U << TIDEGATE_ROLLING_WINDOW | 1U << TIDEGATE_LEAKY_BUCKET))
    return "a leaky bucket's queue would move a rolling window's starts";
  if (kinds == 1U << TIDEGATE_CAP)
    return "there are two caps";
  if (kinds == 1U << TIDEGATE_BAN)
    return "there are two bans";
  bool same =
      a->algorithm == b->algorithm && a->window == b->window &&
      (a->algorithm != TIDEGATE_CALENDAR_QUOTA || same_calendar(&a->calendar, &b->calendar));
  return same ? "two limits have the same algorithm and window" : NULL;
}

const char *tg_limit_fault(const tidegate_rule *rule, size_t index) {
  const char *fault = own_fault(&rule->limits[index]);
  for (size_t i = 0; !fault && i < index; i++)
    if (tidegate_algorithm_name(rule->limits[i].algorithm))
      fault = pair_fault(&rule->limits[i], &rule->limits[index]);
  return fault;
}

const char *tg_rule_fault(const tidegate_rule *rule) {
  bool has_rate = false, has_ban = false;
  for (size_t i = 0; i < rule->count; i++) {
    has_rate |= tg_is_rate(tg_family_of(rule->limits[i].algorithm));
    has_ban |= rule->limits[i].algorithm == TIDEGATE_BAN;
  }
  return has_ban && !has_rate ? "a ban needs a rate limit beside it, as in 5/minute; ban 1h" : NULL;
}

tg_limit tg_limit_prepare(const tidegate_limit *limit, const tg_zone *zone) {
  tg_limit prepared = {.algorithm = limit->algorithm,
                       .family = tg_family_of(limit->algorithm),
                       .count = limit->count,
                       .window = limit->window,
                       .capacity = limit->count,
                       .most_cost = limit->count};
  switch (prepared.family) {
  case TG_BUCKET:
    if (limit->count == 0)
      break;
    prepared.most_cost = prepared.capacity = tg_limit_burst(limit);
    if (limit->algorithm == TIDEGATE_GCRA)
      prepared.most_cost = tg_max(limit->count, prepared.capacity);
    prepared.interval = tg_bucket_time_for(&prepared, 1);
    prepared.tolerance = tg_bucket_time_for(&prepared, prepared.capacity - 1);
    break;
  case TG_WINDOW:
    break;
  case TG_QUOTA:
    prepared.calendar =
        (tg_calendar){zone, limit->calendar.anchor, limit->calendar.months, limit->window / TG_DAY};
    break;
  case TG_ROLLING:
    prepared.slice = (limit->window + SLICES - 1) / SLICES;
    break;
  case TG_CAP:
    prepared.window = 0;
    prepared.most_cost = limit->count ? INT64_MAX : 0;
    break;
  case TG_BAN:
    prepared.most_cost = INT64_MAX;
    prepared.longest_ban = limit->longest_ban;
    break;
  }
  if (prepared.capacity)
    prepared.share_per_unit = ((uint64_t)(TG_SHARE_SPENT - 1) << 48) / (uint64_t)prepared.capacity;
  return prepared;
}
