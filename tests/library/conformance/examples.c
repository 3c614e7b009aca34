/* The worked examples of docs/algorithms.md. */
#include "library/conformance/suite.h"
#include "support/crowd.h"

static void expect_countdown(tidegate_limiter *limiter, int64_t burst) {
  for (int64_t remaining = burst - 1; remaining >= 0; remaining--) {
    tidegate_result result = acquire(limiter, "k", 1);
    assert_true(result.allowed);
    assert_int_equal(result.remaining, remaining);
  }
}

static void expect_denial(tidegate_result result, int64_t retry_after) {
  assert_false(result.allowed);
  assert_int_equal(result.retry_after, retry_after);
}

TEST(token_bucket_lets_a_burst_through) {
  tidegate_limiter *limiter = fresh("100/minute");
  expect_countdown(limiter, 100);
  expect_denial(acquire(limiter, "k", 1), 600 * MS);
}

TEST(token_bucket_with_a_smaller_burst) {
  tidegate_limiter *limiter = fresh("100/minute burst 10");
  expect_countdown(limiter, 10);
  expect_denial(acquire(limiter, "k", 1), 600 * MS);
  stage.now += 600 * MS;
  expect_countdown(limiter, 1);
}

TEST(token_bucket_allows_half_an_hour_in_ten_seconds) {
  tidegate_limiter *limiter = fresh("1000/hour");
  for (int i = 0; i < 500; i++, stage.now += 20 * MS)
    assert_true(acquire(limiter, "k", 1).allowed);
}

TEST(sliding_window_weighs_the_previous_minute) {
  tidegate_limiter *limiter = fresh("100/minute sliding_window");
  assert_int_equal(allowed_of(limiter, "k", 80), 80);
  stage.now += 80 * SECOND;
  assert_int_equal(peek(limiter, "k", 1).remaining, 47);
  assert_int_equal(allowed_of(limiter, "k", 20), 20);
  assert_int_equal(peek(limiter, "k", 1).remaining, 27);
}

TEST(sliding_window_frees_units_gradually) {
  tidegate_limiter *limiter = fresh("100/minute sliding_window");
  assert_int_equal(allowed_of(limiter, "k", 100), 100);
  stage.now = NOON + 90 * SECOND;
  assert_int_equal(acquire(limiter, "k", 1).remaining, 49);
  stage.now = NOON + 105 * SECOND;
  assert_int_equal(acquire(limiter, "k", 1).remaining, 73);
}

TEST(sliding_window_holds_across_a_boundary) {
  tidegate_limiter *limiter = fresh("5/minute sliding_window");
  stage.now = NOON + 55 * SECOND;
  assert_int_equal(allowed_of(limiter, "k", 5), 5);
  stage.now = NOON + 65 * SECOND;
  assert_int_equal(allowed_of(limiter, "k", 5), 1);
}

TEST(fixed_window_starts_afresh_at_a_boundary) {
  tidegate_limiter *limiter = fresh("100/minute fixed_window");
  stage.now = NOON + 59 * SECOND;
  expect_countdown(limiter, 100);
  expect_denial(acquire(limiter, "k", 1), SECOND);
  stage.now = NOON + 61 * SECOND;
  expect_countdown(limiter, 100);
}

TEST(gcra_refuses_a_burst) {
  tidegate_limiter *limiter = fresh("10/minute gcra");
  expect_countdown(limiter, 1);
  for (int i = 0; i < 4; i++)
    expect_denial(acquire(limiter, "k", 1), 6 * SECOND);
  stage.now += 6 * SECOND;
  expect_countdown(limiter, 1);
}

TEST(gcra_with_a_burst) {
  tidegate_limiter *limiter = fresh("10/minute gcra burst 10");
  expect_countdown(limiter, 10);
  expect_denial(acquire(limiter, "k", 1), 6 * SECOND);
}

TEST(leaky_bucket_spaces_a_burst_out) {
  tidegate_limiter *limiter = fresh("10/minute leaky_bucket");
  for (int i = 0; i < 10; i++) {
    tidegate_result result = acquire(limiter, "k", 1);
    assert_true(result.allowed);
    assert_int_equal(result.delay, 6 * SECOND * i);
    assert_int_equal(result.remaining, 9 - i);
  }
  expect_denial(acquire(limiter, "k", 1), 6 * SECOND);
}

TEST(leaky_bucket_overflows) {
  tidegate_limiter *limiter = fresh("10/minute leaky_bucket");
  assert_int_equal(allowed_of(limiter, "k", 5), 5);
  stage.now += SECOND;
  assert_int_equal(allowed_of(limiter, "k", 3), 3);
  stage.now += SECOND;
  assert_int_equal(allowed_of(limiter, "k", 5), 2);
}

TEST(turns_satisfy_every_limit) {
  tidegate_limiter *limiter = fresh("1/second; 2/10s fixed_window");
  const int64_t delays[] = {0, 1, 10, 11};
  for (size_t i = 0; i < COUNT_OF(delays); i++) {
    tidegate_result result = book(limiter, "k", 1, MINUTE);
    assert_true(result.allowed);
    assert_int_equal(result.delay, delays[i] * SECOND);
  }
}

TEST(blocking_is_denied_at_once_or_waits) {
  tidegate_limiter *limiter = fresh("10/minute");
  assert_true(acquire(limiter, "k", 10).allowed);
  const person *hasty = crowd_wait(limiter, 1, 5 * SECOND);
  assert_int_equal(hasty->done_at, NOON);
  expect_denial(hasty->result, 6 * SECOND);
  const person *patient = crowd_wait(limiter, 1, 7 * SECOND);
  crowd_run(NOON + MINUTE, 1);
  assert_int_equal(patient->done_at, NOON + 6 * SECOND);
  assert_true(patient->result.allowed);
  assert_int_equal(patient->result.remaining, 0);
  assert_int_equal(patient->result.delay, 0);
  assert_int_equal(patient->result.reset_after, MINUTE);
}

int run_examples(void) {
  const struct CMUnitTest examples[] = {
      cmocka_unit_test(token_bucket_lets_a_burst_through),
      cmocka_unit_test(token_bucket_with_a_smaller_burst),
      cmocka_unit_test(token_bucket_allows_half_an_hour_in_ten_seconds),
      cmocka_unit_test(sliding_window_weighs_the_previous_minute),
      cmocka_unit_test(sliding_window_frees_units_gradually),
      cmocka_unit_test(sliding_window_holds_across_a_boundary),
      cmocka_unit_test(fixed_window_starts_afresh_at_a_boundary),
      cmocka_unit_test(gcra_refuses_a_burst),
      cmocka_unit_test(gcra_with_a_burst),
      cmocka_unit_test(leaky_bucket_spaces_a_burst_out),
      cmocka_unit_test(leaky_bucket_overflows),
      cmocka_unit_test(turns_satisfy_every_limit),
      cmocka_unit_test(blocking_is_denied_at_once_or_waits)};
  return cmocka_run_group_tests(examples, NULL, crowd_close);
}
