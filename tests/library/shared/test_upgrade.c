/* Files of format version 1. tests/integration/upgrade has the same with the release that wrote
 * them. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define RULE "1000/hour"

static void a_file_of_version_1_reads_back_whole(void **state) {
  (void)state;
  file_copy_fixture("store");
  assert_fixture_is_whole(file_url("store"));
  file_age_by_a_boot("store");
  assert_fixture_is_whole(file_url("store"));
}

static void a_key_that_was_carried_over_goes_on_from_there(void **state) {
  (void)state;
  file_copy_fixture("store");
  int64_t now = FIXTURE_TIME;
  tidegate_limiter *limiter = limiter_on(file_url("store"), RULE, &now);
  for (int i = 1; i <= FIXTURE_KEYS; i++)
    assert_int_equal(i % 2 ? take(limiter, numbered_key(i), 1) - 1
                           : (int)tidegate_reset(limiter, numbered_key(i), strlen(numbered_key(i))),
                     0);
  /* Enough to drop the entries that were reset. */
  for (int i = 1; i < 50000; i++)
    take(limiter, numbered_key(-i), 1);
  for (int i = 1; i <= FIXTURE_KEYS; i++)
    assert_int_equal(remaining(limiter, numbered_key(i)), i % 2 ? 999 - i : 1000);
  tidegate_limiter_close(limiter);
}

static void clearing_the_store_clears_the_old_table_too(void **state) {
  (void)state;
  file_copy_fixture("store");
  int64_t now = FIXTURE_TIME;
  tidegate_limiter *limiter = limiter_on(file_url("store"), RULE, &now);
  tidegate_store *store = tidegate_store_open(file_url("store"), NULL);
  assert_int_equal(tidegate_store_clear(store, NULL), TIDEGATE_OK);
  assert_int_equal(remaining(limiter, numbered_key(7)), 1000);
  tidegate_store_close(store);
  tidegate_limiter_close(limiter);
}

static int64_t blocks_of(const char *path) {
  struct stat about;
  assert_int_equal(stat(path, &about), 0);
  return about.st_blocks;
}

static void
the_old_table_gives_up_its_room_once_it_is_all_as_new_and_nobody_has_it_open(void **state) {
  (void)state;
  const char *path = "/dev/shm/store", *url = "shared:///dev/shm/store";
  file_copy_fixture(path);
  tidegate_limiter *limiter = limiter_on(url, RULE, NULL);
  take(limiter, "key", 900);
  int64_t blocks = blocks_of(path);
  stats_of(url);
  assert_int_equal(blocks_of(path), blocks);
  tidegate_limiter_close(limiter);
  for (int i = 0; i < 2; i++) {
    assert_int_equal(stats_of(url).entries, 1);
    assert_int_equal(blocks_of(path), blocks - (FIXTURE_BYTES - 4096) / 512);
  }
}

static void with_no_room_to_upgrade_the_file_stays_of_version_1(void **state) {
  (void)state;
  sandbox_mount("/dev/shm", "size=32k");
  file_copy_fixture("/dev/shm/store");
  assert_refused("shared:///dev/shm/store", TIDEGATE_ERR_SYSTEM, "cannot upgrade");
  uint32_t words[FIXTURE_BYTES / 4];
  assert_int_equal(file_read("/dev/shm/store", words, sizeof words), sizeof words);
  assert_int_equal(words[AT_VERSION / 4], 1);
  assert_int_equal(words[AT_READY / 4], 1);
  file_write("moved", words, sizeof words);
  assert_fixture_is_whole(file_url("moved"));
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(a_file_of_version_1_reads_back_whole),
      SANDBOXED(a_key_that_was_carried_over_goes_on_from_there),
      SANDBOXED(clearing_the_store_clears_the_old_table_too),
      SANDBOXED(the_old_table_gives_up_its_room_once_it_is_all_as_new_and_nobody_has_it_open),
      SANDBOXED(with_no_room_to_upgrade_the_file_stays_of_version_1),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
