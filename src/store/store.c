/* The public calls on a store that are the same for every kind. */
#include "store/store.h"

#include <stdlib.h>

#include "base/exact.h"
#include "base/sized.h"

const char *tidegate_version(void) {
  return TIDEGATE_VERSION;
}

void tidegate_store_close(tidegate_store *store) {
  if (!store || atomic_fetch_sub(&store->references, 1) > 1)
    return;
  if (store->kind)
    store->kind->close(store);
  tidegate_store_close(store->options.fallback);
  tidegate_store_close(store->blocks);
  tidegate_store_close(store->journal);
  tidegate_store_close(store->permits);
  tg_descriptor_close(&store->discovery_file);
  free((char *)store->options.state_directory);
  free(store->prefix);
  free(store->url);
  free(store);
}

const char *tidegate_store_url(const tidegate_store *store) {
  return store ? store->url : "";
}

bool tidegate_store_is_remote(const tidegate_store *store) {
  return store && store->kind->remote;
}

void tidegate_store_tend(tidegate_store *store) {
  for (; store; store = store->options.fallback)
    store->kind->poll(store);
}

tidegate_status tidegate_store_stats(tidegate_store *store, tidegate_stats *stats) {
  if (!store)
    return TIDEGATE_ERR_ARGUMENT;
  tidegate_stats own = {.degraded = atomic_load(&store->degraded)};
  store->kind->count(store, &own);
  return tg_sized_write(stats, &own, sizeof own) ? TIDEGATE_OK : TIDEGATE_ERR_ARGUMENT;
}

int64_t tidegate_store_tend_interval(const tidegate_store *store) {
  return store ? tg_min(store->permit_ttl / 6, TIDEGATE_SECOND / 4) : 0;
}

int64_t tidegate_store_permit_ttl(const tidegate_store *store) {
  return store ? store->permit_ttl : 0;
}
