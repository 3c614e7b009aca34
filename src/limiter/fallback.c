#include "limiter/fallback.h"

#include "core/error.h"

#define JOURNAL_SIZE ((size_t)128 << 20)
#define BLOCKS_SIZE ((size_t)256 << 20)

/* As `one_shot`, none has a fallback in its turn. */
static tidegate_store_options options_for(const tidegate_store *store, size_t max_memory) {
  return (tidegate_store_options){.size = sizeof(tidegate_store_options),
                                  .clock = store->options.clock,
                                  .notice = store->options.notice,
                                  .context = store->options.context,
                                  .max_memory = max_memory,
                                  .one_shot = true};
}

static bool open_in_memory(const tidegate_store *store, size_t max_memory, tidegate_store **part,
                           tidegate_error *error) {
  tidegate_store_options options = options_for(store, max_memory);
  return *part || (*part = tidegate_store_open_with("memory://", &options, error));
}

tidegate_status tg_fallback_open_private(tidegate_store *store, tidegate_error *error) {
  tidegate_error cause;
  return store->options.one_shot ||
                 open_in_memory(store, store->options.max_memory, &store->options.fallback, &cause)
             ? TIDEGATE_OK
             : tg_fail(error, cause.status, "%s", cause.message);
}

#ifdef TIDEGATE_PORTABLE

static void open_files(tidegate_store *store) {
  (void)store;
}

#else

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "local/file_header.h"
#include "local/local.h"
#include "os/state_directory.h"

#define DIRECTORY ".redis"
#define LINK "disk"
enum { MOST_FILES = 256, LEAST_AGE = 60, MOST_AGE = 400 * 86400 }; /* ages are in seconds */

tidegate_store *tg_store_open_file(const char *path, const tidegate_store_options *options,
                                   tidegate_error *error) {
  char url[3 * PATH_MAX + 16] = "shared://";
  char *end = url + strlen(url);
  for (const unsigned char *at = (const unsigned char *)path; *at; at++)
    end += *at <= ' ' || strchr("%?@", *at) ? snprintf(end, 4, "%%%02X", *at)
                                            : snprintf(end, 2, "%c", *at);
  return tidegate_store_open_with(url, options, error);
}

static char *path_of(const tidegate_store *store, const char *directory, const char *part,
                     char path[PATH_MAX]) {
  snprintf(path, PATH_MAX, "%.4000s/%016" PRIx64 ".%s", directory, store->scope, part);
  return path;
}

/* ---- Removing the files of stores that are no longer used ---- */

/* The first words of a table's notes are 0 unless it has had blocks, or has changes to deliver. */
static bool is_disposable(int directory, const char *name) {
  struct stat about;
  if (fstatat(directory, name, &about, AT_SYMLINK_NOFOLLOW) || S_ISDIR(about.st_mode) ||
      time(NULL) - about.st_mtime < LEAST_AGE)
    return false;
  int file = openat(directory, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  uint64_t words[3] = {0};
  bool is_wanted = file >= 0 && (tg_file_has_other_users(file) ||
                                 pread(file, words, sizeof words,
                                       sizeof(tg_file_header) + offsetof(tg_header, notes)) < 0);
  if (file >= 0)
    close(file);
  return (file >= 0 || S_ISLNK(about.st_mode)) && !is_wanted &&
         (!(words[0] | words[1] | words[2]) || time(NULL) - about.st_mtime > MOST_AGE);
}

typedef struct aged_file {
  time_t opened_at;
  const char *name;
} aged_file;

static int newest_first(const void *a, const void *b) {
  time_t one = ((const aged_file *)a)->opened_at, other = ((const aged_file *)b)->opened_at;
  return (one < other) - (one > other);
}

/* A program may use a new prefix in each run, so only the latest files stay. */
static void trim(const char *path) {
  struct dirent **entries = NULL;
  int count = scandir(path, &entries, NULL, NULL);
  aged_file *files = count > MOST_FILES ? calloc((size_t)count, sizeof *files) : NULL;
  int directory = files ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  if (directory >= 0) {
    for (int i = 0; i < count; i++) {
      struct stat about = {0};
      fstatat(directory, entries[i]->d_name, &about, AT_SYMLINK_NOFOLLOW);
      files[i] = (aged_file){about.st_mtime, entries[i]->d_name};
    }
    qsort(files, (size_t)count, sizeof *files, newest_first);
    for (int i = MOST_FILES; i < count; i++)
      if (is_disposable(directory, files[i].name))
        unlinkat(directory, files[i].name, 0);
    close(directory);
  }
  while (count > 0)
    free(entries[--count]);
  free(entries);
  free(files);
}

/* ---- Opening ---- */

/* Sets `target` to the directory that the link in `directory` names, if that is still there. */
static bool follow(const tidegate_store *store, const char *directory, char target[PATH_MAX]) {
  char link[PATH_MAX];
  struct stat about;
  ssize_t length = readlink(path_of(store, directory, LINK, link), target, PATH_MAX - 1);
  if (length <= 0)
    return false;
  target[length] = '\0';
  if (stat(target, &about) == 0 && about.st_uid == geteuid() && !(about.st_mode & 077) &&
      faccessat(AT_FDCWD, target, W_OK, AT_EACCESS) == 0) {
    utimensat(AT_FDCWD, link, NULL, AT_SYMLINK_NOFOLLOW);
    return true;
  }
  unlink(link);
  return false;
}

/* A service and a cron job have different state directories, but must have one journal. So the
 * first leaves a link in RAM, and the others note in their own where it led, for after a reboot. */
static bool find_disk(const tidegate_store *store, const char *ram, char disk[PATH_MAX]) {
  char own[PATH_MAX], link[PATH_MAX];
  bool has_own = tg_state_directory_on_disk(store->options.state_directory, DIRECTORY, true, own);
  if (has_own && !follow(store, own, disk))
    memcpy(disk, own, PATH_MAX);
  if (!ram)
    return has_own;
  char linked[PATH_MAX];
  if (!follow(store, ram, linked)) {
    if (!has_own || symlink(disk, path_of(store, ram, LINK, link)) == 0 ||
        !follow(store, ram, linked))
      return has_own;
  }
  memcpy(disk, linked, PATH_MAX);
  if (has_own && strcmp(own, disk) != 0 && symlink(disk, path_of(store, own, LINK, link)) == 0)
    trim(own);
  return true;
}

static tidegate_store *open_in(const tidegate_store *store, const char *directory, const char *part,
                               size_t max_memory, tidegate_error *error) {
  if (!directory)
    return NULL;
  char path[PATH_MAX];
  if (utimensat(AT_FDCWD, path_of(store, directory, part, path), NULL, 0))
    trim(directory);
  tidegate_store_options options = options_for(store, max_memory);
  tidegate_store *opened = tg_store_open_file(path, &options, error);
  if (opened || error->status != TIDEGATE_ERR_FORMAT || strstr(error->message, "newer tidegate"))
    return opened;
  /* Nobody chose this file, so nobody should have to clear it away. */
  char aside[PATH_MAX + 8];
  snprintf(aside, sizeof aside, "%s.damaged", path);
  tg_store_notify(store, TIDEGATE_NOTICE_WARNING, error->message);
  return rename(path, aside) == 0 ? tg_store_open_file(path, &options, error) : NULL;
}

/* Sets `fault` if it is not in the first place. */
static tidegate_store *open_part(const tidegate_store *store, const char *first, const char *second,
                                 const char *part, size_t max_memory, tidegate_error *fault) {
  tidegate_error cause = {TIDEGATE_ERR_SYSTEM, "no directory for them can be written"};
  tidegate_store *opened = open_in(store, first, part, max_memory, &cause);
  if (!opened)
    *fault = cause;
  if (opened || (opened = open_in(store, second, part, max_memory, &cause)))
    opened->on_failure = TG_POLICY_DENY;
  return opened;
}

/* A caller who gives a private store as the fallback wants its outages to be its own. */
static void open_files(tidegate_store *store) {
  char in_ram[PATH_MAX], on_disk[PATH_MAX];
  const char *ram = tg_state_directory_in_ram(DIRECTORY, true, in_ram) ? in_ram : NULL;
  const char *disk = find_disk(store, ram, on_disk) ? on_disk : NULL;
  tidegate_store **states = &store->options.fallback;
  tidegate_error fault = {TIDEGATE_OK, ""};
  if (!*states || ((*states)->table->region.path && !(*states)->options.isolated))
    store->journal = open_part(store, disk, ram, "journal", JOURNAL_SIZE, &fault);
  store->blocks = open_part(store, disk, ram, "blocks", BLOCKS_SIZE, &fault);
  if (!*states) {
    bool is_for_ram = ram && (!disk || tg_local_prefers_ram(&store->options, disk));
    *states = open_part(store, is_for_ram ? ram : disk, is_for_ram ? disk : ram, "states",
                        store->options.max_memory, &(tidegate_error){0});
  }
  if (!fault.status)
    return;
  tidegate_error warning;
  tg_error_set(&warning, fault.status, "what an outage keeps from Redis will not outlast %s: %s",
               store->blocks ? "a reboot" : "this process", fault.message);
  tg_store_notify(store, TIDEGATE_NOTICE_WARNING, warning.message);
}

#endif

tidegate_status tg_fallback_open(tidegate_store *store, tidegate_error *error) {
  if (!store->options.isolated && !store->options.clock && !store->options.keeps_no_notes)
    open_files(store);
  tidegate_error cause;
  return open_in_memory(store, JOURNAL_SIZE, &store->journal, &cause) &&
                 open_in_memory(store, JOURNAL_SIZE, &store->permits, &cause) &&
                 open_in_memory(store, BLOCKS_SIZE, &store->blocks, &cause)
             ? tg_fallback_open_private(store, error)
             : tg_fail(error, cause.status, "%s", cause.message);
}
