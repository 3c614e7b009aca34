/* Decisions worked out in exact fractions. Every field must match. */
#include <stdio.h>

#include "library/conformance/suite.h"
#include "support/stage.h"

enum { RULE, TIME, OPERATION, KEY, AMOUNT, ARGUMENT, ALLOWED, COLUMNS = ALLOWED + 5 };

static int64_t microseconds(const char *text) {
  if (strcmp(text, "never") == 0)
    return TIDEGATE_NEVER;
  char *rest;
  int64_t value = strtoll(text, &rest, 10) * SECOND;
  for (int64_t place = SECOND / 10; *rest && *++rest; place /= 10)
    value += (*rest - '0') * place;
  return value;
}

static tidegate_result run_row(tidegate_limiter *limiter, char *const *row) {
  const char *key = row[KEY];
  int64_t amount = strtoll(row[AMOUNT], NULL, 10);
  int64_t argument = microseconds(row[ARGUMENT]);
  if (strcmp(row[OPERATION], "acquire") == 0)
    return *row[ARGUMENT] ? book(limiter, key, amount, argument) : acquire(limiter, key, amount);
  if (strcmp(row[OPERATION], "peek") == 0)
    return peek(limiter, key, amount);
  tidegate_result result;
  if (strcmp(row[OPERATION], "adjust") == 0) {
    assert_ok(tidegate_adjust(limiter, key, strlen(key), amount, argument, &result));
  } else {
    assert_string_equal(row[OPERATION], "pause");
    assert_ok(tidegate_pause(limiter, key, strlen(key), argument, &result));
  }
  return result;
}

static void compare(int line, char *const *row, tidegate_result result) {
  static const char *const names[] = {"allowed", "remaining", "retry_after", "reset_after",
                                      "delay"};
  const int64_t actual[] = {result.allowed, result.remaining, result.retry_after,
                            result.reset_after, result.delay};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *text = row[ALLOWED + i];
    int64_t expected = i < 2 ? strtoll(text, NULL, 10) : microseconds(text);
    require(actual[i] == expected, "line %d (%s): %s is %lld, not %lld", line, row[RULE], names[i],
            (long long)actual[i], (long long)expected);
  }
}

/* The rows that have the same `case_column` start from an empty store. Returns how many rows there
 * are. */
static int run_file(const char *path, int case_column, const char *name) {
  FILE *file = fopen(path, "r");
  require(file, "cannot open %s", path);
  char text[512];
  char rule[256] = "", present_case[256] = "";
  tidegate_limiter *limiter = NULL;
  int line = 1;
  assert_non_null(fgets(text, sizeof text, file));
  while (fgets(text, sizeof text, file)) {
    line++;
    char *row[COLUMNS];
    char *rest = text;
    for (size_t i = 0; i < COLUMNS; i++) {
      row[i] = strsep(&rest, ",\r\n");
      require(row[i], "line %d is short", line);
    }
    bool is_new_case = strcmp(present_case, row[case_column]) != 0;
    if (is_new_case)
      stage_open("");
    if (is_new_case || strcmp(rule, row[RULE]) != 0)
      limiter = limiter_named(name, row[RULE]);
    snprintf(rule, sizeof rule, "%s", row[RULE]);
    snprintf(present_case, sizeof present_case, "%s", row[case_column]);
    stage.now = microseconds(row[TIME]);
    if (strcmp(row[OPERATION], "reset") == 0)
      assert_ok(tidegate_reset(limiter, row[KEY], strlen(row[KEY])));
    else
      compare(line, row, run_row(limiter, row));
  }
  fclose(file);
  return line - 1;
}

TEST(decisions) {
  assert_int_equal(run_file(TESTS_DIRECTORY "/vectors/decisions.csv", RULE, NULL), 3264);
}

TEST(corrections) {
  assert_int_equal(run_file(TESTS_DIRECTORY "/vectors/corrections.csv", RULE, NULL), 656);
}

TEST(rolling) {
  assert_int_equal(run_file(TESTS_DIRECTORY "/vectors/rolling.csv", RULE, NULL), 1359);
}

TEST(calendar) {
  assert_int_equal(run_file(TESTS_DIRECTORY "/vectors/calendar.csv", RULE, NULL), 610);
}

TEST(bans) {
  assert_int_equal(run_file(TESTS_DIRECTORY "/vectors/bans.csv", RULE, NULL), 723);
}

TEST(changes) {
  assert_int_equal(run_file(TESTS_DIRECTORY "/vectors/changes.csv", KEY, "plan"), 1080);
}

int run_vectors(void) {
  const struct CMUnitTest vectors[] = {cmocka_unit_test(decisions), cmocka_unit_test(corrections),
                                       cmocka_unit_test(rolling),   cmocka_unit_test(calendar),
                                       cmocka_unit_test(bans),      cmocka_unit_test(changes)};
  return cmocka_run_group_tests(vectors, NULL, stage_close);
}
