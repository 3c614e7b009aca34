#include "core/limit.h"

#include "core/bucket.h"

const char *tidegate_algorithm_name(tidegate_algorithm algorithm) {
  static const char *const names[TIDEGATE_ALGORITHMS] = {"token_bucket", "sliding_window",
                                                         "fixed_window", "gcra", "leaky_bucket"};
  return (unsigned)algorithm < TIDEGATE_ALGORITHMS ? names[algorithm] : NULL;
}

int64_t tg_limit_burst(const tidegate_limit *limit) {
  if (limit->burst || tg_is_window(limit->algorithm))
    return limit->burst;
  return limit->algorithm == TIDEGATE_GCRA ? 1 : limit->count;
}

const char *tg_limit_fault(const tidegate_rule *rule, size_t index) {
  const tidegate_limit *limit = &rule->limits[index];
  if (!tidegate_algorithm_name(limit->algorithm))
    return "the algorithm is unknown";
  if (limit->count < 0)
    return "the count is negative";
  if (limit->count > TIDEGATE_MAX_COUNT)
    return "the count is over 10^12";
  if (limit->window <= 0)
    return limit->window ? "the window is negative" : "the window is zero";
  if (limit->window < TG_MIN_WINDOW)
    return "the window is under 1 ms";
  if (limit->window > TG_MAX_WINDOW)
    return "the window is over 366 days";
  if (limit->burst && tg_is_window(limit->algorithm))
    return "window algorithms take no burst";
  if (limit->burst < 0)
    return "the burst is negative";
  if (limit->burst > TIDEGATE_MAX_COUNT)
    return "the burst is over 10^12";
  if (limit->count &&
      tg_product(tg_limit_burst(limit), limit->window) > tg_product(TG_HORIZON, limit->count))
    return "refilling the burst would take over 10 years (3660 days)";
  for (size_t i = 0; i < index; i++)
    if (rule->limits[i].algorithm == limit->algorithm && rule->limits[i].window == limit->window)
      return "two limits have the same algorithm and window";
  return NULL;
}

tg_limit tg_limit_prepare(const tidegate_limit *limit) {
  tg_limit prepared = {
      .algorithm = limit->algorithm, .count = limit->count, .window = limit->window};
  if (limit->count == 0)
    return prepared;
  bool window = tg_is_window(limit->algorithm);
  int64_t capacity = window ? limit->count : tg_limit_burst(limit);
  prepared.capacity = capacity;
  prepared.most_cost =
      limit->algorithm == TIDEGATE_GCRA ? tg_max(limit->count, capacity) : capacity;
  prepared.share_per_unit = (UINT64_C(254) << 48) / (uint64_t)capacity;
  if (!window) {
    prepared.interval = tg_bucket_time_for(&prepared, 1);
    prepared.tolerance = tg_bucket_time_for(&prepared, capacity - 1);
  }
  return prepared;
}
