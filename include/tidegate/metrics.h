/* Counting decisions, for Prometheus. Include <tidegate.h> for this.
 *
 * The counts are kept in `counters`, which is a memory or shared store that has no other use. All
 * the processes that share it count together. Counting never fails a request.
 */
#ifndef TIDEGATE_METRICS_H
#define TIDEGATE_METRICS_H

/* What became of a request as a whole. */
typedef enum tidegate_request_outcome {
  TIDEGATE_REQUEST_ALLOWED,
  TIDEGATE_REQUEST_DENIED,
  TIDEGATE_REQUEST_BLOCKED,
  TIDEGATE_REQUEST_EXEMPT,    /* from the rules that it matched */
  TIDEGATE_REQUEST_UNMATCHED, /* by any rule */
  TIDEGATE_REQUEST_REFUSED    /* before it was decided */
} tidegate_request_outcome;

/* Gives the rule its counts, as zeros, so that its first denial shows as a rise. */
TIDEGATE_API void tidegate_metrics_declare(tidegate_store *counters, const char *rule);

/* Drops the counts of a rule that is gone. */
TIDEGATE_API void tidegate_metrics_forget(tidegate_store *counters, const char *rule);

/* Counts one rule's part in a request. */
TIDEGATE_API void tidegate_metrics_count_decision(tidegate_store *counters, const char *rule,
                                                  tidegate_outcome outcome, bool degraded);

/* Counts a request that was decided, and `time` unless that is negative. */
TIDEGATE_API void tidegate_metrics_count_result(tidegate_store *counters,
                                                const tidegate_result *result, int64_t time);

/* Counts one that was not. */
TIDEGATE_API void tidegate_metrics_count_request(tidegate_store *counters,
                                                 tidegate_request_outcome outcome);

/* The counts, and the figures of the stores that decide, in Prometheus's text format. Free the
 * text with free. NULL if memory runs out. */
TIDEGATE_API char *tidegate_metrics_format(tidegate_store *counters, tidegate_store *const *stores,
                                           size_t store_count);

#endif
