/* A configuration's limits on a store, and those that calls bring as overrides. */
#ifndef TIDEGATE_ENVOY_LIMITERS_H
#define TIDEGATE_ENVOY_LIMITERS_H

#include "envoy/config.h"

#define ENVOY_KEPT_OVERRIDES 4096 /* past these, the oldest of a few is closed to make room */

typedef struct envoy_limiter {
  tidegate_limiter *whole;
  tidegate_limiter *refundable; /* without any rolling window. It may be `whole`, or NULL */
  size_t users;                 /* of an override's */
  char terms[];                 /* of an override's: its rule, a space and its name */
} envoy_limiter;

typedef struct envoy_limiters {
  const envoy_config *files;
  tidegate_store *store;
  bool are_shadows; /* all of them */
  envoy_limiter *overrides[ENVOY_KEPT_OVERRIDES];
  envoy_limiter *own[]; /* by a limit's index. NULL for one that is unlimited */
} envoy_limiters;

/* The configuration and the store must outlast them. NULL on failure. */
envoy_limiters *envoy_limiters_open(const envoy_config *files, tidegate_store *store,
                                    bool as_shadows, tidegate_error *error);
/* NULL is allowed. */
void envoy_limiters_close(envoy_limiters *self);

/* See tidegate_limiter_announce. */
void envoy_limiters_announce(const envoy_limiters *self, bool is_in_use);

/* For one thread only. Release what it gives. NULL on failure. */
envoy_limiter *envoy_override_retain(envoy_limiters *self, const char *name, const char *rule,
                                     tidegate_error *error);
/* NULL is allowed. */
void envoy_limiter_release(envoy_limiter *self);

#endif
