/* A local table when it is busy or full, and its hot path. */
#include "core/algorithm.h"
#include "core/decision.h"
#include "core/siphash.h"
#include "support/stage.h"

#define SMALLEST "max_memory=32KiB"

static tidegate_stats stats(void) {
  tidegate_stats figures = {.size = sizeof figures};
  assert_ok(tidegate_store_stats(stage.store, &figures));
  return figures;
}

/* Asks once for each of the keys numbered from `first`, and returns how many were allowed. */
static int64_t flood(tidegate_limiter *limiter, int64_t first, int64_t count) {
  int64_t allowed = 0;
  for (int64_t key = first; key < first + count; key++) {
    tidegate_result result;
    allowed +=
        tidegate_acquire(limiter, &key, sizeof key, 1, &result) == TIDEGATE_OK && result.allowed;
  }
  return allowed;
}

TEST(a_million_keys_fit_and_ten_million_free_no_offender) {
  const int64_t million = 1000000;
  stage_open_live("");
  tidegate_limiter *limiter = limiter_for("5/hour");
  assert_int_equal(allowed_of(limiter, "offender", 6), 5);
  assert_int_equal(flood(limiter, 0, million), million);
  assert_int_equal(stats().entries, million + 1);
  assert_int_equal(stats().evictions, 0);
  assert_int_equal(flood(limiter, million, FLOOD - million), FLOOD - million);
  assert_false(acquire(limiter, "offender", 1).allowed);
  assert_true(acquire(limiter, "newcomer", 1).allowed);
  assert_int_equal(stats().evictions, FLOOD + 2 - stats().entries);
  assert_in_range(stats().bytes, 47 << 20, 48 << 20);
}

TEST(the_least_used_go_first_under_any_algorithm) {
  const char *rules[] = {"5/hour", "5/hour sliding_window", "5/hour fixed_window",
                         "5/hour gcra burst 5", "5/hour leaky_bucket"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open(SMALLEST);
    tidegate_limiter *limiter = limiter_for(rules[i]);
    assert_true(acquire(limiter, "twice", 2).allowed);
    stage.now += SECOND;
    assert_int_equal(flood(limiter, 0, 5000), 5000);
    assert_int_equal(peek(limiter, "twice", 1).remaining, 3);
  }
}

TEST(among_equals_the_soonest_as_new_goes_first) {
  stage_open(SMALLEST);
  tidegate_limiter *daily = limiter_for("1/day");
  tidegate_limiter *by_minute = limiter_for("1/minute");
  assert_int_equal(allowed_of(daily, "k", 1) + allowed_of(by_minute, "k", 1), 2);
  assert_int_equal(flood(limiter_for("1/hour"), 0, 5000), 5000);
  assert_false(peek(daily, "k", 1).allowed);
  assert_true(peek(by_minute, "k", 1).allowed);
}

TEST(entries_that_are_as_new_are_reused_without_eviction) {
  stage_open(SMALLEST);
  tidegate_limiter *limiter = limiter_for("1/second");
  for (int64_t round = 0; round < 50; round++, stage.now += SECOND) {
    assert_int_equal(flood(limiter, round * 256, 256), 256);
    assert_int_equal(flood(limiter, round * 256, 256), 0);
    assert_int_equal(stats().entries, 256);
  }
  assert_int_equal(stats().entries, 0);
  assert_int_equal(stats().evictions, 0);
}

TEST(a_call_does_not_evict_its_own_entries) {
  stage_open(SMALLEST);
  flood(limiter_for("1/day"), 0, 5000);
  tidegate_limiter *limiter = limiter_for("9/1h; 9/2h; 9/3h; 9/4h; 9/5h; 9/6h; 9/7h; 9/8h");
  tidegate_figures figures[8];
  for (int i = 0; i < 2; i++)
    perform((tidegate_call){
        .items = &(tidegate_item){limiter, "k", 1, 1}, .count = 1, .figures = figures});
  for (size_t i = 0; i < COUNT_OF(figures); i++)
    assert_int_equal(figures[i].remaining, 7);
}

TEST(a_clock_that_runs_back_past_a_reclaimed_entry_grants_nothing) {
  const char *rules[] = {"3/minute", "3/minute fixed_window", "3/minute sliding_window"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open(SMALLEST);
    tidegate_limiter *limiter = limiter_for(rules[i]);
    assert_true(acquire(limiter, "k", 3).allowed);
    stage.now = NOON + HOUR;
    flood(limiter, 0, 5000);
    stage.now = NOON + 19 * SECOND;
    assert_false(acquire(limiter, "k", 1).allowed);
    stage.now = NOON + 2 * MINUTE;
    assert_true(acquire(limiter, "k", 3).allowed);
  }
}

TEST(the_hot_path_is_the_general_one) {
  const int64_t counts[] = {1, 3, 7, 1000, 3000000007, 999999999989};
  const int64_t windows[] = {1000, 333333, MINUTE, 366 * DAY};
  uint64_t seed = 1;
  for (int run = 0; run < 2000; run++) {
    tidegate_limit given = {.algorithm = (tidegate_algorithm)(run % TIDEGATE_ALGORITHMS)};
    given.count = random_of(&seed, counts);
    given.window = random_of(&seed, windows);
    tg_limit limit = tg_limit_prepare(&given);
    tg_decision general = {.timeout = TIDEGATE_FOREVER, .count = 1, .checks = {{.limit = &limit}}};
    tg_state state = {0};
    int64_t now = NOON;
    for (int i = 0; i < 50; i++) {
      now += random_below(&seed, given.window / 2) - given.window / 8;
      int64_t cost = random_below(&seed, 2) ? 1 : 1 + random_below(&seed, given.count);
      general.checks[0].before = state;
      general.checks[0].cost = cost;
      tidegate_result a = tg_acquire_one(&limit, &state, now, cost);
      tidegate_result b;
      tg_decide(&general, now, &b);
      assert_true(tg_state_equal(state, general.checks[0].after));
      assert_true(a.allowed == b.allowed && a.limit == b.limit && a.remaining == b.remaining &&
                  a.retry_after == b.retry_after && a.reset_after == b.reset_after &&
                  a.delay == b.delay && a.now == b.now && a.charged_at == b.charged_at);
    }
  }
}

/* The expected values are from CPython, whose hash of bytes is SipHash-1-3 with a key of zeros
 * under PYTHONHASHSEED=0: hash(bytes(range(length))). */
TEST(the_hash_is_siphash_1_3) {
  const struct {
    size_t length;
    int64_t hash;
  } cases[] = {{1, 7541581120933061747},   {7, 3389392686435873370},   {8, -1525574692105212182},
               {9, 8471974163824919394},   {13, -6859208656633754099}, {15, -932606700130547222},
               {16, -8542738587087157833}, {63, 4061470857350050649}};
  unsigned char bytes[64];
  for (size_t i = 0; i < sizeof bytes; i++)
    bytes[i] = (unsigned char)i;
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_int_equal(tg_siphash(&(tg_secret){{0}}, bytes, cases[i].length), cases[i].hash);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_million_keys_fit_and_ten_million_free_no_offender),
      cmocka_unit_test(the_least_used_go_first_under_any_algorithm),
      cmocka_unit_test(among_equals_the_soonest_as_new_goes_first),
      cmocka_unit_test(entries_that_are_as_new_are_reused_without_eviction),
      cmocka_unit_test(a_call_does_not_evict_its_own_entries),
      cmocka_unit_test(a_clock_that_runs_back_past_a_reclaimed_entry_grants_nothing),
      cmocka_unit_test(the_hot_path_is_the_general_one),
      cmocka_unit_test(the_hash_is_siphash_1_3)};
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
