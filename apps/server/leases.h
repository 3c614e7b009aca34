/* The permits that the server holds for its JSON callers, each until it is released or lapses. */
#ifndef TIDEGATE_SERVER_LEASES_H
#define TIDEGATE_SERVER_LEASES_H

#include "generation.h"

/* May be used from any thread. */
typedef struct leases leases;

/* NULL on failure. */
leases *leases_open(tidegate_store *store);

/* Leaves the permits on Redis, for their holders to renew elsewhere. NULL is allowed. */
void leases_close(leases *self);

/* Carries out an ACQUIRE, RENEW or RELEASE on one item of `rules`. An ACQUIRE sets `id`, to 0 if it
 * has taken no permit. The others are given it, and it may be one that another server issued. */
tidegate_status leases_perform(leases *self, generation *rules, tidegate_call call, uint64_t *id,
                               tidegate_result *result, tidegate_error *error);

/* Frees those that were not renewed in time. */
void leases_expire(leases *self);

#endif
