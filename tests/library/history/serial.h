/* Looks for a serial order that explains what concurrent callers were told. */
#ifndef TESTS_HISTORY_SERIAL_H
#define TESTS_HISTORY_SERIAL_H

#include <tidegate.h>

#define CALLERS 4
#define EVENTS 3000 /* for each caller */
#define KEYS 3
#define MOST_LIMITS 2

/* One call, or one request of a batch. */
typedef struct event {
  tidegate_operation operation;
  unsigned keys; /* a bit for each key that the call names */
  int64_t cost;
  int64_t began, ended; /* on a counter that all callers share */
  tidegate_result result;
} event;

typedef struct history {
  event events[CALLERS][EVENTS];
} history;

/* Whether the events can be put in one order in which
 * - each comes after all that had ended before it began, and after its caller's earlier ones,
 * - none is timed before the last change to its keys, and
 * - each has the result that tg_decide gives at its time. */
bool is_serial(const history *past, const tidegate_rule *rule);

#endif
