/* Another rule for one key, in every kind of call. */
#include <stdio.h>

#include "library/conformance/suite.h"
#include "support/stage.h"

static tidegate_status try_override(tidegate_limiter *limiter, const char *key, const char *rule,
                                    int64_t duration, tidegate_result *result) {
  tidegate_query query = {.size = sizeof query,
                          .kind = rule ? TIDEGATE_OVERRIDE : TIDEGATE_REMOVE_OVERRIDE,
                          .store = stage.store,
                          .limiter = limiter,
                          .key = key,
                          .key_length = strlen(key),
                          .rule = rule,
                          .duration = duration};
  return tidegate_ask(&query, result, NULL);
}

static bool override(tidegate_limiter *limiter, const char *key, const char *rule) {
  tidegate_result result;
  assert_ok(try_override(limiter, key, rule, HOUR, &result));
  return result.overridden;
}

static tidegate_limiter *plan(const char *rule) {
  stage_open("");
  return limiter_named("plan", rule);
}

TEST(usage_carries_over_to_an_override_and_back) {
  const char *rules[][2] = {
      {"10/day fixed_window", "30/day"},        {"10/day sliding_window", "30/day"},
      {"10/day rolling_window", "30/day"},      {"10/day in Asia/Tokyo", "30/day"},
      {"10/month from 2025-03-15", "30/month"}, {"10/day", "30/day"}};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    tidegate_limiter *limiter = plan(rules[i][0]);
    assert_int_equal(allowed_of(limiter, "acme", 12), 10);
    assert_true(override(limiter, "acme", rules[i][1]));
    tidegate_result result = acquire(limiter, "acme", 15);
    assert_true(result.allowed && result.overridden);
    assert_int_equal(result.limit, 30);
    assert_int_equal(result.remaining, 5);
    assert_int_equal(allowed_of(limiter, "other", 12), 10);
    stage.now += HOUR;
    result = peek(limiter, "acme", 1);
    assert_false(result.overridden);
    assert_int_equal(result.remaining, i < 5 ? 0 : 2); /* a bucket keeps its share */
  }
}

TEST(an_override_keeps_the_billing_day) {
  tidegate_limiter *limiter = plan("10/month from 2025-03-15");
  override(limiter, "acme", "30/month");
  assert_int_equal(acquire(limiter, "acme", 1).reset_after,
                   acquire(limiter, "other", 1).reset_after);
}

TEST(an_override_is_replaced_and_removed) {
  tidegate_limiter *limiter = plan("10/day fixed_window");
  override(limiter, "acme", "2/day");
  assert_int_equal(allowed_of(limiter, "acme", 5), 2);
  for (int count = 3; count < 40; count++) {
    char rule[16];
    snprintf(rule, sizeof rule, "%d/day", count);
    override(limiter, "acme", rule);
    assert_int_equal(peek(limiter, "acme", 0).limit, count);
  }
  assert_true(override(limiter, "acme", NULL));
  assert_false(override(limiter, "acme", NULL));
  assert_int_equal(allowed_of(limiter, "acme", 20), 8);
}

TEST(corrections_and_batches_meet_an_override) {
  tidegate_limiter *limiter = plan("10/day");
  override(limiter, "acme", "100/day");
  tidegate_result result, results[2];
  assert_ok(tidegate_adjust(limiter, "acme", 4, 40, TIDEGATE_JUST_NOW, &result));
  assert_int_equal(result.remaining, 60);
  const tidegate_request requests[] = {{"acme", 4, 50}, {"other", 5, 1}};
  assert_ok(tidegate_acquire_batch(limiter, requests, 2, results));
  assert_int_equal(results[0].remaining, 10);
  assert_int_equal(results[1].remaining, 9);
  tidegate_turn turn;
  bool returned;
  assert_ok(tidegate_book(limiter, "acme", 4, 11, HOUR, &turn, &result));
  assert_ok(tidegate_hand_back(limiter, "acme", 4, &turn, &returned));
  assert_true(returned);
  assert_ok(tidegate_book(limiter, "acme", 4, 11, HOUR, &turn, &result));
  override(limiter, "acme", "100/day; 5/second");
  assert_ok(tidegate_hand_back(limiter, "acme", 4, &turn, &returned));
  assert_false(returned);
}

TEST(a_reset_is_for_both_rules) {
  tidegate_limiter *limiter = plan("2/day");
  allowed_of(limiter, "acme", 2);
  override(limiter, "acme", "3/week");
  allowed_of(limiter, "acme", 3);
  assert_ok(tidegate_reset(limiter, "acme", 4));
  assert_int_equal(peek(limiter, "acme", 0).remaining, 3);
  override(limiter, "acme", NULL);
  assert_int_equal(peek(limiter, "acme", 0).remaining, 2);
}

TEST(figures_keep_to_the_callers_room_and_show_the_tightest) {
  tidegate_limiter *limiter = plan("10/day");
  override(limiter, "acme", "50/day; 2/hour; 9/minute");
  tidegate_item items[] = {{limiter, "acme", 4, 1}, {limiter_for("7/day"), "all", 3, 1}};
  tidegate_figures figures[3] = {[2].used = -1};
  tidegate_result result = perform((tidegate_call){.items = items, .count = 2, .figures = figures});
  assert_int_equal(figures[0].limit->count, 2);
  assert_null(figures[1].limit);
  assert_int_equal(figures[1].remaining, 6);
  assert_int_equal(figures[2].used, -1);
  tidegate_answer answer;
  assert_ok(tidegate_answer_format(items, 2, &result, figures, &answer));
  assert_string_equal(answer.headers[1].value, "\"plan\";q=2;w=3600, \"default\";q=7;w=86400");
}

TEST(a_permit_is_released_whatever_has_become_of_its_override) {
  tidegate_limiter *limiter = plan("100/day; 1 concurrent");
  tidegate_permit permits[4];
  tidegate_result result;
  override(limiter, "acme", "3 concurrent; 5/second; 100/day");
  for (size_t i = 0; i < COUNT_OF(permits); i++) {
    assert_ok(tidegate_hold(limiter, "acme", 4, 1, &permits[i], &result));
    assert_int_equal(result.allowed, i < 3);
  }
  override(limiter, "acme", NULL);
  for (size_t i = 0; i < 3; i++) {
    assert_false(peek(limiter, "acme", 1).allowed);
    assert_ok(tidegate_release(limiter, "acme", 4, &permits[i]));
  }
  assert_true(peek(limiter, "acme", 1).allowed);
}

TEST(a_bad_override_is_refused) {
  tidegate_limiter *limiter = plan("10/day");
  tidegate_result result;
  assert_int_equal(try_override(limiter, "k", "2 concurrent", HOUR, &result), TIDEGATE_ERR_RULE);
  assert_int_equal(try_override(limiter, "k", "lots", HOUR, &result), TIDEGATE_ERR_RULE);
  assert_int_equal(try_override(limiter, "k", "5/day", 0, &result), TIDEGATE_ERR_DURATION);
  assert_int_equal(try_override(limiter_for("1/day"), "k", "5/day", HOUR, &result),
                   TIDEGATE_ERR_ARGUMENT);
  assert_false(peek(limiter, "k", 1).overridden);
}

static bool is_admitted(tidegate_limiter *limiter, const char *key,
                        tidegate_charge_options options) {
  tidegate_admission *admission = tidegate_admission_open(stage.store, NULL, 0, NULL);
  options.size = sizeof options;
  assert_ok(tidegate_admission_add(admission, limiter, key, strlen(key), 1, &options, NULL));
  assert_ok(tidegate_admission_run(admission, NULL));
  bool is_denied = tidegate_admission_get_state(admission)->is_denied;
  tidegate_admission_close(admission);
  return !is_denied;
}

TEST(a_request_meets_the_override_of_its_bare_token_and_of_an_unlimited_key) {
  tidegate_limiter *limiter = plan("1/day");
  override(limiter, "token", "3/day; 9/hour");
  override(limiter, "free", "2/day");
  for (int i = 0; i < 5; i++) {
    assert_int_equal(
        is_admitted(limiter, "bearer token", (tidegate_charge_options){.is_authorization = true}),
        i < 3);
    assert_int_equal(is_admitted(limiter, "free", (tidegate_charge_options){.is_unlimited = true}),
                     i < 2);
  }
}

static void count_note(void *context, const tidegate_note *note) {
  *(int *)context += strcmp(note->detail, "list") == 0 || strcmp(note->detail, "5/day") == 0;
}

static int count_of(tidegate_query_kind kind) {
  int count = 0;
  tidegate_query query = {.size = sizeof query,
                          .kind = kind,
                          .store = stage.store,
                          .each = count_note,
                          .context = &count};
  assert_ok(tidegate_ask(&query, &(tidegate_result){0}, NULL));
  return count;
}

TEST(blocks_are_set_together_or_not_at_all_and_listed_apart_from_overrides) {
  override(plan("1/day"), "acme", "5/day");
  enum { COUNT = 1200 };
  static char addresses[COUNT][24];
  static tidegate_block blocks[COUNT + 1] = {[COUNT] = {"198.51.100.7/2", HOUR, NULL}};
  for (int i = 0; i < COUNT; i++) {
    snprintf(addresses[i], sizeof *addresses, "10.%d.%d.0/24", i / 256, i % 256);
    blocks[i] = (tidegate_block){addresses[i], HOUR, "list"};
  }
  tidegate_query query = {.size = sizeof query,
                          .kind = TIDEGATE_BLOCK,
                          .store = stage.store,
                          .blocks = blocks,
                          .block_count = COUNT + 1};
  assert_int_equal(tidegate_ask(&query, &(tidegate_result){0}, NULL), TIDEGATE_ERR_ADDRESS);
  assert_int_equal(count_of(TIDEGATE_LIST_BLOCKS), 0);
  query.block_count = COUNT;
  assert_ok(tidegate_ask(&query, &(tidegate_result){0}, NULL));
  assert_int_equal(count_of(TIDEGATE_LIST_BLOCKS), COUNT);
  assert_int_equal(count_of(TIDEGATE_LIST_OVERRIDES), 1);
}

int run_overrides(void) {
  const struct CMUnitTest overrides[] = {
      cmocka_unit_test(usage_carries_over_to_an_override_and_back),
      cmocka_unit_test(an_override_keeps_the_billing_day),
      cmocka_unit_test(an_override_is_replaced_and_removed),
      cmocka_unit_test(corrections_and_batches_meet_an_override),
      cmocka_unit_test(a_reset_is_for_both_rules),
      cmocka_unit_test(figures_keep_to_the_callers_room_and_show_the_tightest),
      cmocka_unit_test(a_permit_is_released_whatever_has_become_of_its_override),
      cmocka_unit_test(a_bad_override_is_refused),
      cmocka_unit_test(a_request_meets_the_override_of_its_bare_token_and_of_an_unlimited_key),
      cmocka_unit_test(blocks_are_set_together_or_not_at_all_and_listed_apart_from_overrides)};
  return cmocka_run_group_tests(overrides, NULL, stage_close);
}
