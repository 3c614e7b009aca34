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
  for (size_t group = 0; group < SMALL_GROUPS; group++)
    file_patch("store", AT_GROUPS + group * GROUP_BYTES + IN_GROUP_TAGS, (char[256]){0}, 256);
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
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
