/* The calls of tidegate/notes.h. */
#include <stdlib.h>

#include "base/error.h"
#include "local/outage.h"
#include "os/discovery.h"
#include "redis/backend.h"
#include "store/admin_call.h"
#include "store/registry.h"

tidegate_status tidegate_ask(const tidegate_query *query, tidegate_result *result,
                             tidegate_error *error) {
  if (!result)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the result is missing");
  *result = (tidegate_result){0};
  if (query && query->size && tg_redis_of(query->store))
    return tg_redis_perform(query->store, NULL, query, result, error);
  tg_admin_call admin_call;
  tidegate_status status = tg_admin_call_make(query, &admin_call, error);
  if (status == TIDEGATE_OK)
    status = admin_call.query.store->kind->ask(&admin_call, error);
  return tg_admin_call_finish(&admin_call, status, result, error);
}

bool tidegate_store_may_block(tidegate_store *store) {
  return store && store->kind->may_block(store, NULL);
}

void tidegate_key_digest(const tidegate_store *store, const void *key, size_t key_length,
                         unsigned char digest[TIDEGATE_DIGEST_SIZE]) {
  store->kind->digest(store, key, key_length, digest);
}

void tidegate_limiter_announce(tidegate_limiter *limiter, bool is_in_use) {
  if (!limiter || !limiter->name_bit)
    return;
  tg_clock clock = tg_store_clock(limiter->store);
  tg_table *table = limiter->store->table;
  int64_t now = table ? tg_table_time(table, &clock, 0).now : tg_outage_now(limiter->store, &clock);
  if (tg_instant_valid(now))
    tg_register_rule(limiter, now, is_in_use ? 0 : -1);
}

void tidegate_store_advertise(tidegate_store *store, const char *user) {
  if (!store || !user || store->options.isolated || (store->table && !store->table->region.path))
    return;
  tg_descriptor_close(&store->discovery_file);
  tg_discovery_post(&store->discovery_file, store->url, user);
}

void tidegate_stores_find(void (*each)(void *context, const char *url, const char *user),
                          void *context) {
  if (each)
    tg_discovery_each(each, context);
}
