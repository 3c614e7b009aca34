/* Rolling windows, calendar quotas, caps and bans: the manual's examples, and what no vector shows.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "library/conformance/suite.h"
#include "support/crowd.h"

static tidegate_result hold(tidegate_limiter *limiter, const char *key, int64_t cost,
                            tidegate_permit *permit) {
  return perform((tidegate_call){
      .items = &(tidegate_item){limiter, key, strlen(key), cost}, .count = 1, .permit = permit});
}

static void release(tidegate_limiter *limiter, const char *key, tidegate_permit *permit) {
  assert_ok(tidegate_release(limiter, key, strlen(key), permit));
}

static tidegate_figures figures_of(tidegate_limiter *limiter, size_t index) {
  tidegate_figures figures[TIDEGATE_MAX_LIMITS];
  perform((tidegate_call){.operation = TIDEGATE_PEEK,
                          .items = &(tidegate_item){limiter, "k", 1, 0},
                          .count = 1,
                          .figures = figures});
  return figures[index];
}

TEST(a_rolling_window_holds_across_any_edge) {
  tidegate_limiter *limiter = fresh("5/15min rolling_window");
  stage.now = NOON + 14 * MINUTE + 50 * SECOND;
  assert_int_equal(allowed_of(limiter, "k", 5), 5);
  stage.now = NOON + 15 * MINUTE + 10 * SECOND;
  assert_int_equal(acquire(limiter, "k", 1).retry_after, 880 * SECOND);
  stage.now = NOON + 29 * MINUTE + 50 * SECOND;
  assert_int_equal(acquire(limiter, "k", 1).remaining, 4);
}

TEST(a_rolling_refund_must_say_which_charge) {
  tidegate_result result;
  assert_int_equal(
      tidegate_adjust(fresh("5/hour rolling_window"), "k", 1, -1, TIDEGATE_JUST_NOW, &result),
      TIDEGATE_ERR_REFUND);
}

TEST(a_turn_lapses_once_a_rolling_window_has_dropped_what_it_would_restore) {
  for (int turns = 250; turns <= 260; turns += 10) {
    tidegate_limiter *limiter = fresh("1/second rolling_window");
    tidegate_turn turn;
    tidegate_result result;
    for (int i = 0; i < turns; i++)
      assert_ok(tidegate_book(limiter, "k", 1, 1, HOUR, &turn, &result));
    bool returned;
    assert_ok(tidegate_hand_back(limiter, "k", 1, &turn, &returned));
    assert_int_equal(returned, turns == 250);
    assert_int_equal(book(limiter, "k", 1, HOUR).delay, (turns - returned) * SECOND);
  }
}

TEST(a_day_that_a_month_lacks_is_its_last) {
  tidegate_limiter *limiter = fresh("3/month from 2026-01-31");
  stage.now = NOON + 56 * DAY + 12 * HOUR; /* 27 February */
  assert_int_equal(allowed_of(limiter, "k", 3), 3);
  assert_int_equal(acquire(limiter, "k", 1).retry_after, DAY);
  stage.now += DAY;
  assert_int_equal(acquire(limiter, "k", 1).reset_after, 31 * DAY);
}

TEST(a_day_may_have_23_hours) {
  tidegate_limiter *limiter = fresh("1/day in Europe/Berlin");
  stage.now = NOON + 86 * DAY + 11 * HOUR; /* 28 March, 23:00 */
  assert_true(acquire(limiter, "k", 1).allowed);
  assert_int_equal(acquire(limiter, "k", 1).retry_after, 23 * HOUR);
}

TEST(zones_and_anchors_keep_quotas_apart) {
  stage_open("");
  const char *rules[] = {"1/month", "1/month in Asia/Tokyo", "1/month from 2026-01-02",
                         "1/2 months", "1/30d in UTC"};
  for (size_t i = 0; i < COUNT_OF(rules); i++)
    assert_int_equal(allowed_of(limiter_for(rules[i]), "k", 2), 1);
  tidegate_limiter *twins = limiter_named("plan", "3/month; 2/month from 2026-01-02");
  assert_int_equal(allowed_of(twins, "k", 3), 2);
}

TEST(a_new_billing_day_keeps_the_period_that_is_under_way) {
  const int64_t april_15 = 1776211200 * SECOND, day = 24 * HOUR;
  const struct {
    const char *rule;
    int64_t next_edge;
  } changes[] = {{"1000/month from 2026-04-15", april_15 + 30 * day},
                 {"1000/month from 2026-03-20", april_15 + 5 * day},
                 {"1000/month in Asia/Tokyo from 2026-03-10", april_15 + 25 * day - 9 * HOUR}};
  for (size_t i = 0; i < COUNT_OF(changes); i++) {
    stage_open("");
    stage.now = april_15 - 20 * day;
    assert_true(acquire(limiter_named("plan", "1000/month from 2026-03-15"), "k", 1000).allowed);
    tidegate_limiter *changed = limiter_named("plan", changes[i].rule);
    assert_int_equal(acquire(changed, "k", 1).retry_after, 20 * day);
    /* A turn in the next period must not open that early. */
    assert_int_equal(book(changed, "k", 1, 30 * day).delay, 20 * day);
    stage.now = april_15 - 1;
    assert_false(acquire(changed, "k", 1).allowed);
    stage.now = april_15;
    tidegate_result result = acquire(changed, "k", 1);
    assert_int_equal(result.remaining, 998);
    assert_int_equal(result.reset_after, changes[i].next_edge - april_15);
  }
}

TEST(bans_double_up_to_the_longest) {
  tidegate_limiter *limiter = fresh("2/minute rolling_window; ban 5m up to 1h");
  const int64_t minutes[] = {5, 10, 20, 40, 60, 60};
  for (size_t i = 0; i < COUNT_OF(minutes); i++) {
    assert_int_equal(allowed_of(limiter, "k", 2), 2);
    tidegate_result result = acquire(limiter, "k", 1);
    assert_true(result.banned);
    assert_int_equal(result.retry_after, minutes[i] * MINUTE);
    stage.now += result.retry_after;
  }
}

TEST(a_ban_belongs_to_the_name_or_else_to_the_whole_rule) {
  stage_open("");
  assert_int_equal(allowed_of(limiter_named("login", "1/hour; ban 1d"), "k", 2), 1);
  assert_true(peek(limiter_named("login", "9/second gcra; ban 1m after 3"), "k", 1).banned);
  assert_int_equal(allowed_of(limiter_for("1/hour; 5/day; ban 1d"), "k", 2), 1);
  assert_true(peek(limiter_for("ban 1d; 5/day; 1/hour"), "k", 1).banned);
  assert_false(peek(limiter_for("2/hour; 5/day; ban 1d"), "k", 1).banned);
}

TEST(a_wait_a_full_cap_and_another_rule_are_no_strikes) {
  tidegate_limiter *limiter = fresh("2/hour; 1 concurrent; ban 1d");
  tidegate_permit first, second;
  assert_true(hold(limiter, "k", 1, &first).allowed);
  assert_false(hold(limiter, "k", 1, &second).allowed);
  release(limiter, "k", &first);
  tidegate_item items[] = {{limiter, "k", 1, 1}, {limiter_for("0/day"), "other", 5, 1}};
  assert_false(perform((tidegate_call){.items = items, .count = 2, .permit = &second}).allowed);
  items[0].cost = 2;
  items[1].cost = 0;
  tidegate_result result;
  assert_ok(tidegate_wait_to_hold(items, 2, SECOND, &second, &result));
  assert_false(result.allowed || result.banned);
  assert_true(hold(limiter, "k", 2, &second).banned);
  assert_ok(tidegate_wait_to_hold(items, 2, TIDEGATE_FOREVER, &second, &result));
  assert_int_equal(result.retry_after, DAY);
}

TEST(a_second_release_frees_nobody_and_a_full_cap_spends_no_rate) {
  tidegate_limiter *limiter = fresh("2 concurrent; 10/hour");
  tidegate_permit permits[5];
  for (int i = 0; i < 5; i++) {
    for (int twice = 0; i == 3 && twice < 2; twice++)
      release(limiter, "k", &permits[0]);
    tidegate_result result = hold(limiter, "k", 1, &permits[i]);
    assert_int_equal(result.allowed, i != 2 && i != 4);
    assert_int_equal(result.retry_after, result.allowed ? 0 : SECOND);
  }
  assert_int_equal(figures_of(limiter, 0).used, 2);
  assert_int_equal(figures_of(limiter, 0).reset_after, 0);
  assert_int_equal(figures_of(limiter, 1).remaining, 7);
}

TEST(any_cost_takes_one_permit_and_none_takes_none) {
  tidegate_limiter *limiter = fresh("2 concurrent");
  tidegate_permit permit;
  assert_int_equal(hold(limiter, "k", 500, &permit).remaining, 1);
  assert_int_equal(hold(limiter, "k", 0, &permit).remaining, 1);
  release(limiter, "k", &permit);
  stage.now += DAY;
  assert_int_equal(peek(limiter, "k", 1).remaining, 1);
  assert_int_equal(hold(limiter_for("0 concurrent"), "k", 1, &permit).retry_after, TIDEGATE_NEVER);
}

TEST(a_permit_from_before_a_reset_frees_none_from_after) {
  tidegate_limiter *limiter = fresh("1 concurrent");
  tidegate_permit old, new;
  assert_true(hold(limiter, "k", 1, &old).allowed);
  assert_ok(tidegate_reset(limiter, "k", 1));
  assert_true(hold(limiter, "k", 1, &new).allowed);
  release(limiter, "k", &old);
  assert_int_equal(peek(limiter, "k", 1).remaining, 0);
  assert_int_equal(tidegate_release(limiter, "other", 5, &new), TIDEGATE_ERR_ARGUMENT);
  release(limiter, "k", &new);
  assert_int_equal(peek(limiter, "k", 1).remaining, 1);
}

TEST(a_call_that_gives_no_permit_is_an_error_under_a_cap) {
  tidegate_limiter *limiter = fresh("5/hour; 1 concurrent");
  tidegate_result result;
  assert_int_equal(tidegate_acquire(limiter, "k", 1, 1, &result), TIDEGATE_ERR_PERMIT);
  assert_int_equal(tidegate_book(limiter, "k", 1, 1, 0, NULL, &result), TIDEGATE_ERR_PERMIT);
  assert_int_equal(tidegate_wait(limiter, "k", 1, 1, 0, &result), TIDEGATE_ERR_PERMIT);
  assert_int_equal(tidegate_acquire_batch(limiter, &(tidegate_request){"k", 1, 1}, 1, &result),
                   TIDEGATE_ERR_PERMIT);
  assert_int_equal(figures_of(limiter, 0).remaining, 5);
}

TEST(caps_on_several_keys_are_taken_all_or_nothing) {
  tidegate_limiter *user = fresh("1 concurrent"), *global = limiter_for("2 concurrent");
  tidegate_permit permits[4];
  tidegate_item items[4][2];
  for (int i = 0; i < 4; i++) {
    items[i][0] = (tidegate_item){user, &"aabc"[i], 1, 1};
    items[i][1] = (tidegate_item){global, "all", 3, 1};
    assert_int_equal(
        perform((tidegate_call){.items = items[i], .count = 2, .permit = &permits[i]}).allowed,
        i % 2 == 0);
  }
  assert_int_equal(peek(user, "c", 1).remaining, 1);
  perform((tidegate_call){
      .operation = TIDEGATE_RELEASE, .items = items[0], .count = 2, .permit = permits});
  assert_int_equal(peek(user, "a", 1).remaining + peek(global, "all", 1).remaining, 2);
}

TEST(ten_thousand_permits_are_held_at_once) {
  tidegate_limiter *limiter = fresh("10000 concurrent");
  tidegate_permit permit;
  int held = 0;
  while (hold(limiter, "k", 1, &permit).allowed)
    held++;
  assert_int_equal(held, 10000);
}

TEST(waiters_get_permits_in_order_and_before_their_turns) {
  tidegate_limiter *limiter = fresh("1/second gcra; 2 concurrent");
  person *people[4];
  for (size_t i = 0; i < COUNT_OF(people); i++)
    people[i] = crowd_wait(limiter, 1, TIDEGATE_FOREVER);
  assert_int_equal(figures_of(limiter, 1).used, 2);
  crowd_run(NOON + 3 * SECOND, MS);
  assert_true(people[1]->result.allowed && people[2]->waiter);
  assert_int_equal(figures_of(limiter, 0).reset_after, 0);
  person *hasty = crowd_wait(limiter, 1, 100 * MS);
  crowd_run(NOON + 4 * SECOND, MS);
  assert_int_equal(hasty->done_at, NOON + 3100 * MS);
  assert_int_equal(hasty->result.retry_after, SECOND);
  release(limiter, "k", &people[0]->permit);
  usleep(30000); /* in which other processes may have it first */
  crowd_run(NOON + 4100 * MS, MS);
  assert_true(people[2]->result.allowed && people[3]->waiter);
}

TEST(a_waiter_that_gives_up_passes_on_its_permit_or_frees_it) {
  tidegate_limiter *limiter = fresh("1/second gcra; 1 concurrent");
  tidegate_permit permit;
  hold(limiter, "k", 1, &permit);
  release(limiter, "k", &permit);
  person *first = crowd_wait(limiter, 1, TIDEGATE_FOREVER),
         *second = crowd_wait(limiter, 1, TIDEGATE_FOREVER);
  crowd_give_up(first);
  crowd_run(NOON + 500 * MS, MS);
  assert_int_equal(figures_of(limiter, 1).used, 1);
  crowd_give_up(second);
  crowd_run(NOON + 600 * MS, MS);
  assert_int_equal(figures_of(limiter, 1).used, 0);
  assert_int_equal(figures_of(limiter, 0).reset_after, 400 * MS);
}

typedef struct contest {
  tidegate_item item;
  atomic_int holders, most, failures;
} contest;

static void *hold_in_turn(void *argument) {
  contest *shared = argument;
  for (int i = 0; i < 25; i++) {
    tidegate_permit permit;
    tidegate_result result;
    shared->failures +=
        tidegate_wait_to_hold(&shared->item, 1, 60 * SECOND, &permit, &result) || !result.allowed;
    for (int holders = ++shared->holders, most = shared->most;
         holders > most && !atomic_compare_exchange_weak(&shared->most, &most, holders);)
      continue;
    usleep(500);
    shared->holders--;
    shared->failures += tidegate_release(shared->item.limiter, "k", 1, &permit) != TIDEGATE_OK;
  }
  return NULL;
}

TEST(threads_never_hold_more_than_the_cap) {
  stage_open_live("");
  contest shared = {.item = {limiter_for("3 concurrent"), "k", 1, 1}};
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, hold_in_turn, &shared), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    pthread_join(threads[i], NULL);
  assert_int_equal(shared.failures, 0);
  assert_in_range(shared.most, 2, 3);
  assert_int_equal(peek(shared.item.limiter, "k", 1).remaining, 3);
}

int run_limits(void) {
  const struct CMUnitTest limits[] = {
      cmocka_unit_test(a_rolling_window_holds_across_any_edge),
      cmocka_unit_test(a_rolling_refund_must_say_which_charge),
      cmocka_unit_test(a_turn_lapses_once_a_rolling_window_has_dropped_what_it_would_restore),
      cmocka_unit_test(a_day_that_a_month_lacks_is_its_last),
      cmocka_unit_test(a_day_may_have_23_hours),
      cmocka_unit_test(zones_and_anchors_keep_quotas_apart),
      cmocka_unit_test(a_new_billing_day_keeps_the_period_that_is_under_way),
      cmocka_unit_test(bans_double_up_to_the_longest),
      cmocka_unit_test(a_ban_belongs_to_the_name_or_else_to_the_whole_rule),
      cmocka_unit_test(a_wait_a_full_cap_and_another_rule_are_no_strikes),
      cmocka_unit_test(a_second_release_frees_nobody_and_a_full_cap_spends_no_rate),
      cmocka_unit_test(any_cost_takes_one_permit_and_none_takes_none),
      cmocka_unit_test(a_permit_from_before_a_reset_frees_none_from_after),
      cmocka_unit_test(a_call_that_gives_no_permit_is_an_error_under_a_cap),
      cmocka_unit_test(caps_on_several_keys_are_taken_all_or_nothing),
      cmocka_unit_test(ten_thousand_permits_are_held_at_once),
      cmocka_unit_test_teardown(waiters_get_permits_in_order_and_before_their_turns, crowd_close),
      cmocka_unit_test_teardown(a_waiter_that_gives_up_passes_on_its_permit_or_frees_it,
                                crowd_close),
      cmocka_unit_test(threads_never_hold_more_than_the_cap)};
  return cmocka_run_group_tests(limits, NULL, stage_close);
}
