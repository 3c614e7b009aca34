#include "os/app_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/os.h"
#include "os/proc.h"

/* No shared://NAME starts with a dot. */
#define SUBDIRECTORY ".apps"
#define IDENTITY "app-"
#define KEEPER "keeper-"
#define LOCK_TIMEOUT (10 * TIDEGATE_SECOND)
/* Whether a keeper in another container is alive cannot be seen from here. */
#define FOREIGN_KEEPER_SECONDS 86400

static uint64_t digest(const char *text) {
  return tg_siphash(&(tg_secret){{0}}, text, strlen(text));
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static bool is_in_use(int directory, const char *name) {
  int file = openat(directory, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  bool alone = false;
  if (file >= 0) {
    tg_file_use_alone(file, &alone, name, NULL);
    close(file);
  }
  return !alone;
}

/* `process` is the part of a keeper's name from its process ID on. */
static bool is_alive(const char *process) {
  char *end;
  int64_t start = tg_process_start((pid_t)strtol(process, &end, 10));
  return start == 0 || start == strtoll(end + (*end == '-'), NULL, 10);
}

/* Leaves a keeper's inode in its entry only if the keeper is known to be alive. */
static void sweep_keeper(int directory, struct dirent *entry, const char *ours) {
  struct stat about;
  entry->d_ino = 0;
  if (!starts_with(entry->d_name, KEEPER) || fstatat(directory, entry->d_name, &about, 0))
    return;
  bool is_ours = starts_with(entry->d_name, ours);
  if (is_ours && is_alive(entry->d_name + strlen(ours)))
    entry->d_ino = about.st_ino;
  else if (is_ours || (time(NULL) - about.st_ctime > FOREIGN_KEEPER_SECONDS &&
                       !is_in_use(directory, entry->d_name)))
    unlinkat(directory, entry->d_name, 0);
}

static bool is_kept(int directory, const char *name, struct dirent **entries, int count) {
  struct stat about;
  if (fstatat(directory, name, &about, 0))
    return true;
  for (int i = 0; i < count; i++)
    if (entries[i]->d_ino == about.st_ino)
      return true;
  return is_in_use(directory, name);
}

static tidegate_status sweep(const tg_app_files *files, const char *ours, tidegate_error *error) {
  struct dirent **entries;
  int count = scandir(files->path, &entries, NULL, NULL);
  if (count < 0)
    return tg_os_fail(error, "list", files->path);
  for (int i = 0; i < count; i++)
    sweep_keeper(files->directory, entries[i], ours);
  for (int i = 0; i < count; i++)
    if (starts_with(entries[i]->d_name, IDENTITY) &&
        !is_kept(files->directory, entries[i]->d_name, entries, count))
      unlinkat(files->directory, entries[i]->d_name, 0);
  while (count > 0)
    free(entries[--count]);
  free(entries);
  return TIDEGATE_OK;
}

static void add_keeper(tg_app_files *files, const char *ours, pid_t process, const char *role) {
  if (role && process)
    snprintf(files->names[files->count++], sizeof *files->names, "%s%d-%" PRId64 "-%016" PRIx64,
             ours, process, tg_process_start(process), digest(role));
}

static tidegate_status find(tg_app_files *files, const tidegate_app *app, tidegate_error *error) {
  tg_boot boot;
  tidegate_status status = tg_boot_read(&boot, error);
  if (status != TIDEGATE_OK)
    return status;
  /* A process ID means one process only with the boot, the namespace and the start time. */
  char ours[40];
  snprintf(ours, sizeof ours, KEEPER "%.8s-%" PRIu64 "-", boot.id, tg_pid_namespace());
  add_keeper(files, ours, app->parent, app->role);
  add_keeper(files, ours, getpid(), app->role);
  snprintf(files->names[files->count++], sizeof *files->names, IDENTITY "%016" PRIx64,
           digest(app->identity));
  status = sweep(files, ours, error);
  size_t chosen = 0;
  while (
      !(files->found = faccessat(files->directory, files->names[chosen], F_OK, AT_EACCESS) == 0) &&
      chosen + 1 < files->count)
    chosen++;
  /* The identity's name lasts longest, so the store goes by that if it can. */
  const char *name = files->names[chosen], *identity = files->names[files->count - 1];
  struct stat found, named;
  bool same = files->found && linkat(files->directory, name, files->directory, identity, 0) == 0;
  if (!same)
    same = fstatat(files->directory, name, &found, 0) == 0 &&
           fstatat(files->directory, identity, &named, 0) == 0 && found.st_ino == named.st_ino;
  tg_path_append(files->path, same ? identity : name);
  return status;
}

tidegate_status tg_app_files_open(tg_app_files *files, const char *parent, bool make,
                                  const tidegate_app *app, tidegate_error *error) {
  *files = (tg_app_files){.lock = -1};
  files->directory = tg_directory_open_inner(parent, SUBDIRECTORY, make, files->path);
  if (files->directory >= 0)
    files->lock = openat(files->directory, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  tidegate_status status =
      files->lock < 0 ? tg_os_fail(error, "make a private directory in", parent) : TIDEGATE_OK;
  if (status == TIDEGATE_OK)
    status = tg_file_lock(files->lock, LOCK_TIMEOUT, files->path, error);
  if (status == TIDEGATE_OK)
    status = find(files, app, error);
  if (status != TIDEGATE_OK)
    tg_app_files_close(files);
  return status;
}

tidegate_status tg_app_files_keep(const tg_app_files *files, tidegate_error *error) {
  for (size_t i = 0; i < files->count; i++)
    if (linkat(AT_FDCWD, files->path, files->directory, files->names[i], 0) && errno != EEXIST)
      return tg_os_fail(error, "link", files->path);
  return TIDEGATE_OK;
}

void tg_app_files_close(tg_app_files *files) {
  if (files->lock >= 0) {
    tg_file_unlock(files->lock, files->path, NULL); /* a fork may have a copy of the descriptor */
    close(files->lock);
  }
  if (files->directory >= 0)
    close(files->directory);
}
