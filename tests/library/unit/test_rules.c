#include <stdio.h>

#include "support/stage.h"

static void canonical(const char *text, char out[TIDEGATE_RULE_TEXT_SIZE]) {
  tidegate_rule rule;
  tidegate_error error;
  require(tidegate_rule_parse(text, TIDEGATE_TOKEN_BUCKET, &rule, &error) == TIDEGATE_OK, "%s",
          error.message);
  tidegate_rule_format(&rule, out);
}

static void expect_same(const char *text, const char *plain) {
  char actual[TIDEGATE_RULE_TEXT_SIZE];
  char expected[TIDEGATE_RULE_TEXT_SIZE];
  canonical(text, actual);
  canonical(plain, expected);
  assert_string_equal(actual, expected);
}

static void expect_refusal(const char *text, const char *cause) {
  tidegate_rule rule;
  tidegate_error error;
  require(tidegate_rule_parse(text, TIDEGATE_TOKEN_BUCKET, &rule, &error) == TIDEGATE_ERR_RULE,
          "\"%s\" was accepted", text);
  assert_contains(error.message, cause);
}

/* How the library words a cause that the vectors give, where that is not the same. */
static const char *wording_of(const char *cause) {
  static const char *const wordings[][2] = {
      {"unknown unit minut", "unknown unit \"minut\""},
      {"unknown unit huor", "\"100/huor\": unknown unit \"huor\""},
      {"unexpected word please", "unexpected word \"please\""},
      {"a refill would take over 10 years", "refilling the burst would take over 10 years"},
      {"a leaky bucket's queue would move the window's starts",
       "would move a rolling window's starts"},
      {"a zone needs whole days, weeks, months or years",
       "needs whole days, weeks, months or years"},
      {"unknown zone Europe/Atlantis", "unknown zone \"Europe/Atlantis\""},
      {"two limits with one algorithm and window", "the same algorithm and window"}};
  for (size_t i = 0; i < COUNT_OF(wordings); i++)
    if (strcmp(cause, wordings[i][0]) == 0)
      return wordings[i][1];
  return cause;
}

TEST(every_spelling_in_the_vectors) {
  FILE *file = fopen(TESTS_DIRECTORY "/vectors/rules.tsv", "r");
  require(file, "cannot open the vectors");
  char line[256];
  int rows = 0;
  assert_non_null(fgets(line, sizeof line, file));
  for (; fgets(line, sizeof line, file); rows++) {
    char *rest = line;
    const char *text = strsep(&rest, "\t");
    const char *means = strsep(&rest, "\r\n");
    if (strncmp(means, "refuse: ", 8) == 0)
      expect_refusal(text, wording_of(means + 8));
    else
      expect_same(text, means);
  }
  fclose(file);
  assert_int_equal(rows, 92);
}

TEST(text_becomes_the_right_numbers) {
  tidegate_rule rule;
  assert_ok(tidegate_rule_parse("7/90s burst 3; 2/1ms fixed_window", TIDEGATE_GCRA, &rule, NULL));
  assert_int_equal(rule.count, 2);
  assert_int_equal(rule.limits[0].algorithm, TIDEGATE_GCRA);
  assert_int_equal(rule.limits[0].count, 7);
  assert_int_equal(rule.limits[0].window, 90 * SECOND);
  assert_int_equal(rule.limits[0].burst, 3);
  assert_int_equal(rule.limits[1].algorithm, TIDEGATE_FIXED_WINDOW);
  assert_int_equal(rule.limits[1].window, MS);
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_rule_format(&rule, text);
  assert_string_equal(text, "7/90s gcra burst 3; 2/ms fixed_window");
}

TEST(more_spellings) {
  expect_same("10/300 gcra", "10/5m gcra");
  expect_same("10/300 burst 2", "10/5m burst 2");
  expect_same("10/300,5/second", "10/5m; 5/1s");
  expect_same("1.5k/1h 30m", "1500/5400s");
  expect_same(".25/s", "1/4s");
  expect_same("0.125/s", "1/8s");
  expect_same("1.2500/s", "5/4s");
  expect_same("1/s burst 1,000", "1/s burst 1000");
  expect_same("1/day burst 3660", "1/d burst 3660");
  expect_same("1000000000000/s burst 1000000000000", "1000000000000/s");
  expect_same("\t5 calls per Day\r\n", "5/d");
}

TEST(more_refusals) {
  expect_refusal("1/day burst 3661", "over 10 years");
  expect_refusal("1000000000001/s", "over 10^12");
  expect_refusal("1000000000000/s burst 1000000000001", "over 10^12");
  expect_refusal("1/999us", "under 1 ms");
  expect_refusal("1/366d1us", "over 366 days");
  expect_refusal("1/99999999999999999999999999999999999999999999w", "over 366 days");
  expect_refusal("1/1.0000001s", "finer than a microsecond");
  expect_refusal("1/-5s", "negative");
  expect_refusal("1/", "no period");
  expect_refusal("1/1h30", "no unit in \"30\"");
  expect_refusal("1.500/day", "write 1.5 or 1500");
  expect_refusal("1,00/day", "comma is ambiguous");
  expect_refusal("10/60,100/3600", "join limits with ;");
  expect_refusal("10X/day", "\"X/day\"");
  expect_refusal("1/s burst", "burst is not a number");
  expect_refusal("1/s burst 1.5", "not a whole number");
  expect_refusal("1/s burst 2 burst 2", "two bursts");
  expect_refusal("1/s gcras", "\"gcras\"");
  expect_refusal("1/1;1/2;1/3;1/4;1/5;1/6;1/7;1/8;1/9", "at most eight");
  expect_refusal("1/s \033[2J", "\"?[2J\"");
}

TEST(durations) {
  const struct {
    const char *text;
    int64_t value;
  } good[] = {{"250ms", 250 * MS}, {"5", 5 * SECOND},      {"0", 0},
              {"0.000001", 1},     {"1h30m", 90 * MINUTE}, {"3660d", 3660 * DAY}};
  int64_t value;
  for (size_t i = 0; i < COUNT_OF(good); i++) {
    assert_ok(tidegate_duration_parse(good[i].text, &value, NULL));
    assert_int_equal(value, good[i].value);
  }
  const char *bad[] = {"", "-1", "nan", "inf", "s", "5x", "5s;", "1,5", "3660d1us", "1e3"};
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    assert_int_equal(tidegate_duration_parse(bad[i], &value, NULL), TIDEGATE_ERR_DURATION);
}

TEST(limits_given_as_numbers_are_checked) {
  stage_open("");
  const tidegate_limit bad[] = {{TIDEGATE_GCRA, -1, SECOND, .burst = 0},
                                {TIDEGATE_GCRA, 1, -SECOND, .burst = 0},
                                {TIDEGATE_GCRA, 1, SECOND, .burst = -1},
                                {(tidegate_algorithm)99, 1, SECOND, .burst = 0}};
  tidegate_error error;
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    tidegate_rule rule = {1, {bad[i]}};
    assert_null(tidegate_limiter_open_rule(stage.store, &rule, NULL, &error));
    assert_int_equal(error.status, TIDEGATE_ERR_RULE);
  }
  assert_null(tidegate_algorithm_name((tidegate_algorithm)(TIDEGATE_BAN + 1)));
  assert_null(tidegate_limiter_open_rule(stage.store, &(tidegate_rule){0}, NULL, NULL));
  assert_null(tidegate_limiter_open(stage.store, "1/s", &(tidegate_limiter_options){0}, &error));
  assert_contains(error.message, "size");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_spelling_in_the_vectors),
                                     cmocka_unit_test(text_becomes_the_right_numbers),
                                     cmocka_unit_test(more_spellings),
                                     cmocka_unit_test(more_refusals),
                                     cmocka_unit_test(durations),
                                     cmocka_unit_test(limits_given_as_numbers_are_checked)};
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
