/* State that outlives its processes, its boot and its file. */
#include <signal.h>
#include <string.h>
#include <time.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define RULE "24/day"
#define HOUR (3600 * TIDEGATE_SECOND)

static void assert_remaining(const char *url, int64_t expected) {
  tidegate_limiter *limiter = limiter_on(url, RULE, NULL);
  assert_int_equal(remaining(limiter, "key"), expected);
  tidegate_limiter_close(limiter);
}

static void take_in_a_child(const char *url, int count, int64_t *now) {
  pid_t child = child_start();
  if (!child)
    _exit(take(limiter_on(url, RULE, now), "key", count) != count);
  child_finish(child);
}

static void copy(const char *from, const char *to) {
  char bytes[SMALL_BYTES];
  file_write(to, bytes, file_read(from, bytes, sizeof bytes));
}

static void state_outlives_every_process(void **state) {
  (void)state;
  const char *urls[] = {file_url("store" SMALL), "shared://store" SMALL};
  for (size_t i = 0; i < LENGTH(urls); i++) {
    take_in_a_child(urls[i], 5, NULL);
    take_in_a_child(urls[i], 2, NULL);
    assert_remaining(urls[i], 17);
  }
}

static void time_spent_down_counts_after_a_reboot(void **state) {
  (void)state;
  int64_t shutdown = time(NULL) * TIDEGATE_SECOND - 5 * HOUR - HOUR / 2;
  take_in_a_child(file_url("store" SMALL), 24, &shutdown);
  file_age_by_a_boot("store");
  assert_remaining(file_url("store"), 5);
  assert_remaining(file_url("store"), 5);
}

/* Moving the anchor stands in for setting the system clock, which a test may not do. */
static void within_a_boot_every_opener_keeps_the_anchor(void **state) {
  (void)state;
  take_in_a_child(file_url("store" SMALL), 24, NULL);
  int64_t words[SMALL_BYTES / 8];
  file_read("store", words, sizeof words);
  file_patch("store", AT_ANCHOR, &(int64_t){words[AT_ANCHOR / 8] + 3 * HOUR}, 8);
  assert_remaining(file_url("store"), 3);
}

static void a_reboot_leaves_no_lock(void **state) {
  (void)state;
  take_in_a_child(file_url("store" SMALL), 4, NULL);
  child_kill(stopped_holder(file_url("store"), RULE, "key"));
  assert_int_equal(locks_held("store"), 1);
  file_age_by_a_boot("store");
  stats_of(file_url("store"));
  assert_int_equal(locks_held("store"), 0);
  assert_remaining(file_url("store"), 20);
}

/* The disk may hold a new page of entries beside an old page of tags. */
static void a_power_cut_between_pages_loses_no_entry_that_was_written(void **state) {
  (void)state;
  take_in_a_child(file_url("store" SMALL), 4, NULL);
  file_patch("store", AT_GROUPS, (char[4096]){0}, 4096);
  file_age_by_a_boot("store");
  assert_remaining(file_url("store"), 20);
}

static void a_copy_has_the_state_and_none_of_the_locks(void **state) {
  (void)state;
  take_in_a_child(file_url("store" SMALL), 4, NULL);
  pid_t holder = stopped_holder(file_url("store"), RULE, "key");
  copy("store", "copy");
  assert_int_equal(locks_held("copy"), 1);
  take_in_a_child(file_url("copy"), 10, NULL);
  assert_remaining(file_url("copy"), 10);
  child_kill(holder);
  assert_remaining(file_url("store"), 20);
}

/* Some containers have a boot id of their own. */
static void another_boot_id_does_not_break_a_live_lock(void **state) {
  (void)state;
  pid_t holder = stopped_holder(file_url("store" SMALL), RULE, "key");
  pid_t guest = child_start();
  if (!guest) {
    sandbox_change_boot_id();
    tidegate_result result;
    tidegate_acquire(limiter_on(file_url("store?timeout=50ms"), RULE, NULL), "key", 3, 1, &result);
    _exit(!result.degraded);
  }
  child_finish(guest);
  assert_int_equal(kill(holder, SIGCONT), 0);
  child_finish(holder);
  assert_remaining(file_url("store"), 23);
}

/* version-1.store was written at FIXTURE_TIME, and must never be written again. */
#define FIXTURE_TIME (1700000000 * TIDEGATE_SECOND)
#define FIXTURE_KEYS 400

static void a_file_of_version_1_reads_back_whole(void **state) {
  (void)state;
  static const struct {
    const char *url, *name, *rule, *key;
    int64_t remaining, reset_after;
  } entries[] = {
      /* 3 units each */
      {"store", "", "7/minute token_bucket", "a", 4, 25714286},
      {"store", "", "7/minute leaky_bucket burst 5", "a", 2, 25714286},
      {"store", "", "7/minute gcra burst 4", "a", 1, 25714286},
      {"store", "", "7/minute fixed_window", "a", 4, 40000000},
      /* 6 units a minute earlier, then 1 */
      {"store", "", "7/minute sliding_window", "a", 2, 40000001},
      /* 1, 2 and 5 units */
      {"store", "login", "7/minute fixed_window", "a", 6, 40000000},
      {"store?prefix=app", "", "7/minute fixed_window", "a", 5, 40000000},
      {"store", "", "7/minute fixed_window", "", 2, 40000000},
      /* 10^12 - 1 units, by a writer that died with the entry only in the journal */
      {"store", "", "1000000000000/minute fixed_window", "unfinished", 1, 40000000},
  };
  copy(TESTS_DIRECTORY "/shared/version-1.store", "store");
  int64_t now = FIXTURE_TIME;
  tidegate_store_options clocked = {.size = sizeof clocked, .clock = read_instant, .context = &now};
  for (size_t i = 0; i < LENGTH(entries); i++) {
    tidegate_store *store = tidegate_store_open_with(file_url(entries[i].url), &clocked, NULL);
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
  tidegate_limiter *limiter = limiter_on(file_url("store"), "1000/hour", &now);
  for (int i = 1; i <= FIXTURE_KEYS; i++)
    assert_int_equal(remaining(limiter, numbered_key(i)), 1000 - i);
  tidegate_limiter_close(limiter);
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(state_outlives_every_process),
      SANDBOXED(time_spent_down_counts_after_a_reboot),
      SANDBOXED(within_a_boot_every_opener_keeps_the_anchor),
      SANDBOXED(a_reboot_leaves_no_lock),
      SANDBOXED(a_power_cut_between_pages_loses_no_entry_that_was_written),
      SANDBOXED(a_copy_has_the_state_and_none_of_the_locks),
      SANDBOXED(another_boot_id_does_not_break_a_live_lock),
      SANDBOXED(a_file_of_version_1_reads_back_whole),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
