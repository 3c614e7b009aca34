/* The table over a mapped file. */
#include "base/error.h"
#include "local/local.h"

#ifdef TIDEGATE_PORTABLE

tidegate_status tg_shared_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  (void)store;
  (void)url;
  return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "shared:// stores need Linux");
}

bool tg_local_has_other_users(const tidegate_store *store) {
  (void)store;
  return false;
}

#else

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "local/file_header.h"
#include "os/store_file.h"
#include "table/scan.h"

#define MAX_NAME 200
/* Setting up a file includes flushing it, which takes longer than any decision. */
#define SET_UP_TIMEOUT (5 * TIDEGATE_SECOND)

static tg_file_header *mapped_header(const tg_table *table) {
  return (tg_file_header *)table->region.memory;
}

static void take_clock(const tg_store_file *file, tg_table *table) {
  atomic_thread_fence(memory_order_seq_cst);
  table->anchor = mapped_header(table)->anchor - file->boot.clock_offset;
}

/* A copy of the file may have holes, and after a power cut its length and header may differ. */
static tidegate_status map(const tg_store_file *file, bool rebooted, tg_table *table) {
  const tg_file_header *header = &file->header;
  size_t offset = tg_file_table_offset(header), from = header->carried_until ? 0 : offset;
  size_t size = rebooted && file->length > file->size ? file->length : file->size;
  if ((file->allocated < size - from || file->length < size) &&
      !tg_region_back(&table->region, from, size))
    return tg_os_fail(file->error, "allocate", file->store->url);
  if (!tg_region_map(&table->region, file->most_size))
    return tg_os_fail(file->error, "map", file->store->url);
  /* Keys are scattered, so reading ahead would only slow a command's start. */
  madvise(table->region.memory, file->most_size, MADV_RANDOM);
  if (rebooted)
    tg_table_set_size((tg_header *)(table->region.memory + offset), size - offset);
  tg_table_attach(table, offset);
  if (header->carried_until)
    table->version1 = (tg_version1){table->region.memory + TG_VERSION1_START, header->groups};
  table->secret = header->secret;
  take_clock(file, table);
  return TIDEGATE_OK;
}

/* Only the system clock can say how long the machine was off, and it may be wrong. So the table's
 * time goes on from no earlier than its last write. */
static void resume_after_reboot(const tg_store_file *file, tg_table *table) {
  int64_t last_write =
      tg_max(tg_table_recover(table), tg_version1_sum_up(&table->version1, 0).last_write);
  int64_t system = tg_os_anchor(),
          skew = tg_max(tg_min(tg_table_skew(table), TG_LAST_INSTANT), -TG_LAST_INSTANT);
  int64_t anchor = tg_max(system - skew, last_write - tg_os_steady());
  anchor = anchor > TG_LAST_INSTANT ? system : anchor;
  mapped_header(table)->anchor = anchor + file->boot.clock_offset;
  table->header->skew = system - anchor;
  /* The boot goes last: whoever sees it takes the rest as done, without the lock. */
  atomic_thread_fence(memory_order_seq_cst);
  memcpy(mapped_header(table)->boot_id, file->boot.id, sizeof file->boot.id);
  take_clock(file, table);
}

/* A supplied clock may be far behind the table's own. */
static bool may_retire_version1(const tg_store_file *file) {
  return file->header.carried_until && !file->store->options.clock &&
         file->header.carried_until <=
             tg_os_steady() + file->header.anchor - file->boot.clock_offset;
}

static void review_version1(const tg_store_file *file, bool may_retire, tg_table *table) {
  tg_version1_summary summary = tg_version1_sum_up(&table->version1, tg_table_steady(table));
  if (summary.entries || !may_retire) {
    mapped_header(table)->carried_until = tg_max(summary.until, 1);
    return;
  }
  mapped_header(table)->carried_until = 0;
  table->version1 = (tg_version1){0};
  fallocate(file->number, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, TG_VERSION1_START,
            (off_t)(tg_file_table_offset(&file->header) - TG_VERSION1_START));
}

/* Call with the file locked. */
static tidegate_status set_up(tg_store_file *file, tg_table *table) {
  const char *url = file->store->url;
  tidegate_status status = tg_file_read_header(file);
  bool was_current = tg_file_is_current(file), alone = false;
  if (status == TIDEGATE_OK && !was_current)
    status = tg_file_make_current(file);
  if (status == TIDEGATE_OK)
    status = tg_file_use_alone(file->number, &alone, url, file->error);
  /* Some containers have a boot id of their own. A file that is in use has seen no reboot. */
  bool rebooted = alone && !tg_file_is_of_this_boot(file);
  if (status == TIDEGATE_OK)
    status = map(file, rebooted, table);
  if (status != TIDEGATE_OK)
    return status;
  if (rebooted)
    resume_after_reboot(file, table);
  if (table->version1.groups && (!was_current || (alone && may_retire_version1(file))))
    review_version1(file, was_current, table);
  return tg_file_use(file->number, url, file->error);
}

static tidegate_status set_up_and_map(tg_store_file *file, tg_table *table) {
  const char *url = file->store->url;
  /* Without the lock, a header may be caught half written. So only a sound one is believed. */
  if (tg_file_read_header(file) == TIDEGATE_OK && tg_file_is_current(file) &&
      tg_file_is_of_this_boot(file) && !may_retire_version1(file) &&
      tg_file_use(file->number, url, NULL) == TIDEGATE_OK)
    return map(file, false, table);
  tidegate_status status =
      tg_file_lock(file->number, tg_max(table->timeout, SET_UP_TIMEOUT), url, file->error);
  if (status != TIDEGATE_OK)
    return status;
  status = set_up(file, table);
  if (status == TIDEGATE_OK)
    return tg_file_unlock(file->number, url, file->error);
  tg_file_unlock(file->number, url, NULL);
  return status;
}

static tidegate_status check_url(tg_url *url, gid_t *group, tidegate_error *error) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  const char *name = url->host;
  if (url->user || url->password || !*name == !*url->path)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "write shared://NAME, or shared:///path/to/file with three slashes");
  if (name[strspn(name, allowed)] || *name == '.' || strlen(name) > MAX_NAME)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "the store name \"%.60s\" must be up to %d letters, digits, '-', '_' or '.', "
                   "and not start with '.'",
                   name, MAX_NAME);
  const char *number = tg_url_take(url, "group");
  unsigned long long id = number ? strtoull(number, NULL, 10) : TG_NO_GROUP;
  *group = (gid_t)id;
  if (number && (*name || !*number || number[strspn(number, "0123456789")] || id >= TG_NO_GROUP))
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "group takes a group's number, and needs a store with a path");
  return tg_url_finish(url, error);
}

static tidegate_status open_file(const tidegate_store *store, const tg_url *url, gid_t group,
                                 tidegate_error *error) {
  tg_region *region = &store->table->region;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", url->path);
  int number;
  bool make = !store->options.must_exist;
  tidegate_status status = store->options.isolated ? tg_file_open_anonymous(&number, error)
                           : *url->host ? tg_file_open_named(url->host, make, path, &number, error)
                                        : tg_file_open_path(url->path, group, make, &number, error);
  if (status != TIDEGATE_OK)
    return status;
  if (!tg_descriptor_keep(&region->file, number))
    return tg_os_fail(error, "examine", store->url);
  region->is_backed = store->options.isolated;
  region->path = strdup(path);
  return region->path ? TIDEGATE_OK : tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
}

bool tg_local_has_other_users(const tidegate_store *store) {
  return tg_file_has_other_users(store->table->region.file.number);
}

bool tg_local_prefers_ram(const tidegate_store_options *options, const char *directory) {
  size_t ram = tg_file_system_size(TG_RAM_DIRECTORY);
  return ram / 2 >= tg_local_cap(options, SIZE_MAX) || ram >= tg_file_system_size(directory);
}

tidegate_status tg_shared_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  tg_store_file file = {.store = store, .error = error};
  gid_t group;
  tidegate_status status = check_url(url, &group, error);
  if (status == TIDEGATE_OK)
    status = tg_boot_read(&file.boot, error);
  if (status == TIDEGATE_OK)
    status = tg_local_begin(store, error);
  if (status == TIDEGATE_OK)
    status = open_file(store, url, group, error);
  if (status != TIDEGATE_OK)
    return status;
  file.number = store->table->region.file.number;
  store->table->timeout = store->timeout;
  status = set_up_and_map(&file, store->table);
  return status == TIDEGATE_OK ? tg_local_join(store, error) : status;
}

#endif
