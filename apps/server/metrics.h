/* The figures of /metrics, apart from each rule's own, which are kept with the rules. */
#ifndef TIDEGATE_SERVER_METRICS_H
#define TIDEGATE_SERVER_METRICS_H

#include <stdatomic.h>
#include <tidegate.h>

#define METRICS_BUCKETS 10

typedef struct metrics {
  uint64_t allowed, denied, blocked, exempt, unmatched, refused;
  uint64_t times[METRICS_BUCKETS + 1]; /* the last is for anything slower */
  uint64_t total_time;
  uint64_t held;
  _Atomic uint64_t reloads, failed_reloads;
  atomic_bool store_is_down;
} metrics;

void metrics_decided(metrics *self, const tidegate_result *result, int64_t time);

#endif
