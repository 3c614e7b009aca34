#include "core/error.h"
#include "local/local.h"

tidegate_status tg_memory_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  if (url->user || url->password || *url->host || *url->path)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "memory:// takes no name; for a store that processes share, use shared://NAME");
  tidegate_status status = tg_url_finish(url, error);
  if (status == TIDEGATE_OK)
    status = tg_local_begin(store, error);
  if (status == TIDEGATE_OK)
    status = tg_os_random(&store->table->secret, sizeof store->table->secret, error);
  if (status != TIDEGATE_OK)
    return status;

  tg_table *table = store->table;
  /* The system gives few random bytes at a time. */
  for (uint64_t i = 0, word; i < sizeof table->aes_key / sizeof word; i++) {
    word = tg_siphash(&table->secret, &i, sizeof i);
    memcpy((char *)&table->aes_key + i * sizeof word, &word, sizeof word);
  }
  table->aes_below = tg_aes_is_there() ? TG_AES_MOST + 1 : 0;
  size_t cap = tg_local_cap(&store->options, SIZE_MAX);
  if (!tg_region_map(&table->region, cap) ||
      !tg_region_back(&table->region, 0, tg_table_first_size(cap)))
    return tg_os_fail(error, "reserve", "the store's memory");
  table->anchor = tg_os_anchor();
  table->timeout = TIDEGATE_FOREVER;
  tg_table_create((tg_header *)table->region.memory, cap);
  tg_table_attach(table, 0);
  return tg_local_join(store, error);
}
