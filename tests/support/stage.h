/* An empty store whose clock the test sets, and short ways to call it. */
#ifndef SUPPORT_STAGE_H
#define SUPPORT_STAGE_H

#include "support/check.h"

/* The kind of store under test: "memory://" unless main sets it. */
extern const char *stage_url;

extern struct stage {
  tidegate_store *store;
  int64_t now;
} stage;

/* Closes the last store and its limiters, and opens an empty one at NOON. `options` is "" or more
 * of the URL's query. */
void stage_open(const char *options);
/* The same, on the store's own clock. */
void stage_open_live(const char *options);
/* As stage_open, but a shared store gets a new file. */
void stage_open_isolated(void);
int stage_close(void **cmocka_state);

/* Limiters last until the next stage. */
tidegate_limiter *limiter_for(const char *rule);
tidegate_limiter *limiter_named(const char *name, const char *rule);
/* A new stage with one limiter. */
tidegate_limiter *fresh(const char *rule);

/* These fail the test on an error or a degraded result. */
tidegate_result acquire(tidegate_limiter *limiter, const char *key, int64_t cost);
tidegate_result peek(tidegate_limiter *limiter, const char *key, int64_t cost);
tidegate_result book(tidegate_limiter *limiter, const char *key, int64_t cost, int64_t timeout);
tidegate_result perform(tidegate_call call);
/* How many of `count` requests of cost 1 are allowed. */
int allowed_of(tidegate_limiter *limiter, const char *key, int count);

#endif
