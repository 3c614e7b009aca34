/* The input damages a sound store file of either version, which is then opened and used. Each ten
 * bytes are an offset and eight bytes to put there. Two bytes left over cut the file short. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checks.h"

#define OLD_SIZE 24576
#define MOST_SIZE 65536
#define BOOT_ID_AT 48
#define BOOT_ID_SIZE 36
#define FIXTURE_TIME (1700000000 * TIDEGATE_SECOND)

static unsigned char sound[2][MOST_SIZE];
static size_t sizes[2] = {OLD_SIZE};
static int file;
static char url[80];

static void read_whole(const char *path, void *bytes, size_t size) {
  int source = open(path, O_RDONLY);
  REQUIRE(read(source, bytes, size) == (ssize_t)size);
  close(source);
}

static size_t damage(unsigned char *bytes, const uint8_t *data, size_t size) {
  size_t version = size / 20 % 3 > 0, whole = sizes[version];
  memcpy(bytes, sound[version], whole);
  for (; size >= 10; data += 10, size -= 10)
    memcpy(bytes + (size_t)(data[0] | data[1] << 8) % (whole / 8) * 8, data + 2, 8);
  return size == 2 ? (size_t)(data[0] | data[1] << 8) % whole : whole;
}

static void check(tidegate_status status, const tidegate_result *result) {
  /* A damaged anchor can put the clock out of range. */
  REQUIRE(status == TIDEGATE_OK || status == TIDEGATE_ERR_INSTANT);
  REQUIRE(result->remaining >= 0 && result->remaining <= 1000);
  REQUIRE(result->retry_after >= 0 && result->reset_after >= 0 && result->delay >= 0);
}

static void use(tidegate_store *store, const char *rule, const char *key) {
  tidegate_limiter *limiter = tidegate_limiter_open(store, rule, NULL, NULL);
  size_t length = strlen(key);
  tidegate_result result = {0};
  tidegate_turn turn = {{0}};
  tidegate_permit permit = {0};
  if (strstr(rule, "concurrent")) {
    check(tidegate_hold(limiter, key, length, 1, &permit, &result), &result);
    check(tidegate_release(limiter, key, length, &permit), &result);
    check(tidegate_hold(limiter, key, length, 1, &permit, &result), &result);
  } else {
    check(tidegate_acquire(limiter, key, length, 1, &result), &result);
    check(tidegate_book(limiter, key, length, 4, TIDEGATE_FOREVER, &turn, &result), &result);
    check(tidegate_hand_back(limiter, key, length, &turn, NULL), &result);
  }
  check(tidegate_adjust(limiter, key, length, 2, TIDEGATE_JUST_NOW, &result), &result);
  check(tidegate_adjust(limiter, key, length, -3, FIXTURE_TIME, &result), &result);
  if (!strstr(rule, "d_window") && !strstr(rule, "sliding"))
    check(tidegate_pause(limiter, key, length, TIDEGATE_SECOND, &result), &result);
  tidegate_limiter_close(limiter);
}

static int64_t fixture_time(void *context) {
  (void)context;
  return FIXTURE_TIME;
}

static void use_all(tidegate_store *store) {
  static const char *const rules[] = {"7/minute token_bucket",
                                      "7/minute leaky_bucket burst 5",
                                      "7/minute gcra burst 4",
                                      "7/minute fixed_window",
                                      "7/minute sliding_window",
                                      "7/minute rolling_window",
                                      "7/month; 3 concurrent; ban 1m up to 1h after 2"};
  for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
    use(store, rules[i], "a");
  use(store, "1000/hour; 7/minute sliding_window", "key-1");
}

/* The second version is the first, upgraded and used. */
static void set_up(void) {
  read_whole(TESTS_DIRECTORY "/library/shared/version-1.store", sound[0], OLD_SIZE);
  read_whole("/proc/sys/kernel/random/boot_id", sound[0] + BOOT_ID_AT, BOOT_ID_SIZE);
  file = memfd_create("fuzzed", 0);
  snprintf(url, sizeof url, "shared:///proc/self/fd/%d?max_memory=32KiB&timeout=1ms", file);
  REQUIRE(pwrite(file, sound[0], OLD_SIZE, 0) == OLD_SIZE);
  tidegate_store_options options = {.size = sizeof options, .clock = fixture_time};
  tidegate_store *store = tidegate_store_open_with(url, &options, NULL);
  use_all(store);
  tidegate_store_close(store);
  sizes[1] = (size_t)pread(file, sound[1], MOST_SIZE, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!*url)
    set_up();
  static unsigned char bytes[MOST_SIZE], after[MOST_SIZE];
  size_t length = damage(bytes, data, size);
  REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, bytes, length, 0) == (ssize_t)length);

  tidegate_store_options options = {.size = sizeof options,
                                    .clock = size / 10 % 2 ? fixture_time : NULL};
  tidegate_error error = {0};
  tidegate_store *store = tidegate_store_open_with(url, &options, &error);
  if (!store) {
    require_message(&error);
    REQUIRE(error.status == TIDEGATE_ERR_FORMAT);
    REQUIRE(pread(file, after, sizeof after, 0) == (ssize_t)length &&
            !memcmp(after, bytes, length));
    return 0;
  }
  use_all(store);
  use(store, "1000/hour", "newcomer");
  tidegate_stats stats = {.size = sizeof stats};
  REQUIRE(tidegate_store_stats(store, &stats) == TIDEGATE_OK && stats.bytes <= stats.max_bytes);
  tidegate_store_close(store);
  return 0;
}
