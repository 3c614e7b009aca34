/* The promises of a blocking call, on a clock that the test sets. */
#include "support/crowd.h"

#define FOREVER TIDEGATE_FOREVER
#define WAITER_TEST(name) cmocka_unit_test_teardown(name, crowd_close)

static tidegate_limiter *emptied(const char *rule) {
  tidegate_limiter *limiter = fresh(rule);
  assert_true(acquire(limiter, "k", peek(limiter, "k", 0).remaining).allowed);
  return limiter;
}

static void expect_start(const person *who, int64_t after) {
  assert_null(who->waiter);
  assert_true(who->result.allowed);
  assert_int_equal(who->done_at - NOON, after);
}

static void expect_denial(const person *who, int64_t after) {
  assert_null(who->waiter);
  assert_false(who->result.allowed);
  assert_true(who->result.retry_after > 0);
  assert_int_equal(who->done_at - NOON, after);
}

TEST(waiters_go_in_order_whatever_their_costs) {
  tidegate_limiter *limiter = emptied("10/10s");
  const person *large = crowd_wait(limiter, 8, FOREVER);
  const person *small = crowd_wait(limiter, 1, FOREVER);
  const person *last = crowd_wait(limiter, 3, MINUTE);
  expect_start(crowd_wait(limiter, 0, FOREVER), 0);
  expect_denial(crowd_wait(limiter, 11, FOREVER), 0);
  crowd_run(NOON + MINUTE, 1);
  expect_start(large, 8 * SECOND);
  expect_start(small, 9 * SECOND);
  expect_start(last, 12 * SECOND);
  assert_int_equal(last->result.charged_at, NOON + 12 * SECOND);
}

TEST(a_waiter_is_denied_at_once_if_that_shows_and_else_by_its_timeout) {
  tidegate_limiter *limiter = emptied("1/second");
  const person *first = crowd_wait(limiter, 1, SECOND);
  const person *second = crowd_wait(limiter, 1, FOREVER);
  const person *third = crowd_wait(limiter, 1, FOREVER);
  const person *hopeless = crowd_wait(limiter, 1, 2 * SECOND - 1);
  const person *unlucky = crowd_wait(limiter, 1, 2 * SECOND);
  crowd_run(NOON + MINUTE, 1);
  expect_denial(hopeless, 0);
  expect_denial(unlucky, 2 * SECOND);
  expect_start(first, SECOND);
  expect_start(second, 2 * SECOND);
  expect_start(third, 3 * SECOND);
}

TEST(a_higher_priority_takes_the_next_turn_and_the_rest_keep_their_order) {
  const char *rules[] = {"1/second", "1/second rolling_window", "1/second; 9 concurrent"};
  for (size_t run = 0; run < COUNT_OF(rules); run++) {
    tidegate_limiter *limiter = fresh(rules[run]);
    expect_start(crowd_wait(limiter, 1, FOREVER), 0);
    const person *idle = crowd_wait_ahead(limiter, 1, FOREVER, -1);
    const person *first = crowd_wait(limiter, 1, FOREVER);
    const person *second = crowd_wait(limiter, 1, FOREVER);
    const person *urgent = crowd_wait_ahead(limiter, 1, SECOND, 5);
    const person *hopeless = crowd_wait_ahead(limiter, 1, SECOND / 2, 9);
    const person *also_urgent = crowd_wait_ahead(limiter, 1, FOREVER, 5);
    crowd_run(NOON + MINUTE, 1);
    assert_false(hopeless->result.allowed);
    const person *order[] = {urgent, also_urgent, first, second, idle};
    for (size_t i = 0; i < COUNT_OF(order); i++)
      expect_start(order[i], (int64_t)(i + 1) * SECOND);
    crowd_close(NULL);
  }
}

TEST(a_small_urgent_call_does_not_wait_out_a_large_turn) {
  tidegate_limiter *limiter = emptied("10/10s");
  const person *large = crowd_wait(limiter, 10, FOREVER);
  const person *urgent = crowd_wait_ahead(limiter, 1, 2 * SECOND, 1);
  crowd_run(NOON + MINUTE, 1);
  expect_start(urgent, SECOND);
  expect_start(large, 11 * SECOND);
}

TEST(no_mix_of_priorities_strands_anyone_or_beats_the_rule) {
  for (uint64_t seed = 1; seed <= 200; seed++) {
    uint64_t state = seed;
    const char *rule = seed % 2 ? "4/20ms" : "4/second";
    tidegate_limiter *limiter = fresh(rule);
    person *all[30];
    int64_t costs[COUNT_OF(all)], interval = seed % 2 ? 5000 : SECOND / 4;
    for (size_t i = 0; i < COUNT_OF(all); i++) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      costs[i] = (int64_t)(state >> 60) % 3 + 1;
      all[i] = crowd_wait_ahead(limiter, costs[i], FOREVER, (int)(state >> 50 & 3));
      if ((state >> 40) % 8 == 0)
        crowd_give_up(all[(state >> 30) % (i + 1)]);
      crowd_run(stage.now + (int64_t)(state >> 20 & 3) * interval / 3, 1);
    }
    crowd_run(NOON + HOUR, 1);
    for (size_t i = 0; i < COUNT_OF(all); i++) {
      assert_null(all[i]->waiter);
      assert_true(all[i]->result.allowed || all[i]->gave_up);
      for (size_t j = 0; j < COUNT_OF(all); j++) {
        int64_t units = 0, from = all[i]->done_at, to = all[j]->done_at;
        for (size_t k = 0; k < COUNT_OF(all); k++)
          if (all[k]->result.allowed && all[k]->done_at >= from && all[k]->done_at <= to)
            units += costs[k];
        assert_true(to < from || units <= 4 + (to - from) / interval);
      }
    }
    crowd_close(NULL);
  }
}

TEST(standing_behind_a_call_is_not_a_denial) {
  tidegate_item item = {fresh("10/second"), "k", 1, 1};
  crowd_join(&item, 1, 0, NULL)->frozen = true;
  expect_start(crowd_wait(item.limiter, 1, 0), 0);
}

TEST(the_result_describes_the_present) {
  const person *who = crowd_wait(emptied("5/minute fixed_window"), 1, FOREVER);
  crowd_run(NOON + HOUR, 1);
  expect_start(who, MINUTE);
  assert_int_equal(who->result.remaining, 4);
  assert_int_equal(who->result.reset_after, MINUTE);
  assert_int_equal(who->result.now, NOON + MINUTE);
}

TEST(a_cancelled_turn_passes_on_and_is_used_once) {
  tidegate_limiter *limiter = emptied("1/second");
  person *quitter = crowd_wait(limiter, 1, FOREVER);
  assert_int_equal(book(limiter, "k", 1, FOREVER).delay, 2 * SECOND); /* another process */
  const person *heir = crowd_wait(limiter, 1, FOREVER);
  const person *last = crowd_wait(limiter, 1, FOREVER);
  crowd_give_up(quitter);
  crowd_run(NOON + MINUTE, 1);
  expect_start(heir, SECOND);
  expect_start(last, 3 * SECOND);
}

TEST(a_smaller_heir_does_not_wait_out_a_larger_turn) {
  tidegate_limiter *limiter = emptied("10/10s");
  person *quitter = crowd_wait(limiter, 10, FOREVER);
  const person *heir = crowd_wait(limiter, 1, FOREVER);
  crowd_give_up(quitter);
  crowd_run(NOON + MINUTE, 1);
  expect_start(heir, SECOND);
}

TEST(a_larger_heir_books_only_the_extra_cost) {
  tidegate_limiter *limiter = emptied("10/10s");
  person *quitter = crowd_wait(limiter, 2, FOREVER);
  assert_int_equal(book(limiter, "k", 1, FOREVER).delay, 3 * SECOND);
  const person *heir = crowd_wait(limiter, 5, FOREVER);
  crowd_give_up(quitter);
  crowd_run(NOON + MINUTE, 1);
  expect_start(heir, 6 * SECOND);
}

TEST(a_cancelled_queue_costs_a_newcomer_nothing) {
  const char *rules[] = {"1/second gcra", "1000/second gcra", "1/second fixed_window"};
  for (size_t run = 0; run < 2 * COUNT_OF(rules); run++) {
    tidegate_limiter *limiter = emptied(rules[run / 2]);
    int64_t interval = peek(limiter, "k", 1).retry_after;
    person *queue[1000];
    for (size_t i = 0; i < COUNT_OF(queue); i++)
      queue[i] = crowd_wait(limiter, 1, FOREVER);
    for (size_t i = 0; i < COUNT_OF(queue); i++) {
      crowd_give_up(queue[i]);
      if (run % 2) /* one by one, or all at once */
        crowd_run(NOON, 1);
    }
    crowd_run(NOON, 1);
    assert_int_equal(peek(limiter, "k", 1).retry_after, interval);
    crowd_close(NULL);
  }
}

TEST(callers_who_give_up_do_not_slow_the_rest) {
  tidegate_limiter *limiter = fresh("10/second gcra");
  person *callers[1000];
  for (size_t i = 0; i < COUNT_OF(callers); i++) {
    callers[i] = crowd_wait(limiter, 1, FOREVER);
    if (i >= 100)
      crowd_give_up(callers[i - 100]);
    crowd_run(stage.now + 10 * MS - (i == 999), 1);
  }
  int through = 0;
  for (size_t i = 0; i < COUNT_OF(callers); i++)
    through += callers[i]->result.allowed;
  assert_int_equal(through, 100);
}

TEST(high_rates_survive_coarse_timers) {
  tidegate_limiter *limiter = fresh("10000/second gcra");
  const person *queue[2000];
  for (size_t i = 0; i < COUNT_OF(queue); i++)
    queue[i] = crowd_wait(limiter, 1, FOREVER);
  crowd_run(NOON + SECOND, 4 * MS);
  for (int i = 0; i < (int)COUNT_OF(queue); i++) {
    assert_int_equal(queue[i]->order, i);
    assert_in_range(queue[i]->done_at - NOON, i * 100, i * 100 + 4 * MS);
    assert_in_range(queue[i]->calls, 1, 3);
  }
}

TEST(a_stall_releases_only_what_was_booked_and_the_burst) {
  tidegate_limiter *limiter = emptied("1000/second gcra");
  const person *queue[200];
  for (size_t i = 0; i < COUNT_OF(queue); i++)
    queue[i] = crowd_wait(limiter, 1, FOREVER);
  stage.now += MINUTE;
  crowd_run(stage.now, 1);
  int through = 0;
  for (size_t i = 0; i < COUNT_OF(queue); i++)
    through += queue[i]->result.allowed;
  assert_int_equal(through, 10 + 1);
}

TEST(a_stopped_loop_is_passed_and_later_resumes) {
  tidegate_item item = {emptied("1/100ms"), "k", 1, 1};
  int loop;
  person *stuck[] = {crowd_join(&item, 1, FOREVER, &loop), crowd_join(&item, 1, FOREVER, &loop)};
  const person *other = crowd_wait(item.limiter, 1, FOREVER);
  stuck[0]->frozen = stuck[1]->frozen = true;
  crowd_run(NOON + MINUTE, 1);
  assert_true(other->result.allowed);
  assert_in_range(other->done_at - NOON, SECOND, 2 * SECOND);
  expect_start(crowd_wait(item.limiter, 1, FOREVER), MINUTE);
  stuck[0]->frozen = stuck[1]->frozen = false;
  crowd_run(NOON + HOUR, 1);
  expect_start(stuck[0], MINUTE);
  expect_start(stuck[1], MINUTE + 100 * MS);
}

TEST(several_items_keep_their_place) {
  tidegate_limiter *tokens = emptied("10/10s");
  tidegate_limiter *calls = limiter_for("100/second");
  tidegate_item large[] = {{calls, "k", 1, 1}, {tokens, "k", 1, 8}};
  tidegate_item small[] = {{tokens, "k", 1, 1}, {calls, "k", 1, 1}};
  const person *first = crowd_join(large, 2, FOREVER, NULL);
  const person *hasty = crowd_join(small, 2, 5 * SECOND, NULL);
  const person *second = crowd_join(small, 2, MINUTE, NULL);
  crowd_run(NOON + HOUR, 1);
  expect_denial(hasty, 0);
  expect_start(first, 8 * SECOND);
  expect_start(second, 9 * SECOND);
}

TEST(several_items_are_not_starved_by_one) {
  tidegate_limiter *tokens = emptied("10/10s");
  tidegate_item both[] = {{limiter_for("100/second"), "k", 1, 1}, {tokens, "k", 1, 8}};
  const person *first = crowd_join(both, 2, FOREVER, NULL);
  crowd_run(NOON, 1);
  const person *single = crowd_wait(tokens, 1, FOREVER);
  crowd_run(NOON + HOUR, 1);
  expect_start(first, 8 * SECOND);
  expect_start(single, 9 * SECOND);
}

TEST(one_users_wait_does_not_hold_up_a_shared_rule) {
  tidegate_limiter *user = emptied("1/minute");
  tidegate_limiter *global = limiter_for("100/second");
  const person *slow =
      crowd_join((tidegate_item[]){{user, "k", 1, 1}, {global, "all", 3, 1}}, 2, FOREVER, NULL);
  crowd_run(NOON, 1);
  const person *other =
      crowd_join((tidegate_item[]){{user, "j", 1, 1}, {global, "all", 3, 1}}, 2, FOREVER, NULL);
  const person *single = crowd_join(&(tidegate_item){global, "all", 3, 1}, 1, FOREVER, NULL);
  crowd_run(NOON + HOUR, 1);
  expect_start(other, 0);
  expect_start(single, 0);
  expect_start(slow, MINUTE);
}

TEST(items_with_one_key_book_together_and_pass_their_turn_on) {
  tidegate_limiter *tokens = emptied("1000/10s"), *calls = limiter_for("100/second");
  tidegate_item items[] = {{calls, "k", 1, 1}, {tokens, "k", 1, 500}};
  person *first = crowd_join(items, 2, FOREVER, NULL);
  const person *second = crowd_join(items, 2, FOREVER, NULL);
  crowd_run(NOON + SECOND, 1);
  assert_int_equal(book(tokens, "k", 100, HOUR).delay, 5 * SECOND); /* as another process would */
  crowd_give_up(first);
  crowd_run(NOON + HOUR, 1);
  expect_start(second, 5 * SECOND);
}

/* With any mix of costs, timeouts and cancellations, everyone is answered in time and in order,
 * and what starts keeps within the rate. */
TEST(random_crowds_keep_every_promise) {
  for (uint64_t run = 0; run < 60; run++) {
    uint64_t seed = run;
    int64_t interval = run % 2 ? MS : 50 * MS;
    tidegate_limiter *limiter = fresh(run % 2 ? "1000/second burst 4" : "20/second burst 4");
    person *people[150];
    int64_t costs[150];
    int64_t deadlines[150];
    for (int i = 0; i < 150; i++) {
      costs[i] = 1 + random_below(&seed, run % 4 < 2 ? 1 : 4);
      int64_t timeout = random_below(&seed, 2) ? HOUR : random_below(&seed, 30 * interval);
      deadlines[i] = stage.now + timeout;
      people[i] = crowd_wait(limiter, costs[i], timeout);
      if (random_below(&seed, 3) == 0)
        crowd_give_up(people[i - random_below(&seed, i < 20 ? i + 1 : 20)]);
      crowd_run(stage.now + random_below(&seed, 2 * interval), 1);
    }
    crowd_run(NOON + 2 * HOUR, 1);
    int64_t units = 0;
    int order = -1;
    for (int i = 0; i < 150; i++) {
      assert_null(people[i]->waiter);
      assert_true(people[i]->done_at <= deadlines[i]);
      if (!people[i]->result.allowed)
        continue;
      units += costs[i];
      assert_true(units <= 4 + (people[i]->done_at - NOON) / interval);
      if (people[i]->done_at < deadlines[i]) {
        assert_true(people[i]->order > order);
        order = people[i]->order;
      }
    }
    crowd_close(NULL);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WAITER_TEST(waiters_go_in_order_whatever_their_costs),
      WAITER_TEST(a_waiter_is_denied_at_once_if_that_shows_and_else_by_its_timeout),
      WAITER_TEST(a_higher_priority_takes_the_next_turn_and_the_rest_keep_their_order),
      WAITER_TEST(a_small_urgent_call_does_not_wait_out_a_large_turn),
      WAITER_TEST(no_mix_of_priorities_strands_anyone_or_beats_the_rule),
      WAITER_TEST(standing_behind_a_call_is_not_a_denial),
      WAITER_TEST(the_result_describes_the_present),
      WAITER_TEST(a_cancelled_turn_passes_on_and_is_used_once),
      WAITER_TEST(a_smaller_heir_does_not_wait_out_a_larger_turn),
      WAITER_TEST(a_larger_heir_books_only_the_extra_cost),
      WAITER_TEST(a_cancelled_queue_costs_a_newcomer_nothing),
      WAITER_TEST(callers_who_give_up_do_not_slow_the_rest),
      WAITER_TEST(high_rates_survive_coarse_timers),
      WAITER_TEST(a_stall_releases_only_what_was_booked_and_the_burst),
      WAITER_TEST(a_stopped_loop_is_passed_and_later_resumes),
      WAITER_TEST(several_items_keep_their_place),
      WAITER_TEST(several_items_are_not_starved_by_one),
      WAITER_TEST(one_users_wait_does_not_hold_up_a_shared_rule),
      WAITER_TEST(items_with_one_key_book_together_and_pass_their_turn_on),
      WAITER_TEST(random_crowds_keep_every_promise)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
