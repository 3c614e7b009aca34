/* Waiters on the stage's clock, driven as an event loop would drive them. */
#ifndef SUPPORT_CROWD_H
#define SUPPORT_CROWD_H

#include "support/stage.h"

typedef struct person {
  tidegate_waiter *waiter; /* NULL once done */
  int64_t wake_at;
  bool frozen; /* the loop does not run this one */
  bool gave_up;
  int64_t done_at;
  int order; /* how many were done before */
  int calls; /* that it made to the store */
  tidegate_result result;
  tidegate_permit permit;
} person;

/* Joins the line, and steps no further. */
person *crowd_join(const tidegate_item *items, size_t count, int64_t timeout, const void *loop);
/* Joins on the key "k", and runs everyone who is ready. */
person *crowd_wait(tidegate_limiter *limiter, int64_t cost, int64_t timeout);
/* The same, ahead of those with a lower priority. */
person *crowd_wait_ahead(tidegate_limiter *limiter, int64_t cost, int64_t timeout, int priority);
void crowd_give_up(person *who);

/* Advances the clock to `end`. Timers fire on multiples of `tick`. */
void crowd_run(int64_t end, int64_t tick);

/* A cmocka teardown. */
int crowd_close(void **cmocka_state);

#endif
