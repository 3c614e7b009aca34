/* A system clock that is wrong for a while. The linker sends the library's readings here. */
#include <string.h>
#include <time.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define HOUR 3600L
#define DAY (24 * HOUR)

static time_t wrong_by, time_passed;

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
  int status = __real_clock_gettime(clock, time);
  time->tv_sec += time_passed + (clock == CLOCK_REALTIME ? wrong_by : 0);
  return status;
}

/* A store looks at the system clock once a millisecond. */
static void set_clock(time_t seconds) {
  wrong_by = seconds;
  usleep(3000);
}

static tidegate_result acquire(tidegate_limiter *limiter, const char *key, int64_t cost) {
  tidegate_result result;
  assert_int_equal(tidegate_acquire(limiter, key, strlen(key), cost, &result), TIDEGATE_OK);
  return result;
}

static void after_a_boot_an_hour_behind_new_keys_are_as_new(void **state) {
  (void)state;
  set_clock(0);
  tidegate_limiter *limiter = limiter_on(file_url("store" SMALL), "100/second", NULL);
  for (int i = 0; i < 5000; i++, time_passed += i % 100 == 0)
    acquire(limiter, numbered_key(i), 100);
  tidegate_limiter_close(limiter);
  file_age_by_a_boot("store");
  set_clock(-HOUR);
  limiter = limiter_on(file_url("store"), "100/second", NULL);
  for (int i = 1; i <= 2000; i++) {
    if (i == 1000)
      set_clock(0);
    assert_true(acquire(limiter, numbered_key(-i), 1).allowed);
  }
  assert_in_range(acquire(limiter, numbered_key(4999), 100).retry_after, 0, TIDEGATE_SECOND);
  tidegate_limiter_close(limiter);
}

static void a_store_made_30_days_ahead_keeps_no_debt_from_it(void **state) {
  (void)state;
  for (int sees_the_correction = 0; sees_the_correction < 2; sees_the_correction++) {
    set_clock(30 * DAY);
    tidegate_limiter *limiter = limiter_on(file_url("store"), "10/second", NULL);
    if (sees_the_correction)
      set_clock(0);
    acquire(limiter, "key", 10);
    tidegate_limiter_close(limiter);
    set_clock(0);
    file_age_by_a_boot("store");
    limiter = limiter_on(file_url("store"), "10/second", NULL);
    assert_in_range(acquire(limiter, "key", 1).retry_after, 0, TIDEGATE_SECOND / 10);
    tidegate_limiter_close(limiter);
    assert_int_equal(unlink("store"), 0);
  }
}

static void setting_the_clock_grants_and_withholds_nothing(void **state) {
  (void)state;
  const char *rules[] = {"5/day", "5/day rolling_window", "5/366d fixed_window", "5/year",
                         "5/day; ban 1d"};
  for (size_t i = 0; i < 2 * LENGTH(rules); i++) {
    set_clock(0);
    unlink("store");
    tidegate_limiter *limiter =
        limiter_on(i % 2 ? "memory://" : file_url("store"), rules[i / 2], NULL);
    assert_int_equal(take(limiter, "key", 6), 5);
    int64_t wait = acquire(limiter, "key", 1).retry_after;
    const time_t steps[] = {400 * DAY, -400 * DAY, 0};
    for (size_t step = 0; step < LENGTH(steps); step++) {
      set_clock(steps[step]);
      tidegate_result result = acquire(limiter, "key", 1);
      assert_false(result.allowed);
      assert_in_range(wait - result.retry_after, 0, 60 * TIDEGATE_SECOND);
    }
    tidegate_limiter_close(limiter);
  }
}

static void window_edges_fall_in_their_places_once_the_clock_is_right(void **state) {
  (void)state;
  const char *rules[] = {"5/hour fixed_window", "5/hour sliding_window"};
  for (size_t i = 0; i < 2 * LENGTH(rules); i++) {
    set_clock(-1234);
    tidegate_limiter *limiter =
        limiter_on(i % 2 ? "memory://" : file_url("store"), rules[i / 2], NULL);
    acquire(limiter, "busy", 1);
    set_clock(0);
    tidegate_result result = {0};
    for (int half_hours = 0; half_hours < 6; half_hours++, time_passed += HOUR / 2)
      result = acquire(limiter, "busy", 1);
    assert_in_range(result.now / TIDEGATE_SECOND - time_passed + HOUR / 2 - time(NULL) + 60, 0,
                    120);
    /* One unit in the present window stops counting a microsecond after it ends. */
    result = acquire(limiter, i < 2 ? "busy" : "new", 1);
    assert_in_range((result.now + result.reset_after) % (HOUR * TIDEGATE_SECOND), 0, 1);
    tidegate_limiter_close(limiter);
  }
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(after_a_boot_an_hour_behind_new_keys_are_as_new),
      SANDBOXED(a_store_made_30_days_ahead_keeps_no_debt_from_it),
      SANDBOXED(setting_the_clock_grants_and_withholds_nothing),
      SANDBOXED(window_edges_fall_in_their_places_once_the_clock_is_right),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
