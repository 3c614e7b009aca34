/* The rules of one reading of the configuration. A request keeps those that it started with. */
#ifndef TIDEGATE_SERVER_GENERATION_H
#define TIDEGATE_SERVER_GENERATION_H

#include <stdatomic.h>

#include "settings.h"

typedef struct rule_counts {
  uint64_t decisions[TIDEGATE_OUTCOMES][2]; /* the second index is whether it was degraded */
} rule_counts;

typedef struct generation {
  atomic_size_t users;
  server_settings server;
  config *settings; /* its policy */
  policy *policy;
  rule_counts counts[];
} generation;

/* Takes over the settings, even on failure, which gives NULL. */
generation *generation_open(const server_settings *server, tidegate_store *store,
                            tidegate_error *error);

generation *generation_retain(generation *rules);

/* NULL is allowed. */
void generation_release(generation *rules);

/* Releases `old`, whose counts pass to the rules of the same name. Returns `next`. */
generation *generation_replace(generation *old, generation *next);

/* Where `current` counts a rule of `origin`. NULL if a reload has removed the rule. */
rule_counts *generation_counts(generation *current, const generation *origin,
                               const config_rule *rule);

#endif
