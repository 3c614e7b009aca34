/* Files that are not sound stores, and file systems with no room. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

static unsigned char sound[SMALL_BYTES + 1];

static void make_sound_store(void) {
  tidegate_limiter *limiter = limiter_on(file_url("sound" SMALL), "10/day", NULL);
  take(limiter, "key", 4);
  tidegate_limiter_close(limiter);
  assert_int_equal(file_read("sound", sound, sizeof sound), SMALL_BYTES);
}

static void assert_refused_untouched(const void *bytes, size_t size, const char *words) {
  file_write("store", bytes, size);
  assert_refused(file_url("store"), TIDEGATE_ERR_FORMAT, words);
  char after[sizeof sound];
  assert_int_equal(file_read("store", after, sizeof after), size);
  assert_memory_equal(after, bytes, size);
}

static void assert_field_refused(size_t offset, const void *value, size_t size, const char *words) {
  char bytes[SMALL_BYTES];
  memcpy(bytes, sound, sizeof bytes);
  memcpy(bytes + offset, value, size);
  assert_refused_untouched(bytes, sizeof bytes, words);
}

static void a_foreign_file_is_refused(void **state) {
  (void)state;
  assert_refused_untouched("\n", 1, "is not a tidegate store");
  assert_refused_untouched("name,score\nada,3\n", 17, "is not a tidegate store");
  assert_refused_untouched((char[SMALL_BYTES]){0}, SMALL_BYTES, "is not a tidegate store");
  static const char notes[200] = "TIDEGATE notes: things to do";
  assert_refused_untouched(notes, sizeof notes, "store");
}

static void what_is_not_a_file_is_refused(void **state) {
  (void)state;
  assert_int_equal(mkfifo("pipe", 0600), 0);
  assert_refused(file_url("pipe"), TIDEGATE_ERR_FORMAT, "is not a regular file");
  assert_int_equal(mkdir("folder", 0700), 0);
  assert_refused(file_url("folder"), TIDEGATE_ERR_SYSTEM, "Is a directory");
  assert_refused(file_url("missing/store"), TIDEGATE_ERR_SYSTEM, "No such file or directory");
  assert_int_equal(symlink("loop", "loop"), 0);
  assert_refused(file_url("loop"), TIDEGATE_ERR_SYSTEM, "symbolic links");
}

static void a_file_of_the_wrong_length_is_refused(void **state) {
  (void)state;
  make_sound_store();
  static const size_t lengths[] = {8, 12, 13, 87, 88, 128, 4096, 8192, SMALL_BYTES - 1};
  for (size_t i = 0; i < LENGTH(lengths); i++)
    assert_refused_untouched(sound, lengths[i], "is truncated");
  assert_refused_untouched(sound, SMALL_BYTES + 1, "is longer than its header says");
}

static void a_newer_file_is_refused(void **state) {
  (void)state;
  make_sound_store();
  assert_field_refused(AT_VERSION, &(uint32_t){3}, 4, "version 3, which needs a newer tidegate");
  assert_field_refused(AT_VERSION, (uint32_t[]){3, 0}, 8, "needs a newer tidegate");
  assert_field_refused(AT_VERSION, &(uint32_t){1 << 24}, 4, "the other byte order");
}

static void a_damaged_header_is_refused(void **state) {
  (void)state;
  make_sound_store();
  assert_field_refused(AT_VERSION, &(uint32_t){0}, 4, "has a damaged header");
  assert_field_refused(AT_READY, &(uint32_t){2}, 4, "has a damaged header");
  assert_field_refused(AT_TABLE, &(uint32_t){0}, 4, "has a damaged header");
  assert_field_refused(AT_TABLE + IN_TABLE_DEPTH, &(uint32_t){40}, 4, "has a damaged header");
  assert_field_refused(AT_GROUP_COUNT, &(uint64_t){UINT64_MAX}, 8, "has a damaged header");
  assert_field_refused(AT_GROUP_COUNT, &(uint64_t){3}, 8, "is truncated");
  assert_field_refused(AT_ANCHOR, &(int64_t){INT64_MAX}, 8, "has a damaged header");
  assert_field_refused(AT_ANCHOR, &(int64_t){INT64_MIN}, 8, "has a damaged header");
}

static void an_empty_file_becomes_a_store_and_keeps_its_mode(void **state) {
  (void)state;
  file_write("store", "", 0);
  assert_int_equal(chmod("store", 0660), 0);
  assert_int_equal(stats_of(file_url("store" SMALL)).bytes, SMALL_BYTES - AT_TABLE);
  struct stat about;
  assert_int_equal(stat("store", &about), 0);
  assert_int_equal(about.st_mode & 0777, 0660);
}

#define EVERY_ALGORITHM                                                                            \
  "9/day; 9/day leaky_bucket; 9/day gcra; 9/day fixed_window; 9/day sliding_window; "              \
  "9/month; ban 1h"

#define WITH_LISTS "9/day rolling_window; 9 concurrent"

static void use_keys(const char *url, const char *rule) {
  tidegate_limiter *limiter = limiter_on(url, rule, NULL);
  for (int i = 0; i < 60; i++) {
    const char *key = numbered_key(i);
    tidegate_result result;
    assert_int_equal(tidegate_hold(limiter, key, strlen(key), 1, &(tidegate_permit){0}, &result),
                     TIDEGATE_OK);
    assert_in_range(result.remaining, 0, 9);
    assert_true(result.retry_after >= 0 && result.reset_after >= 0 && result.delay >= 0);
  }
  tidegate_limiter_close(limiter);
}

static void damaged_contents_neither_crash_nor_hang(void **state) {
  (void)state;
  use_keys(file_url("sound" SMALL), EVERY_ALGORITHM);
  for (int i = 0; i < 3; i++)
    use_keys(file_url("sound"), WITH_LISTS);
  file_read("sound", sound, sizeof sound);
  uint64_t seed = 1;
  for (int round = 0; round < 60; round++) {
    unsigned char bytes[SMALL_BYTES];
    memcpy(bytes, sound, sizeof bytes);
    unsigned rarity = 1U << round % 6;
    for (size_t at = AT_TABLE + IN_TABLE_SKEW + 8; at < sizeof bytes; at++)
      if (draw(&seed, rarity) == 0)
        bytes[at] = (unsigned char)(round % 5 ? draw(&seed, 256) : 0xff);
    file_write("store", bytes, sizeof bytes);
    if (round % 4 == 0)
      file_age_by_a_boot("store");
    use_keys(file_url("store?timeout=1ms"), "9/day");
    use_keys(file_url("store?timeout=1ms"), WITH_LISTS);
    use_keys(file_url("store?timeout=1ms"), EVERY_ALGORITHM);
    assert_in_range(stats_of(file_url("store")).entries, 0, 256 * SMALL_GROUPS);
  }
}

static void use_up_the_room(void) {
  int file = open("/dev/shm/filler", O_WRONLY | O_CREAT, 0600);
  while (write(file, sound, 4096) > 0)
    continue;
  close(file);
}

#define NO_ROOM "No space left on device"

static void a_store_that_does_not_fit_is_an_error_and_takes_no_room(void **state) {
  (void)state;
  sandbox_mount("/dev/shm", "size=64k");
  assert_refused("shared://large?max_memory=1MiB", TIDEGATE_ERR_SYSTEM, NO_ROOM);
  assert_refused("shared:///dev/shm/large?max_memory=1MiB", TIDEGATE_ERR_SYSTEM, NO_ROOM);
  assert_int_equal(stats_of("shared://large" SMALL).bytes, SMALL_BYTES - AT_TABLE);
  use_up_the_room();
  assert_refused("shared://small" SMALL, TIDEGATE_ERR_SYSTEM, NO_ROOM);
}

static void the_default_cap_is_a_quarter_of_the_file_system(void **state) {
  (void)state;
  sandbox_mount("/dev/shm", "size=64m");
  assert_in_range(stats_of("shared://store").max_bytes, 15 << 20, 16 << 20);
  assert_in_range(stats_of("shared://store").bytes, 0, 128 << 10);
  assert_true(stats_of("shared://huge?max_memory=16GiB").max_bytes > (UINT64_C(15) << 30));
}

static void count_warning(void *count, tidegate_notice kind, const char *message) {
  assert_int_equal(kind, TIDEGATE_NOTICE_WARNING);
  assert_non_null(strstr(message, "is full"));
  ++*(int *)count;
}

static void a_store_goes_on_when_its_file_system_fills_and_grows_again_later(void **state) {
  (void)state;
  sandbox_mount("/dev/shm", "size=8m");
  int warnings = 0;
  tidegate_store_options options = {
      .size = sizeof options, .notice = count_warning, .context = &warnings};
  tidegate_limiter *limiter = limiter_with("shared://store", "10/day", &options);
  use_up_the_room();
  take(limiter, "spent", 10);
  for (int i = 0; i < 10000; i++)
    assert_int_equal(take(limiter, numbered_key(i), 1), 1);
  assert_int_equal(warnings, 1);
  assert_int_equal(unlink("/dev/shm/filler"), 0);
  usleep(100000);
  uint64_t evictions = stats_of("shared://store").evictions;
  for (int i = 10000; i < 20000; i++)
    take(limiter, numbered_key(i), 1);
  assert_int_equal(stats_of("shared://store").evictions, evictions);
  assert_int_equal(remaining(limiter, "spent"), 0);
  tidegate_limiter_close(limiter);
}

/* As a daemon does, and as one that then opens the store's file for itself. */
static void closing_a_store_leaves_alone_a_descriptor_that_is_no_longer_its_own(void **state) {
  (void)state;
  const char *paths[] = {"/dev/null", "store"};
  for (size_t i = 0; i < LENGTH(paths); i++) {
    pid_t child = child_start();
    if (child) {
      child_finish(child);
      continue;
    }
    tidegate_limiter *limiter = limiter_on(file_url("store"), "10/day", NULL);
    for (int file = 3; file < 64; file++) {
      close(file);
      assert_int_equal(open(paths[i], O_RDWR), file);
    }
    for (int key = 0; key < 10000; key++)
      take(limiter, numbered_key(key), 1);
    assert_int_equal(stats_of(file_url("store")).evictions, 0);
    tidegate_limiter_close(limiter);
    for (int file = 3; file < 64; file++)
      assert_true(fcntl(file, F_GETFD) >= 0);
    _exit(unlink("store"));
  }
}

static void a_sparse_copy_is_given_its_room_or_refused(void **state) {
  (void)state;
  make_sound_store();
  sandbox_mount("/dev/shm", "size=1m");
  file_write_sparsely("/dev/shm/copy", sound, SMALL_BYTES);
  use_up_the_room();
  assert_refused("shared:///dev/shm/copy", TIDEGATE_ERR_SYSTEM, NO_ROOM);

  assert_int_equal(unlink("/dev/shm/filler"), 0);
  tidegate_limiter *limiter = limiter_on("shared:///dev/shm/copy", "10/day", NULL);
  use_up_the_room();
  for (int i = 0; i < 300; i++)
    assert_int_equal(take(limiter, numbered_key(i), 1), 1);
  assert_int_equal(remaining(limiter, "key"), 6);
  tidegate_limiter_close(limiter);
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(a_foreign_file_is_refused),
      SANDBOXED(what_is_not_a_file_is_refused),
      SANDBOXED(a_file_of_the_wrong_length_is_refused),
      SANDBOXED(a_newer_file_is_refused),
      SANDBOXED(a_damaged_header_is_refused),
      SANDBOXED(an_empty_file_becomes_a_store_and_keeps_its_mode),
      SANDBOXED(damaged_contents_neither_crash_nor_hang),
      SANDBOXED(a_store_that_does_not_fit_is_an_error_and_takes_no_room),
      SANDBOXED(the_default_cap_is_a_quarter_of_the_file_system),
      SANDBOXED(a_store_goes_on_when_its_file_system_fills_and_grows_again_later),
      SANDBOXED(closing_a_store_leaves_alone_a_descriptor_that_is_no_longer_its_own),
      SANDBOXED(a_sparse_copy_is_given_its_room_or_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
