#include <stdio.h>

#include "support/stage.h"

static tidegate_answer answer;

static void ask(const tidegate_item *items, size_t count) {
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
  tidegate_result result = perform((tidegate_call){
      .items = items, .count = count, .figures = figures, .permit = &(tidegate_permit){0}});
  assert_ok(tidegate_answer_format(items, count, &result, figures, &answer));
}

static const char *header(const char *name) {
  for (size_t i = 0; i < answer.header_count; i++)
    if (strcmp(answer.headers[i].name, name) == 0)
      return answer.headers[i].value;
  return "absent";
}

TEST(an_allowed_request) {
  tidegate_item item = {fresh("100/minute"), "k", 1, 1};
  tidegate_result result = acquire(item.limiter, "k", 1);
  assert_ok(tidegate_answer_format(&item, 1, &result, NULL, &answer));
  assert_int_equal(answer.status, 200);
  assert_int_equal(answer.header_count, 5);
  assert_string_equal(header("RateLimit"), "\"default\";r=99;t=1");
  assert_string_equal(header("RateLimit-Policy"), "\"default\";q=100;w=60");
  assert_string_equal(header("X-RateLimit-Limit"), "100");
  assert_string_equal(header("X-RateLimit-Remaining"), "99");
  assert_string_equal(header("X-RateLimit-Reset"), "1767268801");
  assert_string_equal(answer.body, "");
}

TEST(a_denial_names_the_limits_at_fault) {
  stage_open("");
  tidegate_item item = {limiter_named("api", "100/hour; 4/10s"), "k", 1, 4};
  ask(&item, 1);
  item.cost = 1;
  ask(&item, 1);
  assert_int_equal(answer.status, 429);
  assert_string_equal(header("Retry-After"), "3");
  assert_string_equal(header("RateLimit"), "\"api-1\";r=96;t=3, \"api-2\";r=0;t=3");
  assert_string_equal(header("RateLimit-Policy"), "\"api-1\";q=100;w=3600, \"api-2\";q=4;w=10");
  assert_string_equal(header("X-RateLimit-Limit"), "4");
  assert_string_equal(header("Content-Type"), "application/problem+json");
  assert_contains(answer.body, "\"status\":429,");
  assert_contains(answer.body, "\"violated-policies\":[\"api-2\"]}");
}

TEST(the_three_headers_describe_one_limit) {
  tidegate_item item = {fresh("2/second; 1000/day fixed_window"), "k", 1, 1};
  for (int i = 0; i < 3; i++)
    ask(&item, 1);
  assert_string_equal(header("X-RateLimit-Limit"), "2");
  assert_string_equal(header("X-RateLimit-Remaining"), "0");
  assert_string_equal(header("X-RateLimit-Reset"), "1767268801");
}

TEST(with_nothing_left_the_reset_is_when_the_next_request_fits) {
  tidegate_item item = {fresh("10/minute"), "k", 1, 10};
  tidegate_result result = acquire(item.limiter, "k", 10);
  assert_ok(tidegate_answer_format(&item, 1, &result, NULL, &answer));
  assert_string_equal(header("RateLimit"), "\"default\";r=0;t=6");
  assert_string_equal(header("X-RateLimit-Reset"), "1767268806");
}

TEST(a_cap_is_counted_in_concurrent_requests) {
  tidegate_item item = {fresh("100/minute; 1 concurrent"), "k", 1, 1};
  ask(&item, 1);
  assert_string_equal(header("RateLimit-Policy"),
                      "\"default-1\";q=100;w=60, \"default-2\";q=1;qu=\"concurrent-requests\"");
  assert_string_equal(header("X-RateLimit-Limit"), "100");
  ask(&item, 1);
  assert_string_equal(header("RateLimit"), "\"default-1\";r=99;t=1, \"default-2\";r=0;t=1");
  assert_string_equal(header("X-RateLimit-Limit"), "1");
  assert_contains(answer.body, "in progress at once");
}

TEST(a_ban_leaves_nothing_of_its_rule) {
  tidegate_item item = {fresh("1/second; ban 1h"), "k", 1, 1};
  for (int i = 0; i < 3; i++, stage.now += (i - 1) * MINUTE)
    ask(&item, 1);
  assert_string_equal(header("RateLimit"), "\"default\";r=0;t=3540");
  assert_string_equal(header("Retry-After"), "3540");
  assert_contains(answer.body,
                  "led to a ban. Try again in 3540 s.\",\"violated-policies\":[\"default\"]");
}

TEST(an_outage_and_a_block_do_not_blame_a_limit) {
  assert_ok(tidegate_answer_format(
      NULL, 0, &(tidegate_result){.unavailable = true, .retry_after = SECOND}, NULL, &answer));
  assert_int_equal(answer.status, 503);
  assert_string_equal(header("Retry-After"), "1");
  assert_string_equal(header("RateLimit"), "absent");
  assert_null(strstr(answer.body, "limit"));
  assert_ok(tidegate_answer_format(
      NULL, 0, &(tidegate_result){.blocked = true, .retry_after = TIDEGATE_NEVER}, NULL, &answer));
  assert_int_equal(answer.status, 403);
  assert_string_equal(header("Retry-After"), "absent");
}

TEST(what_never_fits_has_no_retry_after) {
  ask(&(tidegate_item){fresh("1/second"), "k", 1, 2}, 1);
  assert_int_equal(answer.status, 429);
  assert_string_equal(header("Retry-After"), "absent");
}

TEST(a_name_stays_text) {
  stage_open("");
  ask(&(tidegate_item){limiter_named("a\"\\\r\nb\xc3\xa9", "0/second"), "k", 1, 1}, 1);
  assert_string_equal(header("RateLimit-Policy"), "\"a____b__\";q=0;w=1");
  assert_contains(answer.body, "[\"a____b__\"]");
}

TEST(the_largest_answer_fits) {
  stage_open("");
  char name[TIDEGATE_MAX_NAME + 1] = {0};
  memset(name, 'n', TIDEGATE_MAX_NAME);
  tidegate_limiter *limiter = limiter_named(name, "1000000000000/366d");
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
  for (size_t i = 0; i < COUNT_OF(items); i++) {
    items[i] = (tidegate_item){.limiter = limiter};
    figures[i] = (tidegate_figures){true, INT64_MAX, INT64_MAX, .reset_after = INT64_MAX};
  }
  tidegate_result result = {.retry_after = INT64_MAX - 1, .reset_after = INT64_MAX, .now = NOON};
  assert_int_equal(tidegate_answer_format(items, 2, &result, NULL, &answer), TIDEGATE_ERR_ARGUMENT);
  assert_ok(tidegate_answer_format(items, COUNT_OF(items), &result, figures, &answer));
  assert_contains(answer.body, "n-64\"]}");
  assert_true(strchr(answer.body, '\0') < answer.storage + sizeof answer.storage);
}

static void assert_written(const tidegate_item *item, int64_t number) {
  tidegate_result result = {.allowed = true, .remaining = number};
  assert_ok(tidegate_answer_format(item, 1, &result, NULL, &answer));
  char expected[24];
  snprintf(expected, sizeof expected, "%lld", (long long)number);
  assert_string_equal(header("X-RateLimit-Remaining"), expected);
}

TEST(numbers_are_written_as_printf_would) {
  tidegate_item item = {fresh("100/minute"), "k", 1, 1};
  for (int64_t four = 0; four < 10000; four++) {
    assert_written(&item, four);
    assert_written(&item, four * 10000 + 9999 - four);
    assert_written(&item, four * 100000001);
  }
  for (int64_t power = 1; power <= INT64_MAX / 10;) {
    power *= 10;
    assert_written(&item, power - 1);
    assert_written(&item, power);
  }
  assert_written(&item, INT64_MAX);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_allowed_request),
      cmocka_unit_test(a_denial_names_the_limits_at_fault),
      cmocka_unit_test(what_never_fits_has_no_retry_after),
      cmocka_unit_test(a_name_stays_text),
      cmocka_unit_test(the_three_headers_describe_one_limit),
      cmocka_unit_test(with_nothing_left_the_reset_is_when_the_next_request_fits),
      cmocka_unit_test(a_cap_is_counted_in_concurrent_requests),
      cmocka_unit_test(a_ban_leaves_nothing_of_its_rule),
      cmocka_unit_test(an_outage_and_a_block_do_not_blame_a_limit),
      cmocka_unit_test(numbers_are_written_as_printf_would),
      cmocka_unit_test(the_largest_answer_fits)};
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
