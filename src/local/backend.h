/* What the files of the memory and shared stores have in common. */
#ifndef TG_LOCAL_BACKEND_H
#define TG_LOCAL_BACKEND_H

#include "store/admin_call.h"
#include "store/plan.h"
#include "store/store.h"
#include "table/decide.h"

typedef struct tg_local {
  tg_table table;
  bool has_liveness; /* the table's liveness is open */
  atomic_bool told_of_eviction;
  /* Releases that met a stopped holder's lock, and the process that made them. */
  _Atomic(struct tg_late_release *) late_releases;
} tg_local;

static inline bool tg_local_has_late_releases(const tidegate_store *store) {
  return atomic_load_explicit(&((const tg_local *)store->backend)->late_releases,
                              memory_order_relaxed);
}

/* ---- plans.c ---- */

/* A plan, carried out on a store's table. `depth` says whose: 0 for the plan's own store, 1 for its
 * fallback, and so on. */

/* Sets the job's targets. Its decision has the plan's checks, or copies. If that takes a permit,
 * the plan's says where. */
tidegate_status tg_local_run(tg_plan *plan, unsigned depth, tg_job *job, tidegate_result *result,
                             tidegate_error *error);

/* Sets each check's `before` and records, as well as can be done without a lock. */
void tg_local_read_unlocked(tg_plan *plan, unsigned depth);

/* Takes the plan's permit, even past its caps, unless a table counts it already. */
tidegate_status tg_local_renew(tg_plan *plan, tidegate_error *error);

/* Frees the plan's permit in the table that counts it, if any: now, or with a later call. */
tidegate_status tg_local_release(tg_plan *plan, tidegate_result *result, tidegate_error *error);

void tg_local_make_late_releases(tidegate_store *store);
void tg_local_drop_late_releases(tidegate_store *store);

/* Fails with ERR_UNAVAILABLE, and tells of a new stall. */
tidegate_status tg_local_stalled(const tidegate_store *store, tg_lock_outcome stall,
                                 tidegate_error *error);

/* ---- notes.c ---- */

/* These two are the members of tg_store_kind. */
bool tg_local_keep(tidegate_store *store, tg_note_kind kind, const tidegate_note *note);
tidegate_status tg_local_ask(tg_admin_call *admin_call, tidegate_error *error);

/* Erases the denials that have had their hour, if any has. */
void tg_local_erase(tidegate_store *store);

#endif
