#include "local/file_header.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/error.h"
#include "local/local.h"

#define MAGIC "TIDEGATE"
#define VERSION1_HEADER_SIZE offsetof(tg_file_header, carried_until)

static tidegate_status refuse(const tg_store_file *file, const char *fault) {
  return tg_fail(file->error, TIDEGATE_ERR_FORMAT, "%.160s %s", file->store->url, fault);
}

static tidegate_status fail_to(const tg_store_file *file, const char *action) {
  return tg_os_fail(file->error, action, file->store->url);
}

static tidegate_status examine(tg_store_file *file) {
  struct stat about;
  if (fstat(file->number, &about))
    return fail_to(file, "examine");
  file->length = (size_t)about.st_size;
  file->allocated = (size_t)about.st_blocks * 512;
  return S_ISREG(about.st_mode) ? TIDEGATE_OK : refuse(file, "is not a regular file");
}

static tidegate_status check_header(const tg_store_file *file, size_t length) {
  const tg_file_header *found = &file->header;
  if (memcmp(found->magic, MAGIC, sizeof found->magic) != 0)
    return refuse(file, "is not a tidegate store");
  if (length < VERSION1_HEADER_SIZE)
    return refuse(file, "is truncated");
  if (__builtin_bswap32(found->version) - 1 < TG_FILE_VERSION)
    return refuse(file, "was made on a machine of the other byte order");
  if (found->version > TG_FILE_VERSION)
    return tg_fail(file->error, TIDEGATE_ERR_FORMAT,
                   "%.160s has format version %u, which needs a newer tidegate", file->store->url,
                   found->version);
  if (found->version == 0 || found->ready > 1 || (found->version == 1 && !found->groups) ||
      found->groups > TG_MAX_MEMORY / sizeof(tg_entry) / TG_GROUP_SLOTS ||
      found->anchor < -TG_LAST_INSTANT || found->anchor > TG_LAST_INSTANT)
    return refuse(file, "has a damaged header");
  return TIDEGATE_OK;
}

static bool has_version1_table(const tg_file_header *header) {
  return header->groups && (header->ready || header->version > 1);
}

/* The length is asked for last, since a header vouches for it. A power cut may lose the last
 * growth, though. */
static tidegate_status check_length(tg_store_file *file) {
  size_t offset = tg_file_table_offset(&file->header);
  size_t least = has_version1_table(&file->header) ? offset : 0;
  file->size = file->most_size = least;
  if (tg_file_is_current(file)) {
    tg_header table = {0};
    ssize_t length = pread(file->number, &table, sizeof table, (off_t)offset);
    if (length < (ssize_t)sizeof table)
      return length < 0 ? fail_to(file, "read") : refuse(file, "is truncated");
    size_t most = tg_table_most_size(&table);
    if (!most || most > TG_MAX_MEMORY)
      return refuse(file, "has a damaged header");
    file->size = offset + tg_table_size(&table);
    file->most_size = offset + most;
    least = tg_file_is_of_this_boot(file) ? file->size : offset + tg_table_first_size(most);
  }
  tidegate_status status = examine(file);
  if (status == TIDEGATE_OK && file->length < least)
    return refuse(file, "is truncated");
  if (status == TIDEGATE_OK && file->header.ready && file->length > file->most_size)
    return refuse(file, "is longer than its header says");
  return status;
}

tidegate_status tg_file_read_header(tg_store_file *file) {
  file->header = (tg_file_header){0};
  tidegate_status status = examine(file);
  ssize_t length =
      status == TIDEGATE_OK ? pread(file->number, &file->header, sizeof file->header, 0) : 0;
  if (length <= 0)
    return length ? fail_to(file, "read") : status;
  status = check_header(file, (size_t)length);
  return status == TIDEGATE_OK ? check_length(file) : status;
}

/* ---- Making a file current ---- */

static bool write_at(int number, const void *bytes, size_t size, size_t offset) {
  errno = ENOSPC; /* what a short write means */
  return pwrite(number, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool write_stage(int number, uint32_t version, uint32_t ready) {
  return write_at(number, (uint32_t[]){version, ready}, 2 * sizeof(uint32_t),
                  offsetof(tg_file_header, version));
}

static size_t table_cap(const tg_store_file *file) {
  struct statvfs system;
  bool is_bounded = fstatvfs(file->number, &system) == 0 && system.f_blocks;
  size_t cap = tg_local_cap(&file->store->options,
                            is_bounded ? system.f_blocks * system.f_frsize : SIZE_MAX);
  if (file->header.groups && !file->store->options.max_memory)
    cap = (size_t)tg_max((int64_t)cap, (int64_t)tg_version1_size(file->header.groups));
  return cap - sizeof file->header;
}

/* An isolated store is plain memory, with no file system to fill. */
static bool add_table(const tg_store_file *file) {
  size_t offset = tg_file_table_offset(&file->header), cap = table_cap(file);
  tg_header table = {0};
  tg_table_create(&table, cap);
  bool has_room =
      file->store->options.isolated
          ? ftruncate(file->number, (off_t)(offset + tg_table_most_size(&table))) == 0
          : tg_region_back(&file->store->table->region, offset, offset + tg_table_size(&table));
  return has_room && write_at(file->number, &table, sizeof table, offset);
}

/* One who dies here leaves the file empty or not ready, and the next opener starts again. The
 * flushes keep to that after a power cut: no length without a header, and not ready without room.
 */
tidegate_status tg_file_make_current(tg_store_file *file) {
  tg_file_header *header = &file->header;
  size_t kept = file->size;
  if (!has_version1_table(header)) {
    *header = (tg_file_header){.anchor = tg_os_anchor() + file->boot.clock_offset};
    memcpy(header->magic, MAGIC, sizeof header->magic);
    memcpy(header->boot_id, file->boot.id, sizeof header->boot_id);
    tidegate_status status = tg_os_random(&header->secret, sizeof header->secret, file->error);
    if (status != TIDEGATE_OK)
      return status;
  }
  header->version = TG_FILE_VERSION;
  header->ready = 0;
  header->carried_until = header->groups ? 1 : 0;
  if (ftruncate(file->number, (off_t)kept) == 0 &&
      write_at(file->number, header, sizeof *header, 0) && fdatasync(file->number) == 0 &&
      add_table(file) && fdatasync(file->number) == 0 &&
      write_stage(file->number, TG_FILE_VERSION, 1))
    return tg_file_read_header(file);
  tidegate_status status = fail_to(file, kept ? "upgrade" : "create");
  bool is_as_it_was =
      ftruncate(file->number, (off_t)kept) == 0 && (!kept || write_stage(file->number, 1, 1));
  return is_as_it_was ? status : fail_to(file, "restore");
}
