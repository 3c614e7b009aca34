/* Random operations, through the store and through the model. TIDEGATE_TEST_RUNS sets how many
 * seeds are tried. */
#include <stdio.h>

#include "conformance/model.h"
#include "conformance/suite.h"
#include "support/stage.h"

#define RULES 3
#define KEYS 2
#define LIMITS 3
#define ITEMS 3
#define STEPS 100

typedef struct subject {
  tidegate_limiter *limiter;
  bool named;
  model_state *states[LIMITS]; /* each for KEYS keys */
} subject;

typedef struct booking {
  subject *subject; /* NULL if there is none */
  int key;
  int64_t comes_at;
  tidegate_turn turn;
  model_state found[LIMITS], left[LIMITS];
} booking;

typedef struct world {
  int run;
  uint64_t seed;
  int64_t window; /* the scale of its time */
  subject subjects[RULES];
  model_state states[RULES * LIMITS][KEYS];
  booking bookings[2];
} world;

static const char keys[] = "ab";

static const tidegate_rule *rule_of(const subject *rule) {
  return tidegate_limiter_rule(rule->limiter);
}

static bool is_window(tidegate_algorithm algorithm) {
  return algorithm == TIDEGATE_FIXED_WINDOW || algorithm == TIDEGATE_SLIDING_WINDOW;
}

/* A limit that an earlier rule has too shares its state, as does a named window with another N. */
static model_state *state_for(world *self, size_t index, size_t limit) {
  const subject *rule = &self->subjects[index];
  const tidegate_limit *own = &rule_of(rule)->limits[limit];
  for (const subject *other = self->subjects; other < rule; other++)
    for (size_t i = 0; other->named == rule->named && i < rule_of(other)->count; i++) {
      const tidegate_limit *theirs = &rule_of(other)->limits[i];
      if (theirs->algorithm == own->algorithm && theirs->window == own->window &&
          theirs->burst == own->burst &&
          (theirs->count == own->count || (rule->named && is_window(own->algorithm))))
        return other->states[i];
    }
  return self->states[index * LIMITS + limit];
}

static void add_rule(world *self, size_t index) {
  static const int64_t counts[] = {0, 1, 2, 3, 3, 5, 7, 7, 12, 1000, 3000000007, 999999999989};
  tidegate_rule rule = {.count = 1 + (size_t)random_below(&self->seed, LIMITS)};
  for (size_t i = 0; i < rule.count; i++) {
    tidegate_limit *limit = &rule.limits[i];
    limit->algorithm = (tidegate_algorithm)random_below(&self->seed, TIDEGATE_ALGORITHMS);
    limit->count = random_of(&self->seed, counts);
    limit->window = self->window * (int64_t)(2 * i + 1);
    if (!is_window(limit->algorithm) && random_below(&self->seed, 2))
      limit->burst = 1 + random_below(&self->seed, limit->count < 1000 ? 9 : limit->count);
  }
  if (index && random_below(&self->seed, 2)) { /* a changed plan */
    rule = *rule_of(&self->subjects[index - 1]);
    rule.limits[0].count += random_below(&self->seed, 3);
  }
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_rule_format(&rule, text);
  subject *added = &self->subjects[index];
  added->named = random_below(&self->seed, 3);
  added->limiter = limiter_named(added->named ? "name" : NULL, text);
  for (size_t i = 0; i < rule_of(added)->count; i++)
    added->states[i] = state_for(self, index, i);
}

static int64_t random_duration(world *self) {
  int64_t scale = random_below(&self->seed, 3) ? self->window : 6 * self->window;
  return random_below(&self->seed, 8) ? random_below(&self->seed, scale)
                                      : random_below(&self->seed, 2);
}

static int64_t random_cost(world *self, const subject *rule) {
  int64_t count = rule_of(rule)->limits[0].count;
  return random_below(&self->seed, 2) ? 1 : random_below(&self->seed, count + 2);
}

static size_t add_checks(const subject *rule, int key, int64_t cost, model_check *checks) {
  const tidegate_rule *limits = rule_of(rule);
  for (size_t i = 0; i < limits->count; i++)
    checks[i] = (model_check){limits->limits[i], &rule->states[i][key], cost};
  return limits->count;
}

static void compare(const world *self, const tidegate_result *a, const tidegate_result *b) {
#define SAME(field)                                                                                \
  require(a->field == b->field, "run %d: " #field " is %lld, and %lld in the model", self->run,    \
          (long long)a->field, (long long)b->field)
  SAME(allowed);
  SAME(limit);
  SAME(remaining);
  SAME(retry_after);
  SAME(reset_after);
  SAME(delay);
  SAME(now);
  SAME(charged_at);
}

static bool hand_back(world *self, booking *made) {
  const subject *rule = made->subject;
  bool expected = stage.now < made->comes_at;
  for (size_t i = 0; i < rule_of(rule)->count; i++)
    expected &= model_same(&rule->states[i][made->key], &made->left[i]);
  for (size_t i = 0; expected && i < rule_of(rule)->count; i++)
    rule->states[i][made->key] = made->found[i];
  bool returned;
  assert_ok(tidegate_hand_back(rule->limiter, &keys[made->key], 1, &made->turn, &returned));
  require(returned == expected, "run %d: the turn was %sreturned", self->run,
          returned ? "" : "not ");
  made->comes_at = 0;
  return returned;
}

static tidegate_call random_call(world *self) {
  static const tidegate_operation operations[] = {
      TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE,
      TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_PEEK,
      TIDEGATE_RESET,   TIDEGATE_ADJUST,  TIDEGATE_ADJUST,  TIDEGATE_PAUSE};
  tidegate_call call = {.count = 1};
  call.operation = random_of(&self->seed, operations);
  call.patience = (tidegate_patience)random_below(&self->seed, 3);
  call.timeout = random_duration(self);
  call.duration = random_duration(self) / 4;
  call.charged_at = stage.now + self->window / 2 - random_duration(self);
  if (call.patience != TIDEGATE_TURN_WITHIN && random_below(&self->seed, 2))
    call.count += (size_t)random_below(&self->seed, ITEMS);
  return call;
}

static bool has_bucket(const subject *rule) {
  for (size_t i = 0; i < rule_of(rule)->count; i++)
    if (!is_window(rule_of(rule)->limits[i].algorithm))
      return true;
  return false;
}

static tidegate_result step(world *self) {
  tidegate_call call = random_call(self);
  tidegate_item items[ITEMS];
  model_check checks[ITEMS * LIMITS];
  size_t count = 0;
  booking made = {0};
  for (size_t i = 0; i < call.count; i++) {
    made.subject = &random_of(&self->seed, self->subjects);
    made.key = (int)random_below(&self->seed, KEYS);
    if (call.operation == TIDEGATE_PAUSE && !has_bucket(made.subject))
      call.operation = TIDEGATE_PEEK;
    int64_t cost = random_cost(self, made.subject);
    if (call.operation == TIDEGATE_ADJUST && random_below(&self->seed, 3))
      cost = -cost;
    items[i] = (tidegate_item){made.subject->limiter, &keys[made.key], 1, cost};
    count += add_checks(made.subject, made.key, cost, checks + count);
  }
  call.items = items;
  bool books = call.operation == TIDEGATE_ACQUIRE && call.patience == TIDEGATE_TURN_WITHIN;
  call.turn = books ? &made.turn : NULL;
  for (size_t i = 0; books && i < count; i++)
    made.found[i] = *checks[i].state;
  tidegate_result result = perform(call);
  tidegate_result expected = model_perform(&call, checks, count, stage.now);
  compare(self, &result, &expected);
  if (books && result.delay) {
    for (size_t i = 0; i < count; i++)
      made.left[i] = *checks[i].state;
    made.comes_at = stage.now + result.delay;
    random_of(&self->seed, self->bookings) = made;
  }
  return result;
}

/* Often to the very instant at which an answer changes, and sometimes backwards. */
static void move_clock(world *self, const tidegate_result *last) {
  int64_t edge = last->allowed ? last->delay : last->retry_after;
  int64_t choice = random_below(&self->seed, 16);
  if (choice < 3 && edge < 20 * self->window)
    stage.now += edge - random_below(&self->seed, 2);
  else if (choice == 3 && last->reset_after < 20 * self->window)
    stage.now += last->reset_after - random_below(&self->seed, 2);
  else if (choice == 4)
    stage.now += self->window - stage.now % self->window - random_below(&self->seed, 2);
  else if (choice == 5)
    stage.now -= random_duration(self) / 2;
  else if (choice < 10)
    stage.now += random_duration(self) / 2;
}

TEST(the_store_agrees_with_the_model) {
  static const int64_t windows[] = {1000, 1009, 333333, 3 * SECOND, MINUTE, 30 * DAY};
  const char *runs = getenv("TIDEGATE_TEST_RUNS");
  int returned = 0;
  for (int run = 0; run < (runs ? strtol(runs, NULL, 10) : 120); run++) {
    world self = {.run = run, .seed = (uint64_t)run};
    self.window = random_of(&self.seed, windows);
    stage_open("");
    for (size_t i = 0; i < RULES; i++)
      add_rule(&self, i);
    for (int i = 0; i < STEPS; i++) {
      tidegate_result result = step(&self);
      move_clock(&self, &result);
      booking *made = &random_of(&self.seed, self.bookings);
      if (made->subject && random_below(&self.seed, made->comes_at ? 2 : 20) == 0)
        returned += hand_back(&self, made);
    }
  }
  assert_true(returned > 10);
}

int run_differential(void) {
  const struct CMUnitTest differential[] = {cmocka_unit_test(the_store_agrees_with_the_model)};
  return cmocka_run_group_tests(differential, NULL, stage_close);
}
