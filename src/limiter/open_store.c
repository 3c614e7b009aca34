/* Opening a store from its URL, with the local stores that decide while it is out of reach. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/sized.h"
#include "limiter/limiter.h"
#include "limiter/waiter.h"
#include "local/local.h"
#include "redis/backend.h"
#include "rule/scan.h"

/* ---- The local stores behind it ---- */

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

/* Gives the store a fallback of its own, unless it has one or would not outlive a call or two. */
static tidegate_status open_private_fallback(tidegate_store *store, tidegate_error *error) {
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
#include "os/store_file.h"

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
    opened->on_failure = TG_ON_FAILURE_DENY;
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

/* Sets a Redis store's `journal` and `blocks`, and its `options.fallback` unless it has one. They
 * are files that the user's processes share by the store's scope, or else in memory. */
static tidegate_status open_fallbacks(tidegate_store *store, tidegate_error *error) {
  if (!store->options.isolated && !store->options.clock && !store->options.keeps_no_notes)
    open_files(store);
  tidegate_error cause;
  return open_in_memory(store, JOURNAL_SIZE, &store->journal, &cause) &&
                 open_in_memory(store, JOURNAL_SIZE, &store->permits, &cause) &&
                 open_in_memory(store, BLOCKS_SIZE, &store->blocks, &cause)
             ? open_private_fallback(store, error)
             : tg_fail(error, cause.status, "%s", cause.message);
}

#define DEFAULT_TIMEOUT (250 * INT64_C(1000))
#define DEFAULT_PERMIT_TTL (30 * TIDEGATE_SECOND)

/* ---- The store itself ---- */

static tidegate_status parse_size(const char *text, size_t *size, tidegate_error *error) {
  static const struct {
    const char *name;
    size_t bytes;
  } units[] = {{"", 1},
               {"B", 1},
               {"KiB", 1 << 10},
               {"MiB", 1 << 20},
               {"GiB", 1 << 30},
               {"TiB", (size_t)1 << 40},
               {"kB", 1000},
               {"MB", 1000000},
               {"GB", 1000000000},
               {"TB", 1000000000000}};
  char *unit;
  unsigned long long number = strtoull(text, &unit, 10);
  for (size_t i = 0; tg_is_digit(*text) && i < sizeof units / sizeof *units; i++)
    if (strcasecmp(unit, units[i].name) == 0) {
      /* 0 would ask for the default. */
      *size = number && number <= TG_MAX_MEMORY / units[i].bytes ? number * units[i].bytes : 1;
      return TIDEGATE_OK;
    }
  return tg_fail(error, TIDEGATE_ERR_URL,
                 "bad store URL: max_memory \"%.40s\" is not a size such as 48MiB", text);
}

static tidegate_status take_size(tidegate_store *store, tg_url *url, tidegate_error *error) {
  size_t *size = &store->options.max_memory;
  const char *text = tg_url_take(url, "max_memory");
  if (text && parse_size(text, size, error) != TIDEGATE_OK)
    return TIDEGATE_ERR_URL;
  if (*size && (*size < TG_MIN_MEMORY || *size > TG_MAX_MEMORY))
    return tg_fail(error, TIDEGATE_ERR_URL, "max_memory must be between 32KiB and 1TiB");
  return TIDEGATE_OK;
}

/* `duration` starts as the default. */
static tidegate_status take_duration(tg_url *url, const char *name, int64_t least,
                                     int64_t *duration, tidegate_error *error) {
  const char *text = tg_url_take(url, name);
  tidegate_error cause;
  if (text && tidegate_duration_parse(text, duration, &cause) != TIDEGATE_OK)
    return tg_fail(error, TIDEGATE_ERR_URL, "bad store URL: %s: %s", name, cause.message);
  if (*duration < least || *duration > 3600 * TIDEGATE_SECOND)
    return tg_fail(error, TIDEGATE_ERR_URL, "bad store URL: %s must be between %dms and 1h", name,
                   (int)(least / 1000));
  return TIDEGATE_OK;
}

static tidegate_status take_on_failure(tidegate_store *store, tg_url *url, tidegate_error *error) {
  const char *text = tg_url_take(url, "on_failure");
  return tg_on_failure_parse(text, &store->on_failure)
             ? TIDEGATE_OK
             : tg_fail(error, TIDEGATE_ERR_URL,
                       "bad store URL: on_failure \"%.40s\" is not local, allow or deny", text);
}

static tidegate_status open_url(tidegate_store *store, tg_url *url, tidegate_store *fallback,
                                tidegate_error *error) {
  bool shared = strcmp(url->scheme, "shared") == 0;
  bool memory = strcmp(url->scheme, "memory") == 0;
  bool redis = strncmp(url->scheme, "redis", 5) == 0 || strncmp(url->scheme, "valkey", 6) == 0;
  if (!shared && !memory && !redis)
    return tg_fail(error, TIDEGATE_ERR_URL,
                   "bad store URL: unknown scheme \"%.30s\"; use memory, shared or redis",
                   url->scheme);
  /* While a file's lock is stuck, there is no second store that all its users would share. A
   * program that has no fallback at all gets an error. */
  store->on_failure =
      shared && !fallback && !store->options.one_shot ? TG_ON_FAILURE_DENY : TG_ON_FAILURE_LOCAL;
  if (take_size(store, url, error) != TIDEGATE_OK ||
      take_duration(url, "timeout", 1000, &store->timeout, error) != TIDEGATE_OK ||
      take_duration(url, "permit_ttl", 100000, &store->permit_ttl, error) != TIDEGATE_OK ||
      take_on_failure(store, url, error) != TIDEGATE_OK)
    return TIDEGATE_ERR_URL;
  store->url = strdup(url->shown);
  if (!store->url)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (!redis) {
    const char *prefix = tg_url_take(url, "prefix");
    if (prefix && !(store->prefix = strdup(prefix)))
      return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  }
  if (memory)
    return tg_memory_open(store, url, error);
  if (fallback)
    atomic_fetch_add(&fallback->references, 1);
  store->options.fallback = fallback;
  store->owns_fallback = !fallback;
  tidegate_status status =
      shared ? open_private_fallback(store, error) : tg_redis_open(store, url, error);
  if (status == TIDEGATE_OK)
    status = shared ? tg_shared_open(store, url, error) : open_fallbacks(store, error);
  return status == TIDEGATE_OK && redis ? tg_redis_start(store, error) : status;
}

tidegate_store *tidegate_store_open_with(const char *url, const tidegate_store_options *options,
                                         tidegate_error *error) {
  tidegate_store_options given;
  bool is_sized = tg_sized_read(&given, sizeof given, options);
  const char *fault = !url        ? "the store URL is missing"
                      : !is_sized ? "options.size is not set"
                      : given.fallback && !given.fallback->table
                          ? "the fallback must be a memory or shared store"
                          : NULL;
  if (fault) {
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "%s", fault);
    return NULL;
  }
  tg_url parts;
  if (tg_url_parse(url, &parts, error) != TIDEGATE_OK)
    return NULL;
  tidegate_store *store = tg_fork_watch() ? malloc(sizeof *store) : NULL;
  if (!store) {
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  *store = (tidegate_store){.options = given,
                            .discovery_file.number = -1,
                            .timeout = DEFAULT_TIMEOUT,
                            .permit_ttl = DEFAULT_PERMIT_TTL,
                            .released = tg_permit_released,
                            .open_override = tg_override_open,
                            .references = 1};
  store->options.fallback = NULL;
  if (given.state_directory && !(store->options.state_directory = strdup(given.state_directory)))
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  else if (open_url(store, &parts, given.fallback, error) == TIDEGATE_OK)
    return store;
  tidegate_store_close(store);
  return NULL;
}

tidegate_store *tidegate_store_open(const char *url, tidegate_error *error) {
  return tidegate_store_open_with(url, NULL, error);
}
