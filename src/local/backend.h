/* The `backend` of a memory or shared store. */
#ifndef TG_LOCAL_BACKEND_H
#define TG_LOCAL_BACKEND_H

#include "store/store.h"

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

#endif
