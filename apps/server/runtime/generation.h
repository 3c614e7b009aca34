/* The rules of one reading of the configuration. A request keeps those that it started with. */
#ifndef TIDEGATE_SERVER_RUNTIME_GENERATION_H
#define TIDEGATE_SERVER_RUNTIME_GENERATION_H

#include <stdatomic.h>

#include "envoy/call.h"
#include "server/runtime/settings.h"

typedef struct generation {
  atomic_size_t users;
  server_settings server;
  config *settings; /* its policy */
  policy *policy;
  envoy_limiters *envoy; /* or NULL */
} generation;

/* Takes over the settings, even on failure, which gives NULL. */
generation *generation_open(const server_settings *server, tidegate_store *store,
                            tidegate_error *error);

/* See tidegate_limiter_announce. */
void generation_announce(const generation *rules, bool is_in_use);

generation *generation_retain(generation *rules);

/* NULL is allowed. */
void generation_release(generation *rules);

#endif
