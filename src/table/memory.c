#include "core/error.h"
#include "os/os.h"
#include "table/local.h"

/* A few pages short of 48 MiB, so that the handles fit within that too. */
#define DEFAULT_SIZE (((size_t)48 << 20) - 16 * TG_PAGE)

tidegate_status tg_memory_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  if (url->user || url->password || *url->host || *url->path)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "memory:// takes no name; for a store that processes share, use shared://NAME");
  tg_table table = {.anchor = tg_os_anchor(), .timeout = TIDEGATE_FOREVER};
  tidegate_status status = tg_url_finish(url, error);
  if (status == TIDEGATE_OK)
    status = tg_os_random(&table.secret, sizeof table.secret, error);
  if (status != TIDEGATE_OK)
    return status;

  table.mapping_size = store->options.max_memory ? store->options.max_memory : DEFAULT_SIZE;
  table.mapping = tg_os_map(table.mapping_size, -1);
  if (!table.mapping)
    return tg_os_fail(error, "reserve", "the store's memory");
  tg_table_lay(&table, table.mapping, tg_table_groups_within(table.mapping_size));
  status = tg_local_adopt(store, &table, -1, error);
  if (status != TIDEGATE_OK)
    tg_os_unmap(table.mapping, table.mapping_size);
  return status;
}
