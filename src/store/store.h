/* What every kind of store provides, and what the limiter keeps for it. */
#ifndef TG_STORE_STORE_H
#define TG_STORE_STORE_H

#include <stdatomic.h>

#include "table/direct.h"

typedef struct tg_plan tg_plan;

typedef struct tg_store_kind {
  /* Sets each check's `before`, runs tg_decide, and stores each `after`, in one atomic step. In an
   * outage it applies the policy. */
  tidegate_status (*decide)(tg_plan *plan, tidegate_result *result, tidegate_error *error);
  /* tidegate_acquire_batch, with its arguments checked and every result set to a denial. */
  tidegate_status (*acquire_batch)(tidegate_limiter *limiter, const tidegate_request *requests,
                                   size_t count, tidegate_result *results);
  void (*tend)(tidegate_store *store);
  /* Adds its own figures. */
  void (*count)(tidegate_store *store, tidegate_stats *stats);
  /* Frees `backend`. */
  void (*close)(tidegate_store *store);
  bool remote;
} tg_store_kind;

typedef enum tg_policy { TG_POLICY_LOCAL, TG_POLICY_ALLOW, TG_POLICY_DENY } tg_policy;

struct tidegate_store {
  /* A store's open function sets these four. */
  const tg_store_kind *kind;
  void *backend;
  tg_table *table; /* NULL unless the store is local */
  uint64_t scope;  /* tells its state from other stores' in a fallback that they share */

  tidegate_store_options options; /* `fallback` is the one in use, or NULL */
  int64_t timeout;
  int64_t permit_ttl;
  tg_policy on_failure;
  char *url;
  char *prefix; /* a local store's, or NULL. Under each prefix, state is apart from all others' */
  /* Lets those who wait for a permit know that one is free. */
  void (*released)(const tidegate_item *items, size_t count, bool was_waited_for,
                   int64_t remaining);
  atomic_size_t references;
  _Atomic uint64_t degraded;
};

/* How a local store knows one limit. An entry's id is the hash of its key xor the seed. */
typedef struct tg_seeds {
  uint64_t present;
  uint64_t version1; /* or 0, if that format had no such limit */
  uint32_t class_tag;
} tg_seeds;

struct tidegate_limiter {
  tg_direct direct; /* first, so that it is its limiter. Its functions are NULL if there is none */
  tidegate_store *store;
  bool name_is_generic;
  int64_t most_cost; /* that can fit under all the limits */
  unsigned families; /* a bit for each that the rule has */
  tg_limit limits[TIDEGATE_MAX_LIMITS];
  tg_seeds seeds[TIDEGATE_MAX_LIMITS];
  tidegate_rule rule;
  tidegate_limiter *fallback; /* the same rule on the store's fallback, or NULL */
  char name[];
};

static inline bool tg_limiter_has(const tidegate_limiter *limiter, tg_family family) {
  return limiter->families >> family & 1;
}

/* Passes a message to the user's notice function, if there is one. */
static inline void tg_store_notify(const tidegate_store *store, tidegate_notice kind,
                                   const char *message) {
  if (store->options.notice)
    store->options.notice(store->options.context, kind, message);
}

static inline tg_clock tg_store_clock(const tidegate_store *store) {
  return (tg_clock){.read = store->options.clock, .context = store->options.context};
}

#endif
