#include "support/store_files.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "support/children.h"

const char *file_url(const char *path) {
  static char url[2 * PATH_MAX];
  char directory[PATH_MAX];
  assert_non_null(getcwd(directory, sizeof directory));
  snprintf(url, sizeof url, "shared://%s/%s", directory, path);
  return url;
}

int64_t read_instant(void *context) {
  return *(int64_t *)context;
}

tidegate_limiter *limiter_with(const char *url, const char *rule,
                               const tidegate_store_options *options) {
  tidegate_error error;
  tidegate_store *store = tidegate_store_open_with(url, options, &error);
  tidegate_limiter *limiter = store ? tidegate_limiter_open(store, rule, NULL, &error) : NULL;
  tidegate_store_close(store);
  if (!limiter)
    fail_msg("%s", error.message);
  return limiter;
}

tidegate_limiter *limiter_on(const char *url, const char *rule, int64_t *now) {
  tidegate_store_options options = {
      .size = sizeof options, .clock = now ? read_instant : NULL, .context = now};
  return limiter_with(url, rule, &options);
}

int take(tidegate_limiter *limiter, const char *key, int count) {
  int allowed = 0;
  while (count--) {
    tidegate_result result;
    assert_int_equal(tidegate_acquire(limiter, key, strlen(key), 1, &result), TIDEGATE_OK);
    assert_false(result.degraded);
    allowed += result.allowed;
  }
  return allowed;
}

int64_t remaining(tidegate_limiter *limiter, const char *key) {
  tidegate_result result;
  assert_int_equal(tidegate_peek(limiter, key, strlen(key), 1, &result), TIDEGATE_OK);
  assert_false(result.degraded);
  return result.remaining;
}

const char *numbered_key(int number) {
  static char key[24];
  snprintf(key, sizeof key, "key-%d", number);
  return key;
}

tidegate_stats stats_of(const char *url) {
  tidegate_store *store = tidegate_store_open(url, NULL);
  tidegate_stats stats = {.size = sizeof stats};
  assert_int_equal(tidegate_store_stats(store, &stats), TIDEGATE_OK);
  tidegate_store_close(store);
  return stats;
}

void assert_refused(const char *url, tidegate_status status, const char *words) {
  tidegate_error error = {0};
  assert_null(tidegate_store_open(url, &error));
  if (error.status != status || !strstr(error.message, words))
    fail_msg("expected \"%s\", got %s: %s", words, tidegate_status_name(error.status),
             error.message);
}

int64_t stop_and_read_clock(void *context) {
  (void)context;
  raise(SIGSTOP);
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * TIDEGATE_SECOND + now.tv_nsec / 1000;
}

pid_t stopped_holder(const char *url, const char *rule, const char *key) {
  pid_t child = child_start();
  if (!child) {
    tidegate_store_options options = {.size = sizeof options, .clock = stop_and_read_clock};
    take(limiter_with(url, rule, &options), key, 1);
    _exit(0);
  }
  child_await_stop(child);
  return child;
}

size_t file_read(const char *path, void *bytes, size_t size) {
  int file = open(path, O_RDONLY);
  ssize_t length = read(file, bytes, size);
  assert_true(length >= 0);
  assert_int_equal(lseek(file, 0, SEEK_END), length);
  close(file);
  return (size_t)length;
}

static void write_at(int file, size_t offset, const void *bytes, size_t size) {
  assert_int_equal(pwrite(file, bytes, size, (off_t)offset), size);
  close(file);
}

void file_write(const char *path, const void *bytes, size_t size) {
  unlink(path);
  write_at(open(path, O_WRONLY | O_CREAT, 0600), 0, bytes, size);
}

void file_patch(const char *path, size_t offset, const void *bytes, size_t size) {
  write_at(open(path, O_WRONLY), offset, bytes, size);
}

void file_write_sparsely(const char *path, const void *bytes, size_t size) {
  file_write(path, "", 0);
  assert_int_equal(truncate(path, (off_t)size), 0);
  for (size_t at = 0; at < size; at++)
    if (((const char *)bytes)[at])
      file_patch(path, at, (const char *)bytes + at, 1);
}

void file_age_by_a_boot(const char *path) {
  file_patch(path, AT_BOOT_ID, "an earlier boot", 15);
  file_patch(path, AT_ANCHOR, &(int64_t){1000 * TIDEGATE_SECOND}, 8);
}

int locks_held(const char *path) {
  uint64_t words[SMALL_BYTES / 8];
  assert_int_equal(file_read(path, words, sizeof words), sizeof words);
  int count = 0;
  for (int group = 0; group < SMALL_GROUPS; group++)
    count += words[(AT_GROUPS + group * GROUP_BYTES) / 8] != 0;
  return count;
}

void file_copy_fixture(const char *path) {
  char bytes[FIXTURE_BYTES];
  file_write(path, bytes,
             file_read(TESTS_DIRECTORY "/library/shared/version-1.store", bytes, sizeof bytes));
}

void assert_fixture_is_whole(const char *url) {
  static const struct {
    const char *query, *name, *rule, *key;
    int64_t remaining, reset_after;
  } entries[] = {
      /* 3 units each */
      {"", "", "7/minute token_bucket", "a", 4, 25714286},
      {"", "", "7/minute leaky_bucket burst 5", "a", 2, 25714286},
      {"", "", "7/minute gcra burst 4", "a", 1, 25714286},
      {"", "", "7/minute fixed_window", "a", 4, 40000000},
      /* 6 units a minute earlier, then 1 */
      {"", "", "7/minute sliding_window", "a", 2, 40000001},
      /* 1, 2 and 5 units */
      {"", "login", "7/minute fixed_window", "a", 6, 40000000},
      {"?prefix=app", "", "7/minute fixed_window", "a", 5, 40000000},
      {"", "", "7/minute fixed_window", "", 2, 40000000},
      /* 10^12 - 1 units, by a writer that died with the entry only in the journal */
      {"", "", "1000000000000/minute fixed_window", "unfinished", 1, 40000000},
  };
  int64_t now = FIXTURE_TIME;
  tidegate_store_options clocked = {.size = sizeof clocked, .clock = read_instant, .context = &now};
  for (size_t i = 0; i < LENGTH(entries); i++) {
    char whole_url[PATH_MAX];
    snprintf(whole_url, sizeof whole_url, "%s%s", url, entries[i].query);
    tidegate_store *store = tidegate_store_open_with(whole_url, &clocked, NULL);
    tidegate_limiter_options named = {.size = sizeof named, .name = entries[i].name};
    tidegate_limiter *limiter = tidegate_limiter_open(store, entries[i].rule, &named, NULL);
    tidegate_result result;
    assert_int_equal(tidegate_peek(limiter, entries[i].key, strlen(entries[i].key), 1, &result),
                     TIDEGATE_OK);
    assert_int_equal(result.remaining, entries[i].remaining);
    assert_int_equal(result.reset_after, entries[i].reset_after);
    tidegate_stats stats = {.size = sizeof stats};
    tidegate_store_stats(store, &stats);
    assert_int_equal(stats.entries, LENGTH(entries) + FIXTURE_KEYS);
    tidegate_limiter_close(limiter);
    tidegate_store_close(store);
  }
  tidegate_limiter *limiter = limiter_on(url, "1000/hour", &now);
  for (int i = 1; i <= FIXTURE_KEYS; i++)
    assert_int_equal(remaining(limiter, numbered_key(i)), 1000 - i);
  tidegate_limiter_close(limiter);
}
