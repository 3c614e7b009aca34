#include "os/cache_file.h"

#ifdef TIDEGATE_PORTABLE

void *tg_cache_read(tg_cache_file cache, size_t most, size_t *length) {
  (void)cache, (void)most;
  *length = 0;
  return NULL;
}

bool tg_cache_write(tg_cache_file cache, const void *bytes, size_t length) {
  (void)cache, (void)bytes, (void)length;
  return true;
}

bool tg_cache_append(tg_cache_file cache, const void *end, size_t end_length, const void *bytes,
                     size_t length) {
  (void)end, (void)end_length;
  return tg_cache_write(cache, bytes, length);
}

#else

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* -1 unless it can be written, so that a file which cannot be kept up is not read either. */
static int open_in(const char *parent, bool make) {
  char path[PATH_MAX];
  int directory =
      parent && *parent == '/' ? tg_directory_open_inner(parent, SUBDIRECTORY, make, path) : -1;
  if (directory < 0 || faccessat(directory, ".", W_OK, AT_EACCESS) == 0)
    return directory;
  close(directory);
  return -1;
}

static int open_in_service_state(bool make) {
  const char *list = secure_getenv("STATE_DIRECTORY");
  char first[PATH_MAX] = "";
  if (list)
    snprintf(first, sizeof first, "%.*s", (int)strcspn(list, ":"), list);
  return open_in(first, make);
}

/* Root may have kept another user's HOME, in which it must leave nothing. */
static int open_in_user_state(bool make) {
  const char *named = secure_getenv("XDG_STATE_HOME"), *home = secure_getenv("HOME");
  char path[PATH_MAX];
  struct stat about;
  if (named && *named == '/') {
    snprintf(path, sizeof path, "%s", named);
  } else if (home && *home == '/' && stat(home, &about) == 0 && about.st_uid == geteuid()) {
    snprintf(path, sizeof path, "%s/.local", home);
    if (make)
      mkdir(path, 0700);
    snprintf(path, sizeof path, "%s/.local/state", home);
  } else {
    return -1;
  }
  if (make)
    mkdir(path, 0700);
  return open_in(path, make);
}

static int open_directory(tg_cache_file cache, bool make) {
  if (!cache.is_on_disk)
    return open_in(TG_RAM_DIRECTORY, make);
  int directory = open_in(cache.directory, make);
  directory = directory < 0 ? open_in_service_state(make) : directory;
  directory = directory < 0 ? open_in_user_state(make) : directory;
  return directory < 0 ? open_in("/var/tmp", make) : directory;
}

static void *read_end(int file, size_t most, size_t *length) {
  struct stat about = {0};
  *length = file < 0 || fstat(file, &about) ? 0 : (size_t)about.st_size;
  *length = *length < most ? *length : most;
  void *bytes = *length ? malloc(*length) : NULL;
  if (bytes && pread(file, bytes, *length, about.st_size - (off_t)*length) == (ssize_t)*length)
    return bytes;
  free(bytes);
  *length = 0;
  return NULL;
}

void *tg_cache_read(tg_cache_file cache, size_t most, size_t *length) {
  int directory = open_directory(cache, false);
  int file = directory < 0 ? -1 : openat(directory, name_of(cache.id).text, O_RDONLY | O_CLOEXEC);
  void *bytes = read_end(file, most, length);
  if (file >= 0)
    close(file);
  if (directory >= 0)
    close(directory);
  return bytes;
}

/* The disk is told to start on it, but requests may be waiting, so it is not waited for. */
static bool write_all(int file, const void *bytes, size_t length) {
  errno = ENOSPC; /* which is what a short write means */
  if (write(file, bytes, length) != (ssize_t)length)
    return false;
  sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
  return true;
}

/* A fork may have a copy of the descriptor, which would keep the lock. */
static void unlock_and_close(int directory) {
  flock(directory, LOCK_UN);
  close(directory);
}

/* All writers share one draft, so that those who are killed leave no more than that. */
static bool replace(int directory, const char *name, const void *bytes, size_t length) {
  int file = tg_file_clear_of_streams(
      openat(directory, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (file < 0)
    return false;
  bool is_done = write_all(file, bytes, length) && renameat(directory, DRAFT, directory, name) == 0;
  close(file);
  if (!is_done)
    unlinkat(directory, DRAFT, 0);
  return is_done;
}

bool tg_cache_write(tg_cache_file cache, const void *bytes, size_t length) {
  int directory = open_directory(cache, length);
  if (directory < 0)
    return !length;
  bool is_done = length ? flock(directory, LOCK_EX | LOCK_NB) == 0 &&
                              replace(directory, name_of(cache.id).text, bytes, length)
                        : unlinkat(directory, name_of(cache.id).text, 0) == 0 || errno == ENOENT;
  unlock_and_close(directory);
  return is_done;
}

bool tg_cache_append(tg_cache_file cache, const void *end, size_t end_length, const void *bytes,
                     size_t length) {
  int directory = open_directory(cache, false);
  if (directory < 0)
    return false;
  int file = flock(directory, LOCK_EX | LOCK_NB)
                 ? -1
                 : tg_file_clear_of_streams(
                       openat(directory, name_of(cache.id).text, O_RDWR | O_APPEND | O_CLOEXEC));
  size_t found_length;
  void *found = read_end(file, end_length, &found_length);
  if (found)
    errno = EWOULDBLOCK;
  bool is_done = found && found_length == end_length && memcmp(found, end, end_length) == 0 &&
                 write_all(file, bytes, length);
  free(found);
  if (file >= 0)
    close(file);
  unlock_and_close(directory);
  return is_done;
}

#endif
