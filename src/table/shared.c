/* The table over a mapped file. docs/shared-store.md describes the format. */
#include "core/error.h"
#include "table/local.h"

#ifdef TIDEGATE_PORTABLE

tidegate_status tg_shared_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  (void)store;
  (void)url;
  return tg_fail(error, TIDEGATE_ERR_UNSUPPORTED, "shared:// stores need Linux");
}

#else

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/os.h"
#include "os/proc.h"
#include "os/store_file.h"

#define DEFAULT_SIZE ((size_t)16 << 20)
#define MAGIC "TIDEGATE"
#define VERSION 1
#define MAX_NAME 200
/* Setting up a file includes flushing it, which takes longer than any decision. */
#define SET_UP_TIMEOUT (5 * TIDEGATE_SECOND)

/* The start of the file's first page. The table follows that page. */
typedef struct header {
  char magic[8];
  uint32_t version;
  uint32_t ready; /* 0 until the whole file is allocated */
  uint64_t groups;
  tg_secret secret;
  int64_t anchor;                /* Unix time less the machine's steady clock */
  char boot_id[TG_BOOT_ID_SIZE]; /* the boot for which `anchor` holds */
  uint32_t reserved;
} header;

_Static_assert(sizeof(header) == 88, "the stored layout changed");

typedef struct opening {
  const tidegate_store *store;
  tidegate_error *error;
  int file;
  tg_boot boot;
  header header; /* all zeros for an empty file */
  bool sparse;
} opening;

static size_t file_size(uint64_t groups) {
  return TG_PAGE + tg_table_size(groups);
}

static tidegate_status refuse(const opening *self, const char *fault) {
  return tg_fail(self->error, TIDEGATE_ERR_FORMAT, "%.160s %s", self->store->url, fault);
}

static tidegate_status read_header(opening *self) {
  header *found = &self->header;
  *found = (header){0};
  /* The size is asked for second, since a header that is ready vouches for it. */
  ssize_t length = pread(self->file, found, sizeof *found, 0);
  int failure = errno;
  struct stat about;
  if (fstat(self->file, &about))
    return tg_os_fail(self->error, "examine", self->store->url);
  if (!S_ISREG(about.st_mode))
    return refuse(self, "is not a regular file");
  errno = failure;
  if (length < 0)
    return tg_os_fail(self->error, "read", self->store->url);
  if (length == 0)
    return TIDEGATE_OK;
  if (memcmp(found->magic, MAGIC, sizeof found->magic) != 0)
    return refuse(self, "is not a tidegate store");
  if ((size_t)length < sizeof *found)
    return refuse(self, "is truncated");
  if (found->version == __builtin_bswap32(VERSION))
    return refuse(self, "was made on a machine of the other byte order");
  if (found->version > VERSION)
    return tg_fail(self->error, TIDEGATE_ERR_FORMAT,
                   "%.160s has format version %u, which needs a newer tidegate", self->store->url,
                   found->version);
  if (found->version == 0 || found->ready > 1 || found->groups == 0 ||
      found->groups > tg_table_groups_within(TG_MAX_MEMORY) || found->anchor < -TG_LAST_INSTANT ||
      found->anchor > TG_LAST_INSTANT)
    return refuse(self, "has a damaged header");
  if (found->ready && (size_t)about.st_size != file_size(found->groups))
    return refuse(self, (size_t)about.st_size < file_size(found->groups)
                            ? "is truncated"
                            : "is longer than its header says");
  self->sparse = found->ready && about.st_blocks * 512 < about.st_size;
  return TIDEGATE_OK;
}

static bool write_at(int file, const void *bytes, size_t size, size_t offset) {
  errno = ENOSPC; /* what a short write means */
  return pwrite(file, bytes, size, (off_t)offset) == (ssize_t)size;
}

/* Touching a page that the file system has no room for would raise SIGBUS. An isolated store is
 * plain memory, with no file system to fill, and so is paged in as it is used. */
static bool allocate(const opening *self) {
  off_t size = (off_t)file_size(self->header.groups);
  if (self->store->options.isolated)
    return ftruncate(self->file, size) == 0;
  do
    errno = posix_fallocate(self->file, 0, size);
  while (errno == EINTR);
  return errno == 0;
}

static int64_t fresh_anchor(const opening *self) {
  return tg_os_anchor() + self->boot.clock_offset;
}

/* A creator that dies leaves the file empty or not ready, and the next opener starts again. The
 * flushes keep to that after a power cut: no length without a header, and not ready without room.
 */
static tidegate_status create(opening *self) {
  size_t size = self->store->options.max_memory ? self->store->options.max_memory : DEFAULT_SIZE;
  header *fresh = &self->header;
  *fresh = (header){
      .version = VERSION, .groups = tg_table_groups_within(size), .anchor = fresh_anchor(self)};
  memcpy(fresh->magic, MAGIC, sizeof fresh->magic);
  memcpy(fresh->boot_id, self->boot.id, sizeof fresh->boot_id);
  tidegate_status status = tg_os_random(&fresh->secret, sizeof fresh->secret, self->error);
  if (status != TIDEGATE_OK)
    return status;
  const uint32_t ready = 1;
  if (ftruncate(self->file, 0) == 0 && write_at(self->file, fresh, sizeof *fresh, 0) &&
      fdatasync(self->file) == 0 && allocate(self) && fdatasync(self->file) == 0 &&
      write_at(self->file, &ready, sizeof ready, offsetof(header, ready)))
    return TIDEGATE_OK;
  status = tg_os_fail(self->error, "create", self->store->url);
  /* Gives back whatever was allocated. */
  return ftruncate(self->file, 0) ? tg_os_fail(self->error, "clear", self->store->url) : status;
}

static bool is_of_this_boot(const opening *self) {
  return memcmp(self->header.boot_id, self->boot.id, sizeof self->boot.id) == 0;
}

static tidegate_status map(opening *self, bool rebooted, tg_table *table) {
  if (self->sparse && !allocate(self))
    return tg_os_fail(self->error, "allocate", self->store->url);
  size_t size = file_size(self->header.groups);
  char *mapping = tg_os_map(size, self->file);
  if (!mapping)
    return tg_os_fail(self->error, "map", self->store->url);
  table->mapping = mapping;
  table->mapping_size = size;
  tg_table_lay(table, mapping + TG_PAGE, self->header.groups);

  header *mapped = table->mapping;
  if (rebooted) {
    tg_table_recover(table);
    mapped->anchor = fresh_anchor(self);
    /* The boot goes last: whoever sees it takes the rest as done, without the lock. */
    atomic_thread_fence(memory_order_seq_cst);
    memcpy(mapped->boot_id, self->boot.id, sizeof self->boot.id);
  }
  /* Keys are scattered, so reading ahead would only slow a command's start. */
  madvise(mapping, size, MADV_RANDOM);
  atomic_thread_fence(memory_order_seq_cst);
  table->anchor = mapped->anchor - self->boot.clock_offset;
  table->secret = mapped->secret;
  return TIDEGATE_OK;
}

/* Call with the file locked. */
static tidegate_status set_up(opening *self, tg_table *table) {
  tidegate_status status = read_header(self);
  if (status == TIDEGATE_OK && !self->header.ready)
    status = create(self);
  /* Some containers have a boot id of their own. A file that is in use has seen no reboot. */
  bool rebooted = false;
  if (status == TIDEGATE_OK && !is_of_this_boot(self))
    status = tg_file_use_alone(self->file, &rebooted, self->store->url, self->error);
  if (status == TIDEGATE_OK)
    status = map(self, rebooted, table);
  return status == TIDEGATE_OK ? tg_file_use(self->file, self->store->url, self->error) : status;
}

static tidegate_status set_up_and_map(opening *self, tg_table *table) {
  const char *url = self->store->url;
  /* Without the lock, a header may be caught half written. So only a sound one is believed. */
  tidegate_status status = read_header(self);
  if (status == TIDEGATE_OK && self->header.ready && is_of_this_boot(self) &&
      tg_file_use(self->file, url, NULL) == TIDEGATE_OK)
    return map(self, false, table);
  status = tg_file_lock(self->file, tg_max(self->store->timeout, SET_UP_TIMEOUT), url, self->error);
  if (status != TIDEGATE_OK)
    return status;
  status = set_up(self, table);
  if (status == TIDEGATE_OK)
    return tg_file_unlock(self->file, url, self->error);
  tg_file_unlock(self->file, url, NULL);
  return status;
}

static tidegate_status check_url(const tg_url *url, tidegate_error *error) {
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
  return tg_url_finish(url, error);
}

tidegate_status tg_shared_open(tidegate_store *store, tg_url *url, tidegate_error *error) {
  opening self = {.store = store, .error = error};
  tidegate_status status = check_url(url, error);
  if (status == TIDEGATE_OK)
    status = tg_boot_read(&self.boot, error);
  if (status == TIDEGATE_OK)
    status = store->options.isolated ? tg_file_open_anonymous(&self.file, error)
             : *url->host            ? tg_file_open_named(url->host, &self.file, error)
                                     : tg_file_open_path(url->path, &self.file, error);
  if (status != TIDEGATE_OK)
    return status;

  tg_table table = {.timeout = store->timeout};
  status = set_up_and_map(&self, &table);
  if (status == TIDEGATE_OK)
    status = tg_local_adopt(store, &table, self.file, error);
  if (status != TIDEGATE_OK) {
    if (table.mapping)
      tg_os_unmap(table.mapping, table.mapping_size);
    close(self.file);
  }
  return status;
}

#endif
