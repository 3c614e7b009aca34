/* Shorthands for tests of the shared store. Each fails the test if its call fails. */
#ifndef TESTS_SUPPORT_STORE_FILES_H
#define TESTS_SUPPORT_STORE_FILES_H

#include <sys/types.h>

#include <tidegate.h>

/* The least size, at which a table has two groups. The long timeout keeps a loaded machine from
 * passing for an outage. */
#define SMALL "?max_memory=32KiB&timeout=30s"
#define SMALL_GROUPS 2
#define SMALL_BYTES 31424

/* Offsets in the file, taken from docs/formats.md and not from the code under test. */
enum {
  AT_VERSION = 8,
  AT_READY = 12,
  AT_GROUP_COUNT = 16,
  AT_ANCHOR = 40,
  AT_BOOT_ID = 48,
  AT_CARRIED_UNTIL = 88,
  AT_TABLE = 128,
  IN_TABLE_DEPTH = 8,
  IN_TABLE_SKEW = 16,
  IN_TABLE_TOP = 72,
  IN_TABLE_CLASSES = 256,
  GROUP_BYTES = 8512,
  AT_GROUPS = AT_TABLE + 5760 + GROUP_BYTES,
  IN_GROUP_INTENT = 16,
  IN_GROUP_PENDING = 48,
  IN_GROUP_TAGS = 64
};

/* "shared://" and the absolute form of a path in the working directory, which may end in a query.
 * Valid until the next call. */
const char *file_url(const char *path);

/* A limiter that owns its store. `now`, unless NULL, is the store's clock. */
tidegate_limiter *limiter_on(const char *url, const char *rule, int64_t *now);
tidegate_limiter *limiter_with(const char *url, const char *rule,
                               const tidegate_store_options *options);

/* A store clock that reads the int64_t at `context`. */
int64_t read_instant(void *context);

/* Neither of these may be degraded. `take` makes `count` requests, and says how many passed. */
int take(tidegate_limiter *limiter, const char *key, int count);
int64_t remaining(tidegate_limiter *limiter, const char *key);

/* "key-N". Valid until the next call. */
const char *numbered_key(int number);

tidegate_stats stats_of(const char *url);

/* Opening must fail with `status`, and a message that contains `words`. */
void assert_refused(const char *url, tidegate_status status, const char *words);

/* A store clock, and so called under the key's lock, that stops the process at each reading. */
int64_t stop_and_read_clock(void *context);

/* A child that has stopped inside a request for `key`, holding its lock. If continued, it exits. */
pid_t stopped_holder(const char *url, const char *rule, const char *key);

/* Returns the length, which must not pass `size`. */
size_t file_read(const char *path, void *bytes, size_t size);
void file_write(const char *path, const void *bytes, size_t size);
void file_write_sparsely(const char *path, const void *bytes, size_t size);
void file_patch(const char *path, size_t offset, const void *bytes, size_t size);

/* Makes a closed store file look as it would after a reboot. */
void file_age_by_a_boot(const char *path);

/* A file that release 0.1 wrote at FIXTURE_TIME. Keys 1 to FIXTURE_KEYS have taken that many units
 * of 1000/hour, and there are a few more under other rules. */
#define FIXTURE_TIME (1700000000 * TIDEGATE_SECOND)
#define FIXTURE_KEYS 400
#define FIXTURE_BYTES 24576
void file_copy_fixture(const char *path);
void assert_fixture_is_whole(const char *url);

/* How many groups of a small store are locked. */
int locks_held(const char *path);

#endif
