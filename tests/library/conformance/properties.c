/* The promises that hold for any traffic, tried on seeded random traffic. */
#include <stdio.h>

#include "library/conformance/suite.h"
#include "support/stage.h"

#define RUNS 24
#define REQUESTS 80

typedef struct trial {
  uint64_t seed;
  tidegate_limiter *limiter;
  tidegate_limit limit;
} trial;

static trial begin(int run) {
  trial self = {.seed = (uint64_t)run};
  char rule[64];
  int64_t count = 1 + random_below(&self.seed, 12);
  int64_t window = 1000 + random_below(&self.seed, 3 * SECOND);
  snprintf(rule, sizeof rule, "%lld/%lldus %s", (long long)count, (long long)window,
           tidegate_algorithm_name((tidegate_algorithm)(run % TIDEGATE_ALGORITHMS)));
  self.limiter = fresh(rule);
  self.limit = tidegate_limiter_rule(self.limiter)->limits[0];
  return self;
}

/* Lets some time pass, mostly less than the limit would like, and picks a cost. */
static int64_t next_cost(trial *self) {
  if (random_below(&self->seed, 2))
    stage.now += random_below(&self->seed, 2 * self->limit.window / self->limit.count);
  return random_below(&self->seed, 3) ? 1 : 1 + random_below(&self->seed, self->limit.count);
}

static int64_t most_in_a_window(const tidegate_limit *limit, int64_t largest_cost) {
  if (limit->algorithm == TIDEGATE_TOKEN_BUCKET)
    return limit->count + limit->burst - 1;
  if (limit->algorithm == TIDEGATE_GCRA || limit->algorithm == TIDEGATE_LEAKY_BUCKET)
    return limit->count + largest_cost - 1;
  return limit->algorithm == TIDEGATE_ROLLING_WINDOW ? limit->count : 2 * limit->count;
}

TEST(no_span_starts_more_than_the_bound) {
  for (int run = 0; run < RUNS; run++) {
    trial self = begin(run);
    int64_t starts[REQUESTS];
    int64_t costs[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
      int64_t cost = next_cost(&self);
      tidegate_result result = i % 2 ? acquire(self.limiter, "k", cost)
                                     : book(self.limiter, "k", cost, self.limit.window);
      starts[i] = stage.now + result.delay;
      costs[i] = result.allowed ? cost : 0;
    }
    for (int from = 0; from < REQUESTS; from++) {
      int64_t units = 0;
      int64_t largest = 1;
      for (int i = 0; i < REQUESTS; i++)
        if (starts[i] >= starts[from] && starts[i] < starts[from] + self.limit.window) {
          units += costs[i];
          largest = costs[i] > largest ? costs[i] : largest;
        }
      assert_in_range(units, 0, most_in_a_window(&self.limit, largest));
    }
  }
}

static void expect_least_wait(const trial *self, int64_t cost, int64_t wait) {
  int64_t now = stage.now;
  stage.now = now + wait - 1;
  assert_false(peek(self->limiter, "k", cost).allowed);
  stage.now = now + wait;
  assert_true(peek(self->limiter, "k", cost).allowed);
  stage.now = now;
}

TEST(a_denial_takes_nothing_and_names_the_least_wait) {
  int denials = 0;
  for (int run = 0; run < RUNS; run++) {
    trial self = begin(run);
    for (int i = 0; i < REQUESTS / 2; i++) {
      int64_t cost = next_cost(&self);
      tidegate_result before = peek(self.limiter, "k", cost);
      tidegate_result result = acquire(self.limiter, "k", cost);
      assert_int_equal(result.allowed, before.allowed);
      if (result.allowed)
        continue;
      denials++;
      tidegate_result after = peek(self.limiter, "k", cost);
      assert_int_equal(after.remaining, before.remaining);
      assert_int_equal(after.reset_after, before.reset_after);
      expect_least_wait(&self, cost, result.retry_after);
    }
  }
  assert_true(denials > RUNS);
}

TEST(nobody_overtakes_a_booked_turn) {
  for (int run = 0; run < RUNS; run++) {
    trial self = begin(run);
    int64_t latest = 0;
    for (int i = 0; i < REQUESTS; i++) {
      int64_t cost = next_cost(&self);
      tidegate_result result = i % 2 ? acquire(self.limiter, "k", cost)
                                     : book(self.limiter, "k", cost, 3 * self.limit.window);
      if (result.allowed) {
        assert_true(stage.now + result.delay >= latest);
        latest = stage.now + result.delay;
      }
    }
  }
}

int run_properties(void) {
  const struct CMUnitTest properties[] = {
      cmocka_unit_test(no_span_starts_more_than_the_bound),
      cmocka_unit_test(a_denial_takes_nothing_and_names_the_least_wait),
      cmocka_unit_test(nobody_overtakes_a_booked_turn)};
  return cmocka_run_group_tests(properties, NULL, stage_close);
}
