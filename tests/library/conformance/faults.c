/* Small inputs that rate limiters often get wrong, and the edges of what is allowed. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "library/conformance/suite.h"
#include "support/stage.h"

#define HORIZON (3660 * DAY)
#define YEAR_2200 (INT64_C(7258118400) * SECOND)

static tidegate_result adjust(tidegate_limiter *limiter, int64_t delta, int64_t charged_at) {
  tidegate_result result;
  assert_ok(tidegate_adjust(limiter, "k", 1, delta, charged_at, &result));
  return result;
}

TEST(idling_earns_no_credit) {
  tidegate_limiter *limiter = fresh("5/second");
  assert_true(acquire(limiter, "k", 1).allowed);
  stage.now += HOUR;
  assert_int_equal(allowed_of(limiter, "k", 10), 5);
}

TEST(an_oversized_cost_never_fits) {
  tidegate_limiter *limiter = fresh("10/minute gcra");
  assert_int_equal(acquire(limiter, "k", 1000).retry_after, TIDEGATE_NEVER);
  assert_int_equal(acquire(limiter, "k", INT64_MAX).retry_after, TIDEGATE_NEVER);
  tidegate_result result;
  assert_ok(tidegate_wait(limiter, "k", 1, 1000, TIDEGATE_FOREVER, &result));
  assert_false(result.allowed);
  assert_int_equal(result.retry_after, TIDEGATE_NEVER);
  assert_true(acquire(limiter, "k", 10).allowed);
}

TEST(a_stale_clock_grants_nothing) {
  tidegate_limiter *limiter = fresh("1/second");
  const int64_t stamps[] = {10, 9, 11};
  for (size_t i = 0; i < COUNT_OF(stamps); i++) {
    stage.now = stamps[i] * SECOND;
    assert_int_equal(acquire(limiter, "k", 1).allowed, stamps[i] != 9);
  }
}

TEST(state_does_not_expire_early) {
  tidegate_limiter *limiter = fresh("1/minute burst 10");
  assert_int_equal(allowed_of(limiter, "k", 10), 10);
  stage.now += 2 * MINUTE;
  assert_int_equal(allowed_of(limiter, "k", 10), 2);
}

TEST(rules_do_not_share_a_counter) {
  const char *rules[] = {"5/second",
                         "100/minute",
                         "5/minute",
                         "6/second burst 5",
                         "5/second burst 6",
                         "5/second gcra burst 5",
                         "5/second leaky_bucket",
                         "5/second fixed_window",
                         "6/second fixed_window",
                         "5/second sliding_window"};
  stage_open("");
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    tidegate_limiter *limiter = limiter_for(rules[i]);
    assert_int_equal(peek(limiter, "k", 1).reset_after, 0);
    assert_true(acquire(limiter, "k", 5).allowed);
  }
}

TEST(one_limit_is_one_state_however_it_is_spelled) {
  assert_true(acquire(fresh("10/minute"), "k", 4).allowed);
  assert_int_equal(peek(limiter_named("", "1/hour; 10/60s burst 10"), "k", 0).reset_after,
                   24 * SECOND);
}

TEST(a_named_limit_keeps_what_was_used_when_its_numbers_change) {
  stage_open("");
  const char *rules[][2] = {{"10/minute fixed_window", "20/minute fixed_window"},
                            {"10/minute sliding_window", "20/minute sliding_window"},
                            {"10/minute rolling_window", "20/minute rolling_window"},
                            {"10/month", "20/month"},
                            {"10/minute", "20/minute"}};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    assert_true(acquire(limiter_named("plan", rules[i][0]), "k", 8).allowed);
    assert_int_equal(peek(limiter_named("plan", rules[i][1]), "k", 1).remaining, 12);
  }
}

TEST(an_upgrade_gives_what_was_bought) {
  stage_open("");
  assert_true(acquire(limiter_named("plan", "1000/day"), "a", 1000).allowed);
  assert_int_equal(peek(limiter_named("plan", "100000/day"), "a", 1).remaining, 99000);
  assert_true(acquire(limiter_named("plan", "10/day"), "b", 10).allowed);
  assert_int_equal(peek(limiter_named("plan", "100000/day burst 100"), "b", 1).remaining, 90);
}

TEST(new_numbers_give_no_new_allowance) {
  stage_open("");
  tidegate_limiter *old = limiter_named("plan", "100/day"),
                   *reloaded = limiter_named("plan", "99/day");
  tidegate_result result;
  assert_true(acquire(old, "spent", 100).allowed);
  assert_ok(tidegate_pause(old, "paused", 6, HOUR, &result));
  assert_false(acquire(reloaded, "spent", 1).allowed);
  assert_int_equal(acquire(reloaded, "paused", 1).retry_after / MINUTE, 60);
  assert_int_equal(acquire(limiter_named("plan", "100/day burst 900"), "paused", 1).retry_after,
                   HOUR);
}

TEST(one_call_under_two_sets_of_numbers_pays_the_higher_price) {
  stage_open("");
  tidegate_item items[] = {{limiter_named("plan", "20/minute"), "k", 1, 1},
                           {limiter_named("plan", "10/minute"), "k", 1, 1},
                           {limiter_named("plan", "30/minute"), "k", 1, 1}};
  perform((tidegate_call){.items = items, .count = 3});
  assert_int_equal(peek(items[1].limiter, "k", 0).reset_after, 18 * SECOND);
  assert_int_equal(peek(items->limiter, "k", 0).used, 3);
}

TEST(a_refund_does_not_lift_a_pause) {
  tidegate_limiter *limiter = fresh("100/minute");
  tidegate_result result = acquire(limiter, "k", 50);
  assert_ok(tidegate_pause(limiter, "k", 1, 20 * SECOND, &result));
  adjust(limiter, -50, NOON);
  assert_int_equal(acquire(limiter, "k", 1).retry_after, 20 * SECOND);
}

TEST(names_and_keys_do_not_run_together) {
  static char longest[2][TIDEGATE_MAX_KEY];
  longest[1][TIDEGATE_MAX_KEY - 1] = 1;
  const struct {
    const char *name, *key;
    size_t length;
  } pairs[] = {{"a:b", "c", 1},
               {"a", "b:c", 3},
               {"ab", "c", 1},
               {"a", "bc", 2},
               {"a", "", 0},
               {NULL, "a", 1},
               {"a", "\0", 1},
               {"a", "\0\0", 2},
               {"a", "{x}", 3},
               {"a", "{x}y", 4},
               {"{a}", "x", 1},
               {"a", longest[0], sizeof *longest},
               {"a", longest[1], sizeof *longest}};
  stage_open("");
  for (int round = 0; round < 2; round++)
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
      tidegate_result result;
      assert_ok(tidegate_acquire(limiter_named(pairs[i].name, "1/hour"), pairs[i].key,
                                 pairs[i].length, 1, &result));
      assert_int_equal(result.allowed, round == 0);
    }
}

TEST(a_denial_charges_no_limit) {
  tidegate_limiter *limiter = fresh("20/minute; 2/second");
  assert_int_equal(allowed_of(limiter, "k", 20), 2);
  tidegate_figures figures[2];
  tidegate_result result = perform((tidegate_call){
      .items = &(tidegate_item){limiter, "k", 1, 1}, .count = 1, .figures = figures});
  assert_int_equal(result.limit, 2);
  assert_int_equal(figures[0].remaining, 18);
  assert_false(figures[0].denied);
  assert_true(figures[1].denied);
  assert_int_equal(figures[1].retry_after, 500 * MS);
}

TEST(a_user_rule_and_a_global_rule_are_all_or_nothing) {
  tidegate_limiter *user = fresh("2/hour");
  tidegate_limiter *global = limiter_for("3/hour fixed_window");
  const char *users = "aaabb";
  for (int i = 0; i < 5; i++) {
    tidegate_item items[] = {{user, &users[i], 1, 1}, {global, "all", 3, 1}};
    tidegate_result result;
    assert_ok(tidegate_acquire_all(items, 2, &result));
    assert_int_equal(result.allowed, i != 2 && i != 4);
  }
  assert_int_equal(peek(user, "b", 1).remaining, 1);
}

TEST(a_refund_goes_to_the_window_that_was_charged) {
  tidegate_limiter *limiter = fresh("100/minute fixed_window");
  stage.now = NOON + 59 * SECOND;
  tidegate_result first = acquire(limiter, "k", 80);
  stage.now = NOON + 61 * SECOND;
  assert_true(acquire(limiter, "k", 100).allowed);
  assert_int_equal(adjust(limiter, -50, first.charged_at).remaining, 0);
  assert_int_equal(adjust(limiter, -50, TIDEGATE_JUST_NOW).remaining, 50);
}

TEST(a_refund_after_its_window_has_ended_changes_nothing) {
  tidegate_limiter *limiter = fresh("5/minute fixed_window");
  assert_true(acquire(limiter, "k", 5).allowed);
  stage.now = NOON + MINUTE;
  adjust(limiter, -5, NOON);
  stage.now--;
  assert_int_equal(peek(limiter, "k", 1).remaining, 0);
}

TEST(costs_that_add_up_do_not_wrap) {
  tidegate_limiter *limiter = fresh("5/minute");
  assert_true(acquire(limiter, "k", 3).allowed);
  tidegate_item items[] = {{limiter, "k", 1, INT64_MAX}, {limiter, "k", 1, INT64_MAX}};
  tidegate_call call = {.items = items, .count = 2, .charged_at = NOON};
  assert_int_equal(perform(call).retry_after, TIDEGATE_NEVER);
  items[0].cost = items[1].cost = INT64_MIN;
  call.operation = TIDEGATE_ADJUST;
  assert_int_equal(perform(call).remaining, 5);
}

TEST(debt_has_a_ceiling) {
  tidegate_limiter *limiter = fresh("1/second");
  assert_int_equal(adjust(limiter, INT64_MAX, NOON).reset_after, HORIZON);
  assert_int_equal(adjust(limiter, INT64_MIN, NOON).reset_after, 0);
  limiter = fresh("1000000000000/day fixed_window");
  adjust(limiter, INT64_MAX, NOON);
  adjust(limiter, INT64_MAX, NOON);
  assert_int_equal(adjust(limiter, -1, NOON).remaining, 1);
}

TEST(no_turn_is_booked_past_ten_years) {
  const char *rules[] = {"1/366d", "1/366d leaky_bucket"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    tidegate_limiter *limiter = fresh(rules[i]);
    stage.now = YEAR_2200;
    for (int64_t turn = 0; turn <= 10; turn++)
      assert_int_equal(book(limiter, "k", 1, TIDEGATE_FOREVER).delay, turn * 366 * DAY);
    tidegate_result result = book(limiter, "k", 1, TIDEGATE_FOREVER);
    assert_false(result.allowed);
    assert_int_equal(result.retry_after, HORIZON + 366 * DAY);
    assert_int_equal(adjust(limiter, 1, YEAR_2200).reset_after, HORIZON + 366 * DAY);
  }
}

TEST(bad_arguments_are_errors_and_change_nothing) {
  static char long_key[TIDEGATE_MAX_KEY + 1];
  tidegate_limiter *limiter = fresh("5/second");
  tidegate_result result;
  assert_int_equal(tidegate_acquire(limiter, "k", 1, -1, &result), TIDEGATE_ERR_COST);
  assert_false(result.allowed);
  assert_int_equal(tidegate_acquire(limiter, NULL, 1, 1, &result), TIDEGATE_ERR_ARGUMENT);
  assert_int_equal(tidegate_acquire(NULL, "k", 1, 1, &result), TIDEGATE_ERR_ARGUMENT);
  assert_int_equal(tidegate_acquire(limiter, "k", 1, 1, NULL), TIDEGATE_ERR_ARGUMENT);
  assert_int_equal(tidegate_peek(limiter, long_key, sizeof long_key, 1, &result), TIDEGATE_ERR_KEY);
  assert_int_equal(tidegate_book(limiter, "k", 1, 1, -1, NULL, &result), TIDEGATE_ERR_TIMEOUT);
  assert_int_equal(tidegate_wait(limiter, "k", 1, 1, -1, &result), TIDEGATE_ERR_TIMEOUT);
  assert_int_equal(tidegate_pause(limiter, "k", 1, -1, &result), TIDEGATE_ERR_DURATION);
  assert_int_equal(tidegate_pause(limiter, "k", 1, HORIZON + 1, &result), TIDEGATE_ERR_DURATION);
  assert_int_equal(tidegate_pause(limiter_for("5/second fixed_window"), "k", 1, 1, &result),
                   TIDEGATE_ERR_NO_BUCKET);
  assert_int_equal(tidegate_adjust(limiter, "k", 1, 1, -2, &result), TIDEGATE_ERR_INSTANT);
  assert_int_equal(tidegate_hand_back(limiter, "k", 1, NULL, NULL), TIDEGATE_ERR_ARGUMENT);
  tidegate_request requests[] = {{"k", 1, 1}, {"k", 1, -1}};
  tidegate_result results[2];
  assert_int_equal(tidegate_acquire_batch(limiter, requests, 2, results), TIDEGATE_ERR_COST);
  const int64_t instants[] = {-1, YEAR_2200 + 1, INT64_MAX};
  for (size_t i = 0; i < COUNT_OF(instants); i++) {
    stage.now = instants[i];
    assert_int_equal(tidegate_acquire(limiter, "k", 1, 1, &result), TIDEGATE_ERR_INSTANT);
  }
  stage.now = 0;
  assert_int_equal(peek(limiter, "k", 1).remaining, 5);
}

TEST(a_call_holds_up_to_64_limits) {
  tidegate_limiter *limiter = fresh("1/hour");
  char keys[TIDEGATE_MAX_CALL_LIMITS + 1];
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS + 1];
  for (size_t i = 0; i < COUNT_OF(items); i++) {
    keys[i] = (char)i;
    items[i] = (tidegate_item){limiter, &keys[i], 1, 1};
  }
  tidegate_result result;
  assert_int_equal(tidegate_acquire_all(items, COUNT_OF(items), &result), TIDEGATE_ERR_ARGUMENT);
  for (int round = 0; round < 2; round++) {
    assert_ok(tidegate_acquire_all(items, TIDEGATE_MAX_CALL_LIMITS, &result));
    assert_int_equal(result.allowed, round == 0);
  }
}

TEST(a_batch_is_its_requests_in_order) {
  const char *rules[] = {"5/day", "5/day; 9/week"};
  for (size_t run = 0; run < 4; run++) {
    (run < 2 ? stage_open : stage_open_live)("");
    tidegate_request requests[100];
    tidegate_result results[100];
    for (size_t i = 0; i < COUNT_OF(requests); i++)
      requests[i] = (tidegate_request){&"abcdefghij"[i % 10], 1, 1};
    assert_ok(tidegate_acquire_batch(limiter_for(rules[run % 2]), requests, 100, results));
    for (int i = 0; i < 100; i++) {
      assert_int_equal(results[i].allowed, i < 50);
      assert_int_equal(results[i].remaining, i < 50 ? 4 - i / 10 : 0);
    }
  }
}

typedef struct contest {
  tidegate_limiter *limiter;
  atomic_int allowed;
} contest;

static void *contend(void *argument) {
  contest *shared = argument;
  for (int i = 0; i < 100; i++) {
    tidegate_result result;
    if (tidegate_acquire(shared->limiter, "k", 1, 1, &result) == TIDEGATE_OK && !result.degraded)
      shared->allowed += result.allowed;
  }
  return NULL;
}

TEST(contention_is_neither_a_denial_nor_a_gift) {
  for (int run = 0; run < 2 * TIDEGATE_ALGORITHMS; run++) {
    tidegate_algorithm algorithm = (tidegate_algorithm)(run / 2);
    int limit = run % 2 ? 800 : 400;
    char rule[64];
    snprintf(rule, sizeof rule, "%d/366d %s", limit, tidegate_algorithm_name(algorithm));
    if (algorithm == TIDEGATE_GCRA)
      snprintf(rule, sizeof rule, "%d/366d gcra burst %d", limit, limit);
    stage_open_live("");
    contest shared = {.limiter = limiter_for(rule)};
    pthread_t threads[8];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
      assert_int_equal(pthread_create(&threads[i], NULL, contend, &shared), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
      pthread_join(threads[i], NULL);
    assert_int_equal(shared.allowed, limit);
  }
}

int run_faults(void) {
  const struct CMUnitTest faults[] = {
      cmocka_unit_test(idling_earns_no_credit),
      cmocka_unit_test(an_oversized_cost_never_fits),
      cmocka_unit_test(a_stale_clock_grants_nothing),
      cmocka_unit_test(state_does_not_expire_early),
      cmocka_unit_test(rules_do_not_share_a_counter),
      cmocka_unit_test(one_limit_is_one_state_however_it_is_spelled),
      cmocka_unit_test(a_named_limit_keeps_what_was_used_when_its_numbers_change),
      cmocka_unit_test(an_upgrade_gives_what_was_bought),
      cmocka_unit_test(new_numbers_give_no_new_allowance),
      cmocka_unit_test(one_call_under_two_sets_of_numbers_pays_the_higher_price),
      cmocka_unit_test(a_refund_does_not_lift_a_pause),
      cmocka_unit_test(names_and_keys_do_not_run_together),
      cmocka_unit_test(a_denial_charges_no_limit),
      cmocka_unit_test(a_user_rule_and_a_global_rule_are_all_or_nothing),
      cmocka_unit_test(a_refund_goes_to_the_window_that_was_charged),
      cmocka_unit_test(a_refund_after_its_window_has_ended_changes_nothing),
      cmocka_unit_test(costs_that_add_up_do_not_wrap),
      cmocka_unit_test(debt_has_a_ceiling),
      cmocka_unit_test(no_turn_is_booked_past_ten_years),
      cmocka_unit_test(bad_arguments_are_errors_and_change_nothing),
      cmocka_unit_test(a_call_holds_up_to_64_limits),
      cmocka_unit_test(a_batch_is_its_requests_in_order),
      cmocka_unit_test(contention_is_neither_a_denial_nor_a_gift)};
  return cmocka_run_group_tests(faults, NULL, stage_close);
}
