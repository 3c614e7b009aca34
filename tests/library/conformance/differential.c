/* Random operations, through the store and through the model. TIDEGATE_TEST_RUNS sets how many
 * seeds are tried. */
#include <stdio.h>

#include "library/conformance/model.h"
#include "library/conformance/suite.h"
#include "support/stage.h"

#define RULES 3
#define KEYS 2
#define LIMITS 4
#define ITEMS 3

typedef struct subject {
  tidegate_limiter *limiter;
  bool named;
  model_state *states[LIMITS]; /* each for KEYS keys */
} subject;

typedef struct request {
  size_t item_count, count;
  tidegate_item items[ITEMS];
  model_check checks[ITEMS * LIMITS];
} request;

typedef struct booking {
  request asked; /* with no items if there is none */
  int64_t comes_at;
  tidegate_turn turn;
  model_state found[ITEMS * LIMITS], left[ITEMS * LIMITS];
} booking;

typedef struct world {
  int run;
  uint64_t seed;
  int64_t window; /* the scale of its time */
  bool has_bans;
  bool goes_forward;       /* since the store may have forgotten what a step back would meet */
  bool is_busy;            /* its rolling windows get hundreds of charges */
  tidegate_limiter *flood; /* or NULL. Its keys make a local store grow */
  int64_t flooded;
  int64_t charges[8]; /* some recent charged_at */
  subject subjects[RULES];
  model_state states[RULES * LIMITS][KEYS];
  booking bookings[2];
} world;

static const char keys[] = "ab";

static int64_t below(world *self, int64_t bound) {
  return random_below(&self->seed, bound);
}

static const tidegate_rule *rule_of(const subject *rule) {
  return tidegate_limiter_rule(rule->limiter);
}

static bool is_bucket(tidegate_algorithm algorithm) {
  return algorithm == TIDEGATE_TOKEN_BUCKET || algorithm == TIDEGATE_GCRA ||
         algorithm == TIDEGATE_LEAKY_BUCKET;
}

static bool same_numbers(const tidegate_limit *a, const tidegate_limit *b) {
  return a->count == b->count && a->burst == b->burst;
}

/* A limit that an earlier rule has too shares its state, as does a named one with other numbers.
 * Only named rules have bans here. */
static model_state *state_for(world *self, size_t index, size_t limit) {
  const subject *rule = &self->subjects[index];
  const tidegate_limit *own = &rule_of(rule)->limits[limit];
  for (const subject *other = self->subjects; other < rule; other++)
    for (size_t i = 0; other->named == rule->named && i < rule_of(other)->count; i++) {
      const tidegate_limit *theirs = &rule_of(other)->limits[i];
      if (theirs->algorithm == own->algorithm && theirs->window == own->window &&
          (rule->named || same_numbers(theirs, own)))
        return other->states[i];
    }
  return self->states[index * LIMITS + limit];
}

static tidegate_limit random_limit(world *self, size_t place) {
  static const int64_t counts[] = {0, 1, 2, 3, 3, 5, 7, 7, 12, 1000, 3000000007, 999999999989};
  tidegate_limit limit = {.algorithm = (tidegate_algorithm)below(self, TIDEGATE_ALGORITHMS),
                          .count = self->is_busy ? 150 + below(self, 200)
                                                 : random_of(&self->seed, counts),
                          .window = self->window * (int64_t)(2 * place + 1)};
  if (place == 0 && self->is_busy)
    limit.algorithm = TIDEGATE_ROLLING_WINDOW;
  else if (place == 0 && self->window == 30 * DAY && below(self, 2))
    limit =
        (tidegate_limit){TIDEGATE_CALENDAR_QUOTA, limit.count, limit.window, .calendar.months = 1};
  if (is_bucket(limit.algorithm) && below(self, 2))
    limit.burst = 1 + below(self, limit.count < 1000 ? 9 : limit.count);
  return limit;
}

static bool has(const tidegate_rule *rule, tidegate_algorithm algorithm) {
  for (size_t i = 0; i < rule->count; i++)
    if (rule->limits[i].algorithm == algorithm)
      return true;
  return false;
}

static void add_rule(world *self, size_t index) {
  tidegate_rule rule;
  do {
    rule.count = 1 + (size_t)below(self, LIMITS - 1);
    for (size_t i = 0; i < rule.count; i++)
      rule.limits[i] = random_limit(self, i);
  } while (has(&rule, TIDEGATE_ROLLING_WINDOW) && has(&rule, TIDEGATE_LEAKY_BUCKET));
  if (index && below(self, 2)) { /* a changed plan */
    rule = *rule_of(&self->subjects[index - 1]);
    rule.count -= has(&rule, TIDEGATE_BAN);
    rule.limits[0].count += below(self, 3);
  }
  subject *added = &self->subjects[index];
  added->named = below(self, 3);
  if (self->has_bans && added->named)
    rule.limits[rule.count++] = (tidegate_limit){TIDEGATE_BAN, 1 + self->run % 3, self->window,
                                                 .longest_ban = 5 * self->window};
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_rule_format(&rule, text);
  added->limiter = limiter_named(added->named ? "name" : NULL, text);
  for (size_t i = 0; i < rule_of(added)->count; i++)
    added->states[i] = state_for(self, index, i);
}

static int64_t random_duration(world *self) {
  int64_t scale = below(self, 3) ? self->window : 6 * self->window;
  return below(self, 8) ? below(self, scale) / (self->is_busy ? 50 : 1) : below(self, 2);
}

static void compare(const world *self, const tidegate_result *a, const tidegate_result *b) {
#define SAME(field)                                                                                \
  require(a->field == b->field, "run %d: " #field " is %lld, and %lld in the model", self->run,    \
          (long long)a->field, (long long)b->field)
  SAME(allowed);
  SAME(banned);
  SAME(limit);
  SAME(remaining);
  SAME(retry_after);
  SAME(reset_after);
  SAME(next_after);
  SAME(delay);
  SAME(now);
  SAME(charged_at);
}

/* A store knows a rolling window as a booking left it only by its total and its newest instant. */
static bool is_disguised(const model_check *check, model_state *left) {
  model_check as_left = {.limit = check->limit, .state = left};
  int64_t front = model_front(left, 0);
  return check->limit.algorithm == TIDEGATE_ROLLING_WINDOW &&
         model_front(check->state, 0) == front &&
         (!check->cost || model_units_at(check, front) == model_units_at(&as_left, front));
}

static bool hand_back(world *self, booking *made) {
  const model_check *checks = made->asked.checks;
  bool expected = stage.now < made->comes_at;
  for (size_t i = 0; i < made->asked.count; i++) {
    if (checks[i].limit.algorithm == TIDEGATE_BAN || model_same(checks[i].state, &made->left[i]))
      continue;
    if (!checks[i].cost || is_disguised(&checks[i], &made->left[i]) ||
        model_same(checks[i].state, &(model_state){0}))
      return false;
    expected = false;
  }
  for (size_t i = 0; expected && i < made->asked.count; i++)
    if (checks[i].limit.algorithm != TIDEGATE_BAN)
      *checks[i].state = made->found[i];
  bool returned = perform((tidegate_call){.operation = TIDEGATE_HAND_BACK,
                                          .items = made->asked.items,
                                          .count = made->asked.item_count,
                                          .turn = &made->turn})
                      .allowed;
  require(returned == expected, "run %d: the turn was %sreturned", self->run,
          returned ? "" : "not ");
  made->comes_at = 0;
  return returned;
}

static tidegate_call random_call(world *self) {
  static const tidegate_operation operations[] = {
      TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE,
      TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_PEEK,    TIDEGATE_ADJUST,  TIDEGATE_ADJUST,
      TIDEGATE_PAUSE,   TIDEGATE_RESET,   TIDEGATE_LOWER};
  tidegate_call call = {.count = 1};
  call.operation = operations[below(
      self, self->is_busy && below(self, 50) ? 10 : (int64_t)COUNT_OF(operations))];
  call.patience = (tidegate_patience)below(self, 3);
  call.timeout = random_duration(self);
  call.duration = random_duration(self) / 4;
  call.charged_at = below(self, 2) ? stage.now + self->window / 2 - random_duration(self)
                                   : random_of(&self->seed, self->charges);
  if (call.operation != TIDEGATE_LOWER && below(self, 2))
    call.count += (size_t)below(self, ITEMS);
  return call;
}

/* The model does not say what one call does to a bucket that it reaches under two sets of numbers.
 */
static void add_item(request *asked, const subject *rule, int64_t key, int64_t cost) {
  const tidegate_rule *limits = rule_of(rule);
  model_check *added = asked->checks + asked->count;
  for (size_t i = 0; i < limits->count; i++) {
    added[i] = (model_check){limits->limits[i], &rule->states[i][key], cost, asked->item_count};
    for (const model_check *other = asked->checks; other < added; other++)
      if (other->state == added[i].state && is_bucket(other->limit.algorithm) &&
          !same_numbers(&other->limit, &added[i].limit))
        return;
  }
  asked->count += limits->count;
  asked->items[asked->item_count++] = (tidegate_item){rule->limiter, &keys[key], 1, cost};
}

static bool can_pause(const tidegate_rule *rule) {
  for (size_t i = 0; i < rule->count; i++)
    if (is_bucket(rule->limits[i].algorithm))
      return true;
  return has(rule, TIDEGATE_ROLLING_WINDOW) || has(rule, TIDEGATE_BAN);
}

static void choose_items(world *self, tidegate_call *call, request *asked) {
  int64_t key = 0;
  asked->item_count = asked->count = 0;
  for (size_t i = 0; i < call->count; i++) {
    const subject *rule = &self->subjects[self->is_busy && below(self, 4) ? 0 : below(self, RULES)];
    if (!self->is_busy && (i == 0 || call->patience != TIDEGATE_TURN_WITHIN))
      key = below(self, KEYS);
    if (call->operation == TIDEGATE_PAUSE && !can_pause(rule_of(rule)))
      call->operation = TIDEGATE_PEEK;
    int64_t cost =
        below(self, self->is_busy ? 100 : 2) ? 1 : below(self, rule_of(rule)->limits[0].count + 2);
    add_item(asked, rule, key, call->operation == TIDEGATE_ADJUST && below(self, 3) ? -cost : cost);
  }
  call->items = asked->items;
  call->count = asked->item_count;
}

static tidegate_result step(world *self) {
  static booking made;
  tidegate_call call = random_call(self);
  choose_items(self, &call, &made.asked);
  const tidegate_item *item = call.items;
  bool books = call.operation == TIDEGATE_ACQUIRE && call.patience == TIDEGATE_TURN_WITHIN;
  call.turn = books ? &made.turn : NULL;
  for (size_t i = 0; books && i < made.asked.count; i++)
    made.found[i] = *made.asked.checks[i].state;
  tidegate_result result;
  if (call.operation == TIDEGATE_ACQUIRE && call.patience == TIDEGATE_ANY_QUEUE && call.count == 1)
    assert_ok(tidegate_acquire(item->limiter, item->key, 1, item->cost, &result));
  else
    result = perform(call);
  tidegate_result expected = model_perform(&call, made.asked.checks, made.asked.count, stage.now);
  compare(self, &result, &expected);
  if (call.count ==
      1) /* the model has no `used`, but the general path must agree with the others */
    assert_int_equal(result.used,
                     peek(item->limiter, (char[]){*(const char *)item->key, 0}, 0).used);
  random_of(&self->seed, self->charges) = result.charged_at;
  if (books && result.delay) {
    for (size_t i = 0; i < made.asked.count; i++) {
      made.left[i] = *made.asked.checks[i].state;
      self->goes_forward |= made.left[i].record_count > 0;
    }
    made.comes_at = stage.now + result.delay;
    random_of(&self->seed, self->bookings) = made;
  }
  return result;
}

/* Often to the very instant at which an answer changes, and sometimes backwards. */
static void move_clock(world *self, const tidegate_result *last) {
  int64_t edge = last->allowed ? last->delay : last->retry_after;
  int64_t choice = self->is_busy ? 5 + below(self, 5) : below(self, 16);
  if (choice < 3 && edge < 20 * self->window)
    stage.now += edge - (edge && below(self, 2));
  else if (choice == 3 && last->reset_after < 20 * self->window)
    stage.now += last->reset_after - (last->reset_after && below(self, 2));
  else if (choice == 4)
    stage.now += self->window - stage.now % self->window - below(self, 2);
  else if (choice == 5 && !self->goes_forward)
    stage.now -= random_duration(self) / 2;
  else if (choice < 10)
    stage.now += random_duration(self) / (self->is_busy ? 6 : 2);
}

static int play(world *self) {
  static const int64_t windows[] = {1000, 1009, 333333, 3 * SECOND, MINUTE, 30 * DAY};
  self->window = random_of(&self->seed, windows);
  self->has_bans = self->run % 4 == 1;
  self->is_busy = self->run % 20 == 2;
  stage_open("");
  if (self->run % 10 < 3 && !tidegate_store_is_remote(stage.store))
    self->flood = limiter_for("9/366d rolling_window");
  self->goes_forward = self->flood || self->has_bans || self->is_busy;
  /* A file that earlier runs have crowded may forget too. */
  if (!self->goes_forward && !tidegate_store_is_remote(stage.store))
    stage_open_isolated();
  for (size_t i = 0; i < RULES; i++)
    add_rule(self, i);
  int returned = 0;
  for (int i = 0; i < (self->is_busy ? 800 : 100); i++) {
    tidegate_result result = step(self);
    for (int more = self->is_busy ? 8 : 60; self->flood && more--; self->flooded++)
      assert_ok(tidegate_acquire(self->flood, &(int64_t){self->flooded % 4999}, 8, 1,
                                 &(tidegate_result){0}));
    move_clock(self, &result);
    booking *made = &random_of(&self->seed, self->bookings);
    if (made->asked.count && below(self, made->comes_at ? 2 : 20) == 0)
      returned += hand_back(self, made);
  }
  return returned;
}

TEST(the_store_agrees_with_the_model) {
  static world self;
  const char *runs = getenv("TIDEGATE_TEST_RUNS");
  int returned = 0;
  for (int run = 0; run < (runs ? strtol(runs, NULL, 10) : 120); run++) {
    self = (world){.run = run, .seed = (uint64_t)run};
    returned += play(&self);
  }
  assert_true(returned > 10);
}

int run_differential(void) {
  const struct CMUnitTest differential[] = {cmocka_unit_test(the_store_agrees_with_the_model)};
  return cmocka_run_group_tests(differential, NULL, stage_close);
}
