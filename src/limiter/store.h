/* What every kind of store provides, and what the limiter keeps for it. */
#ifndef TG_LIMITER_STORE_H
#define TG_LIMITER_STORE_H

#include <stdatomic.h>

#include "core/decision.h"
#include "limiter/url.h"

/* A checked call, ready for a store. The checks follow the limits of each item in order. */
typedef struct tg_plan {
  const tidegate_item *items;
  size_t item_count;
  tg_decision decision;
} tg_plan;

typedef struct tg_store_kind {
  /* Sets each check's `before`, runs tg_decide, and stores each `after`, in one atomic step.
   * ERR_UNAVAILABLE brings in the outage policy. */
  tidegate_status (*decide)(tidegate_store *store, tg_plan *plan, tidegate_result *result,
                            tidegate_error *error);
  /* tidegate_acquire_batch, with its arguments checked and every result set to a denial. */
  tidegate_status (*acquire_batch)(tidegate_limiter *limiter, const tidegate_request *requests,
                                   size_t count, tidegate_result *results);
  /* Frees `backend` or `table`. */
  void (*close)(tidegate_store *store);
  bool remote;
} tg_store_kind;

typedef enum tg_policy { TG_POLICY_LOCAL, TG_POLICY_ALLOW, TG_POLICY_DENY } tg_policy;

struct tidegate_store {
  /* A store's open function sets `kind`, and one of the other two. */
  const tg_store_kind *kind;
  void *backend;
  struct tg_table *table; /* NULL unless the store is local */

  tidegate_store_options options; /* `fallback` is the one in use, or NULL */
  int64_t timeout;
  tg_policy on_failure;
  char *url;
  char *prefix; /* a local store's, or NULL. Under each prefix, state is apart from all others' */
  atomic_size_t references;
  _Atomic uint64_t degraded;
};

/* A limit's algorithm, count, window and burst, then the limiter's name. */
#define TG_MAX_IDENTITY (32 + TIDEGATE_MAX_NAME)

/* tidegate_acquire and tidegate_acquire_batch for one kind of limiter, given checked arguments. */
typedef struct tg_path {
  tidegate_status (*acquire)(tidegate_limiter *limiter, const void *key, size_t key_length,
                             int64_t cost, tidegate_result *result);
  tidegate_status (*acquire_batch)(tidegate_limiter *limiter, const tidegate_request *requests,
                                   size_t count, tidegate_result *results);
} tg_path;

struct tidegate_limiter {
  tidegate_store *store;
  const tg_path *direct;  /* or NULL */
  struct tg_table *table; /* the store's, one step nearer */
  tg_limit limits[TIDEGATE_MAX_LIMITS];
  uint64_t seeds[TIDEGATE_MAX_LIMITS]; /* a keyed hash of each limit's identity */
  tidegate_rule rule;
  tidegate_limiter *fallback; /* the same rule on the store's fallback, or NULL */
  char name[];
};

/* Writes the bytes that say whose state a limit uses, apart from the key, and returns how many.
 * They are the same on every machine, and part of every stored format. */
size_t tg_limiter_identity(const tidegate_limiter *limiter, size_t index,
                           unsigned char identity[TG_MAX_IDENTITY]);

/* Passes a message to the user's notice function, if there is one. */
void tg_store_notify(tidegate_store *store, tidegate_notice kind, const char *message);

/* tidegate_perform is tg_plan_make, the store's decide, then tg_plan_finish. */

/* Checks the call. */
tidegate_status tg_plan_make(const tidegate_call *call, tg_plan *plan, tidegate_error *error);

/* Takes the store's `status`, applies the outage policy if it is ERR_UNAVAILABLE, and fills in the
 * call's turn and figures. Returns the status of the whole call. */
tidegate_status tg_plan_finish(const tidegate_call *call, tg_plan *plan, tidegate_status status,
                               tidegate_result *result, tidegate_error *error);

/* Whether the call hands back a turn that the outage policy granted. The store never saw it, so
 * skip the store and finish with ERR_UNAVAILABLE. */
bool tg_call_is_for_fallback(const tidegate_call *call);

#endif
