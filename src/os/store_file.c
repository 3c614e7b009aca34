#include "os/store_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "os/os.h"

#define RAM_DIRECTORY "/dev/shm"
#define MAX_LINKS 16
#define OPEN_FLAGS (O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

/* The directory's descriptor, or -1. errno is ENOENT if it is missing or not this user's alone. */
static int open_if_private(const char *name) {
  char path[sizeof RAM_DIRECTORY + NAME_MAX + 1];
  snprintf(path, sizeof path, RAM_DIRECTORY "/%s", name);
  int directory = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (directory < 0) {
    if (errno == ENOTDIR || errno == ELOOP)
      errno = ENOENT;
    return -1;
  }
  struct stat status;
  int failure = fstat(directory, &status) ? errno : 0;
  if (!failure && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
    return directory;
  close(directory);
  errno = failure ? failure : ENOENT;
  return -1;
}

/* The first in order of name that is this user's, among those that start with `prefix`. */
static int find_private(const char *prefix) {
  struct dirent **names;
  int count = scandir(RAM_DIRECTORY, &names, NULL, alphasort);
  if (count < 0)
    return -1;
  int directory = -1;
  int failure = ENOENT;
  for (int i = 0; i < count; i++) {
    if (directory < 0 && failure == ENOENT && !strncmp(names[i]->d_name, prefix, strlen(prefix))) {
      directory = open_if_private(names[i]->d_name);
      failure = errno;
    }
    free(names[i]);
  }
  free(names);
  errno = failure;
  return directory;
}

/* The directory is tidegate-UID. If another user has taken that name, it is the first free one of
 * tidegate-UID.1, tidegate-UID.2 and so on, and stays in use after the squatter has gone. */
static int open_private_directory(void) {
  char name[48];
  int stem = snprintf(name, sizeof name, "tidegate-%u", geteuid());
  int directory = open_if_private(name);
  if (directory < 0 && errno == ENOENT) {
    memcpy(name + stem, ".", 2);
    directory = find_private(name);
    name[stem] = '\0';
  }
  for (unsigned next = 1; directory < 0 && errno == ENOENT; next++) {
    char path[64];
    snprintf(path, sizeof path, RAM_DIRECTORY "/%s", name);
    bool made = mkdir(path, 0700) == 0;
    if (!made && errno != EEXIST)
      return -1;
    directory = open_if_private(name);
    if (made && directory < 0 && errno == ENOENT)
      errno = EPERM; /* the file system does not keep owners or modes */
    snprintf(name + stem, sizeof name - (size_t)stem, ".%u", next);
  }
  return directory;
}

tidegate_status tg_file_open_named(const char *name, int *file, tidegate_error *error) {
  int directory = open_private_directory();
  if (directory < 0)
    return tg_os_fail(error, "make", "a private directory in " RAM_DIRECTORY);
  *file = openat(directory, name, OPEN_FLAGS, 0600);
  tidegate_status status = *file < 0 ? tg_os_fail(error, "open the store", name) : TIDEGATE_OK;
  close(directory);
  return status;
}

/* The kernel's rule under fs.protected_regular and fs.protected_symlinks, which may be off. */
static tidegate_status refuse_planted(const char *name, const struct stat *entry,
                                      tidegate_error *error) {
  if (entry->st_uid == geteuid())
    return TIDEGATE_OK;
  char copy[PATH_MAX];
  snprintf(copy, sizeof copy, "%s", name);
  struct stat directory;
  if (stat(dirname(copy), &directory))
    return tg_os_fail(error, "examine the directory of", name);
  if (directory.st_mode & S_IWOTH && entry->st_uid != directory.st_uid)
    return tg_fail(error, TIDEGATE_ERR_SYSTEM,
                   "%.160s belongs to another user, in a directory that anyone can write to", name);
  return TIDEGATE_OK;
}

/* Checks every link on the way to `path`, and `path` itself. Users may share a directory of their
 * own making, so directories are not held to the rule. */
static tidegate_status check_route(const char *path, tidegate_error *error) {
  char prefix[PATH_MAX];
  if (snprintf(prefix, sizeof prefix, "%s", path) >= PATH_MAX)
    return tg_fail(error, TIDEGATE_ERR_URL, "the store's path is over %d bytes", PATH_MAX - 1);
  for (size_t end = 1; path[end - 1]; end++) {
    if (path[end] && path[end] != '/')
      continue;
    prefix[end] = '\0';
    struct stat entry;
    if (lstat(prefix, &entry))
      return errno == ENOENT && !path[end] ? TIDEGATE_OK
                                           : tg_os_fail(error, "open the store", path);
    tidegate_status status =
        S_ISDIR(entry.st_mode) ? TIDEGATE_OK : refuse_planted(prefix, &entry, error);
    if (status != TIDEGATE_OK)
      return status;
    prefix[end] = path[end];
  }
  return TIDEGATE_OK;
}

static tidegate_status open_without_link(const char *path, int *file, tidegate_error *error) {
  *file = open(path, OPEN_FLAGS, 0600);
  if (*file < 0)
    return tg_os_fail(error, "open the store", path);
  /* Checked again on the open file, which may have been planted since. */
  struct stat entry;
  tidegate_status status = fstat(*file, &entry) ? tg_os_fail(error, "open the store", path)
                                                : refuse_planted(path, &entry, error);
  if (status != TIDEGATE_OK) {
    close(*file);
    *file = -1;
  }
  return status;
}

tidegate_status tg_file_open_path(const char *path, int *file, tidegate_error *error) {
  char current[PATH_MAX];
  const char *name = path;
  for (int links = 0; links < MAX_LINKS; links++) {
    /* Read before the check, so that a link planted after it is not followed. */
    char target[PATH_MAX];
    ssize_t length = readlink(name, target, sizeof target - 1);
    tidegate_status status = check_route(name, error);
    if (status != TIDEGATE_OK)
      return status;
    if (length < 0)
      return open_without_link(name, file, error);
    target[length] = '\0';
    size_t kept = target[0] == '/' ? 0 : (size_t)(strrchr(name, '/') + 1 - name);
    if (kept + (size_t)length >= sizeof current)
      break;
    memmove(current, name, kept);
    memcpy(current + kept, target, (size_t)length + 1);
    name = current;
  }
  errno = ELOOP;
  return tg_os_fail(error, "open the store", path);
}

tidegate_status tg_file_open_anonymous(int *file, tidegate_error *error) {
  *file = memfd_create("tidegate", MFD_CLOEXEC);
  return *file < 0 ? tg_os_fail(error, "create", "shared memory") : TIDEGATE_OK;
}

static int lock_first_byte(int file, short type) {
  return fcntl(file, F_OFD_SETLK,
               &(struct flock){.l_type = type, .l_whence = SEEK_SET, .l_len = 1});
}

tidegate_status tg_file_lock(int file, int64_t timeout, const char *shown, tidegate_error *error) {
  int64_t deadline = tg_os_steady() + timeout;
  for (unsigned round = 0; lock_first_byte(file, F_WRLCK); round++) {
    if (errno != EAGAIN && errno != EACCES)
      return tg_os_fail(error, "lock", shown);
    if (tg_os_steady() > deadline)
      return tg_fail(error, TIDEGATE_ERR_UNAVAILABLE,
                     "another process has stopped while setting up %.160s", shown);
    tg_os_back_off(round);
  }
  return TIDEGATE_OK;
}

void tg_file_unlock(int file) {
  lock_first_byte(file, F_UNLCK);
}

tidegate_status tg_boot_id(char id[TG_BOOT_ID_SIZE], tidegate_error *error) {
  static const char path[] = "/proc/sys/kernel/random/boot_id";
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return tg_os_fail(error, "open", path);
  bool whole = read(file, id, TG_BOOT_ID_SIZE) == TG_BOOT_ID_SIZE;
  tidegate_status status = whole ? TIDEGATE_OK : tg_os_fail(error, "read", path);
  close(file);
  return status;
}
