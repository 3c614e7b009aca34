/* Finds and reads the system's time zones. */
#include "rule/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "os/os.h"

#define LARGEST_FILE (1 << 20)

typedef struct known_zone {
  struct known_zone *next;
  struct stat file;
  tg_zone zone;
  unsigned char bytes[];
} known_zone;

/* It only grows, so it needs no lock. */
static _Atomic(known_zone *) known_zones;

static char spare_directory[PATH_MAX / 2];

void tidegate_set_spare_zone_directory(const char *path) {
  snprintf(spare_directory, sizeof spare_directory, "%s", path);
}

/* "localtime" would mean another zone on each machine. */
static bool is_name(const char *name) {
  static const char allowed[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/_+-";
  return *name != '/' && !name[strspn(name, allowed)] && !strstr(name, "//") &&
         strcmp(name, "localtime") != 0;
}

static bool same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
         a->st_ctime == b->st_ctime;
}

static tidegate_status load(const char *path, const struct stat *about, const tg_zone **zone,
                            tidegate_error *error) {
  known_zone *known = malloc(sizeof *known + (size_t)about->st_size);
  if (!known)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t size = file < 0 ? -1 : read(file, known->bytes, (size_t)about->st_size);
  tidegate_status status = size < 0 ? tg_os_fail(error, "read", path) : TIDEGATE_OK;
  if (file >= 0)
    close(file);
  if (status == TIDEGATE_OK && !tg_zone_read(known->bytes, (size_t)size, &known->zone))
    status = tg_fail(error, TIDEGATE_ERR_RULE, "%.100s is not a zone of Unix time", path);
  if (status != TIDEGATE_OK) {
    free(known);
    return status;
  }
  known->file = *about;
  known->next = atomic_load(&known_zones);
  while (!atomic_compare_exchange_weak(&known_zones, &known->next, known))
    continue;
  *zone = &known->zone;
  return TIDEGATE_OK;
}

tidegate_status tg_zone_find(const char *name, const tg_zone **zone, tidegate_error *error) {
  *zone = NULL;
  if (!*name)
    return TIDEGATE_OK;
  if (!is_name(name))
    return tg_fail(error, TIDEGATE_ERR_RULE,
                   "\"%s\" is not the name of a zone, such as Europe/Berlin", name);
  const char *directory = getenv("TZDIR");
  directory = directory && *directory ? directory : "/usr/share/zoneinfo";
  if (*spare_directory && access(directory, F_OK))
    directory = spare_directory;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", directory, name);
  struct stat about;
  int failure = stat(path, &about) ? errno : 0;
  if (failure && failure != ENOENT && failure != ENOTDIR)
    return tg_os_fail(error, "examine", path);
  if (failure || !S_ISREG(about.st_mode) || about.st_size > LARGEST_FILE)
    return tg_fail(error, TIDEGATE_ERR_RULE, "unknown zone \"%s\"%s", name,
                   access(directory, F_OK) ? "; install the tzdata package" : "");
  for (const known_zone *known = atomic_load(&known_zones); known; known = known->next)
    if (same_file(&known->file, &about)) {
      *zone = &known->zone;
      return TIDEGATE_OK;
    }
  return load(path, &about, zone, error);
}
