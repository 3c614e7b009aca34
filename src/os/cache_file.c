#include "os/cache_file.h"

#ifdef TIDEGATE_PORTABLE

void *tg_cache_read(uint64_t id, size_t most, size_t *length) {
  (void)id, (void)most;
  *length = 0;
  return NULL;
}

bool tg_cache_write(uint64_t id, const void *bytes, size_t length) {
  (void)id, (void)bytes, (void)length;
  return true;
}

#else

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/store_file.h"

#define SUBDIRECTORY ".cache"
#define DRAFT "draft"

typedef struct file_name {
  char text[24];
} file_name;

static file_name name_of(uint64_t id) {
  file_name name;
  snprintf(name.text, sizeof name.text, "%016" PRIx64, id);
  return name;
}

void *tg_cache_read(uint64_t id, size_t most, size_t *length) {
  int directory = tg_directory_open_inner(SUBDIRECTORY, false);
  int file = directory < 0 ? -1 : openat(directory, name_of(id).text, O_RDONLY | O_CLOEXEC);
  struct stat about;
  *length = file < 0 || fstat(file, &about) ? 0 : (size_t)about.st_size;
  *length = *length < most ? *length : most;
  void *bytes = *length ? malloc(*length) : NULL;
  if (!bytes || read(file, bytes, *length) != (ssize_t)*length) {
    free(bytes);
    bytes = NULL;
    *length = 0;
  }
  if (file >= 0)
    close(file);
  if (directory >= 0)
    close(directory);
  return bytes;
}

/* All writers share one draft, so that those who are killed leave no more than that. */
static bool replace(int directory, const char *name, const void *bytes, size_t length) {
  int file = tg_file_clear_of_streams(
      openat(directory, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (file < 0)
    return false;
  errno = ENOSPC; /* which is what a short write means */
  bool is_done = write(file, bytes, length) == (ssize_t)length &&
                 renameat(directory, DRAFT, directory, name) == 0;
  close(file);
  if (!is_done)
    unlinkat(directory, DRAFT, 0);
  return is_done;
}

bool tg_cache_write(uint64_t id, const void *bytes, size_t length) {
  int directory = tg_directory_open_inner(SUBDIRECTORY, length);
  if (directory < 0)
    return !length;
  bool is_done = length ? flock(directory, LOCK_EX | LOCK_NB) == 0 &&
                              replace(directory, name_of(id).text, bytes, length)
                        : unlinkat(directory, name_of(id).text, 0) == 0 || errno == ENOENT;
  close(directory);
  return is_done;
}

#endif
