/* The permits that the server holds for its JSON callers, each until it is released or lapses. */
#ifndef TIDEGATE_SERVER_RUNTIME_LEASES_H
#define TIDEGATE_SERVER_RUNTIME_LEASES_H

#include "server/runtime/generation.h"

/* May be used from any thread. */
typedef struct leases leases;

/* NULL on failure. */
leases *leases_open(tidegate_store *store);

/* Leaves the permits on Redis, for their holders to renew elsewhere. NULL is allowed. */
void leases_close(leases *self);

/* The permit of an ACQUIRE, RENEW or RELEASE on one item. */
typedef struct lease_call {
  /* An ACQUIRE sets it, to 0 if it has taken no permit. The others are given it, and it may be one
   * that another server issued. */
  uint64_t id;
  tidegate_permit permit;
  bool is_known;
  struct lease *ended;
} lease_call;

/* Such a call is made between these two. The second gives its status, and may set the task's error.
 */
void leases_before(leases *self, tidegate_call *call, lease_call *state);
tidegate_status leases_after(leases *self, generation *rules, lease_call *state,
                             tidegate_task *task);

/* Frees those that were not renewed in time. */
void leases_expire(leases *self);

#endif
