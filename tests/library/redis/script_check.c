/* Holds the script to tg_decide, for the limits whose state is three numbers: redis_script_check
 * SOCKET.
 *
 * Each case puts states into Redis, runs the script, and compares what it stored with what
 * tg_decide would have. Values are drawn so that the two sides of a comparison are often equal or
 * one apart, at the smallest sizes and the largest. */
#include <hiredis/hiredis.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/algorithm.h"
#include "redis/protocol/script.h"

enum { CASES = 40000, MOST_CHECKS = 3, SERVER_CLOCK_EVERY = 20 };

static redisContext *server;
static const tg_redis redis = {.prefix = "", .prefix_length = 0};
static tg_plan plan = {.store = &(tidegate_store){0}};
static const tg_key keys[MOST_CHECKS] = {{.tag = 0}, {.tag = 1}, {.tag = 2}};
static char names[MOST_CHECKS][TG_KEY_SUFFIX_SIZE + 1];
static int case_number;

#define require(condition)                                                                         \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "case %d, line %d: not %s\n", case_number, __LINE__, #condition);            \
      _Exit(1);                                                                                    \
    }                                                                                              \
  } while (0)

/* ---- Drawing cases --------------------------------------------------------------------------- */

static int64_t below(int64_t bound) {
  static uint64_t seed;
  uint64_t word = seed += 0x9e3779b97f4a7c15;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return (int64_t)((word ^ word >> 31) % (uint64_t)bound);
}

#define one_of(...)                                                                                \
  ((const int64_t[]){__VA_ARGS__}[below(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))])

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
  return tg_max(least, tg_min(value, most));
}

static int64_t near(int64_t value) {
  return value + one_of(-1, 0, 0, 1);
}

static int64_t up_to(int64_t most) {
  return clamp(one_of(0, 1, 2, most - 1, most, below(most + 1), below(most + 1)), 0, most);
}

static tg_limit draw_limit(void) {
  tidegate_rule rule = {.count = 1};
  do {
    rule.limits[0] = (tidegate_limit){
        .algorithm =
            (tidegate_algorithm)one_of(below(TIDEGATE_ROLLING_WINDOW),
                                       below(TIDEGATE_ROLLING_WINDOW), TIDEGATE_CALENDAR_QUOTA),
        .count = one_of(below(8), 1 + below(8), below(3000), up_to(TIDEGATE_MAX_COUNT)),
        .window = one_of(1000, 1000 + below(10), TIDEGATE_SECOND, TG_DAY, up_to(TG_MAX_WINDOW)),
        .burst = one_of(0, 0, below(5), up_to(TIDEGATE_MAX_COUNT))};
  } while (tg_limit_fault(&rule, 0));
  tg_limit limit = tg_limit_prepare(rule.limits, NULL);
  if (limit.family == TG_BUCKET && below(2))
    limit.mark = tg_bucket_mark(limit.count);
  return limit;
}

static tg_state draw_state(const tg_limit *limit, int64_t now) {
  if (below(8) == 0 || (limit->count == 0 && limit->family == TG_BUCKET))
    return (tg_state){0};
  if (limit->family != TG_BUCKET) {
    int64_t start = tg_window_start(limit, now) + one_of(-2, -1, -1, 0, 0, 0, 1) * limit->window;
    int64_t most = below(8) ? limit->count : TIDEGATE_MAX_COUNT;
    return (tg_state){start + tg_window_life(limit), up_to(most),
                      limit->family == TG_QUOTA ? limit->window
                      : tg_window_slides(limit) ? up_to(most)
                                                : 0};
  }
  tg_span owed = tg_bucket_time_for(limit, up_to(limit->capacity));
  int64_t beyond = one_of(0, 0, 0, 0, 0, -owed.whole, below(2000), TG_HORIZON - owed.whole,
                          TG_HORIZON - 2 * owed.whole);
  tg_bucket bucket = {{near(owed.whole + beyond),
                       clamp(one_of(near(owed.slack), up_to(limit->count)), 0, limit->count - 1)},
                      0,
                      limit->mark};
  if (limit->mark && below(2)) /* as another N left it, or a release that kept none */
    bucket.mark =
        below(4)
            ? tg_bucket_mark(tg_max(
                  one_of(up_to(limit->count), near(limit->count), up_to(TIDEGATE_MAX_COUNT)), 1))
            : 0;
  bucket.paused = below(4) ? 0 : tg_max(one_of(near(bucket.owed.whole), up_to(TG_HORIZON)), 0);
  if (below(20) == 0) /* as a greater N left it */
    bucket.owed.slack = up_to(TIDEGATE_MAX_COUNT);
  return tg_bucket_state(bucket, now);
}

static int64_t wait_for(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  return tg_wait(limit, state, &(tg_records){0}, now, cost);
}

static tg_state take(const tg_limit *limit, tg_state state, int64_t now, int64_t cost) {
  return cost ? tg_take(limit, state, &(tg_records){0}, now, now, cost) : state;
}

static int64_t remaining(const tg_limit *limit, tg_state state, int64_t now) {
  tidegate_figures figures;
  tg_describe(limit, state, &(tg_records){0}, now, &figures);
  return figures.remaining;
}

/* An instant at or beside one where something changes for the check. */
static int64_t draw_instant(const tg_check *check, int64_t now) {
  const tg_limit *limit = check->limit;
  int64_t wait = wait_for(limit, check->before, now, tg_max(check->cost, 0));
  int64_t instant = one_of(now, now + tg_min(wait, TG_HORIZON), check->before.until,
                           check->before.until - limit->window, tg_window_start(limit, now));
  return clamp(near(instant), 2 * TG_MAX_WINDOW, TG_LAST_INSTANT);
}

static void draw_patience(tg_decision *decision, int64_t now) {
  const tg_check *check = &decision->checks[below((int64_t)decision->count)];
  int64_t wait = wait_for(check->limit, check->before, now, check->cost);
  int64_t queue = tg_queue(check->limit, check->before, now, check->cost);
  decision->may_book = below(2);
  decision->timeout = one_of(TIDEGATE_FOREVER, tg_max(near(one_of(wait, queue)), 0));
}

static void draw_correction(tg_decision *decision, int64_t now) {
  const tg_check *first = decision->checks;
  if (decision->operation == TIDEGATE_PAUSE) {
    int64_t level = first->before.until - now - first->limit->tolerance.whole;
    decision->argument = clamp(one_of(up_to(TG_HORIZON), near(level)), 0, TG_HORIZON);
  } else if (decision->operation == TIDEGATE_ADJUST) {
    int64_t charged_at = now + one_of(-2, -1, -1, 0, 1) * first->limit->window;
    decision->argument = one_of(TIDEGATE_JUST_NOW, near(charged_at), charged_at);
    for (size_t i = 0; i < decision->count; i++)
      decision->checks[i].cost =
          one_of(-1, 1) * one_of(decision->checks[i].cost, below(3), decision->checks[i].cost,
                                 up_to(INT64_MAX - 1));
  } else if (decision->operation == TIDEGATE_HAND_BACK) {
    static tg_booking bookings[MOST_CHECKS];
    decision->bookings = bookings;
    decision->argument = near(now + below(2));
    for (size_t i = 0; i < decision->count; i++) {
      tg_check *check = &decision->checks[i];
      bookings[i].left = below(6) ? check->before : draw_state(check->limit, now);
      bookings[i].found = draw_state(check->limit, now);
    }
  }
}

/* Returns the instant of the case, which is `now` unless it may move. */
static int64_t draw_decision(tg_decision *decision, tg_limit *limits, int64_t now, bool may_move) {
  decision->operation = (tidegate_operation)one_of(
      TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ACQUIRE, TIDEGATE_ADJUST,
      TIDEGATE_ADJUST, TIDEGATE_PAUSE, one_of(TIDEGATE_PEEK, TIDEGATE_RESET), TIDEGATE_HAND_BACK,
      TIDEGATE_LOWER);
  decision->count = (size_t)one_of(1, 1, 2, MOST_CHECKS);
  for (size_t i = 0; i < decision->count; i++) {
    limits[i] = i > 0 && below(3) == 0 ? limits[0] : draw_limit();
    tg_check *check = &decision->checks[i];
    *check = (tg_check){.limit = &limits[i], .before = draw_state(&limits[i], now)};
    int64_t left = remaining(check->limit, check->before, now);
    check->cost = clamp(one_of(1, near(left), up_to(limits[i].most_cost)), 0, limits[i].most_cost);
  }
  if (may_move && below(2))
    now = draw_instant(decision->checks, now);
  draw_patience(decision, now);
  draw_correction(decision, now);
  return now;
}

/* ---- Redis ----------------------------------------------------------------------------------- */

static redisReply *next_reply(void) {
  void *reply = NULL;
  require(redisGetReply(server, &reply) == REDIS_OK);
  return reply;
}

static int64_t next_integer(void) {
  redisReply *reply = next_reply();
  int64_t integer = reply->integer;
  freeReplyObject(reply);
  return integer;
}

static void append_state(size_t i, tg_state state) {
  double numbers[] = {(double)state.until, (double)state.count, (double)state.extra};
  if (state.until == 0)
    redisAppendCommand(server, "DEL %s", names[i]);
  else
    redisAppendCommand(server, "SET %s %b", names[i], numbers, sizeof numbers);
}

static tg_state next_state(void) {
  redisReply *reply = next_reply();
  double numbers[3] = {0};
  if (reply->type != REDIS_REPLY_NIL) {
    require(reply->len == sizeof numbers);
    memcpy(numbers, reply->str, sizeof numbers);
    require(numbers[0] > 0);
  }
  freeReplyObject(reply);
  tg_state state = {(int64_t)numbers[0], (int64_t)numbers[1], (int64_t)numbers[2]};
  require((double)state.until == numbers[0] && (double)state.count == numbers[1]);
  return state;
}

/* What a run left in a key. It was given no expiry, so one that has any was written. */
typedef struct stored {
  tg_state state;
  int64_t expires_at; /* in milliseconds. -1 if never, -2 if the key is gone */
} stored;

static int64_t server_time(void) {
  redisAppendCommand(server, "TIME");
  redisReply *reply = next_reply();
  int64_t now = strtoll(reply->element[0]->str, NULL, 10) * TIDEGATE_SECOND +
                strtoll(reply->element[1]->str, NULL, 10);
  freeReplyObject(reply);
  return now;
}

static int64_t never_called(void *context) {
  (void)context;
  abort();
}

/* Returns the script's time, and replaces each `before` by what it says it found. `turn` is when
 * the charge is, or was. */
static int64_t run_script(tg_intent intent, int64_t now, int64_t turn, stored *left) {
  static bool loaded;
  static tg_summary summaries[MOST_CHECKS];
  tg_decision *decision = &plan.decision;
  plan.clock = (tg_clock){now == TG_SERVER_CLOCK ? NULL : never_called, .reading = now};
  tg_call call = {&plan,
                  keys,
                  summaries,
                  (UINT64_C(1) << decision->count) - 1,
                  decision->operation == TIDEGATE_PEEK ? TG_TRY : intent,
                  {turn, -1},
                  turn,
                  0};
  tg_script script = {.redis = &redis};
  tg_buffer commands = {0};
  tg_script_add_call(&script, &call);
  tg_script_write(&script, &commands, !loaded);
  free(script.keys.bytes);
  free(script.calls.bytes);
  loaded = true;
  for (size_t i = 0; i < decision->count; i++)
    append_state(i, decision->checks[i].before);
  redisAppendFormattedCommand(server, commands.bytes, commands.length);
  free(commands.bytes);
  for (size_t i = 0; i < decision->count; i++) {
    redisAppendCommand(server, "PEXPIRETIME %s", names[i]);
    redisAppendCommand(server, "GET %s", names[i]);
  }

  for (size_t i = 0; i < decision->count; i++)
    next_integer();
  redisReply *reply = next_reply();
  if (reply->type == REDIS_REPLY_ERROR)
    fprintf(stderr, "%s\n", reply->str);
  tg_script_reply answer = {reply->str, reply->len};
  tg_script_outcome outcome;
  require(tg_script_read_call(&answer, &call, &outcome) && !answer.length && outcome.wanted < 0);
  freeReplyObject(reply);
  for (size_t i = 0; i < decision->count; i++) {
    left[i].expires_at = next_integer();
    left[i].state = next_state();
  }
  return outcome.now;
}

/* ---- Checks ---------------------------------------------------------------------------------- */

static void check_on_given_clock(void) {
  tg_limit limits[MOST_CHECKS];
  int64_t now = one_of(1800000000 * TIDEGATE_SECOND, TG_LAST_INSTANT) - below(TG_MAX_WINDOW);
  now = draw_decision(&plan.decision, limits, now, true);
  tidegate_result result;
  tg_decide(&plan.decision, now, &result);
  tg_check expected[MOST_CHECKS];
  memcpy(expected, plan.decision.checks, sizeof expected);

  stored left[MOST_CHECKS] = {0};
  int64_t earliest = server_time() / 1000;
  require(run_script(TG_COMMIT, now, result.charged_at, left) == now);
  for (size_t i = 0; i < plan.decision.count; i++) {
    require(tg_state_equal(plan.decision.checks[i].before, expected[i].before));
    require(tg_state_equal(left[i].state, expected[i].after));
    int64_t life = (tg_max(expected[i].after.until - now, 0) + TG_DAY) / 1000;
    if (tg_state_equal(expected[i].before, expected[i].after))
      require(left[i].expires_at < 0);
    else if (expected[i].after.until)
      require(left[i].expires_at >= earliest + life &&
              left[i].expires_at < earliest + life + 60000);
  }
}

static void check_on_server_clock(void) {
  tg_limit limits[MOST_CHECKS];
  int64_t earliest = server_time();
  draw_decision(&plan.decision, limits, earliest, false);
  tidegate_result result;
  tg_decide(&plan.decision, earliest, &result);
  tg_check given[MOST_CHECKS];
  memcpy(given, plan.decision.checks, sizeof given);
  stored left[MOST_CHECKS] = {0};
  int64_t now = run_script(TG_COMMIT, TG_SERVER_CLOCK, result.charged_at, left);
  int64_t latest = server_time();
  require(now >= earliest && now <= latest);
  tg_decide(&plan.decision, now, &result);
  for (size_t i = 0; i < plan.decision.count; i++) {
    const tg_check *check = &plan.decision.checks[i];
    require(tg_state_equal(check->before, given[i].before));
    if (tg_state_equal(check->before, check->after)) {
      require(left[i].expires_at < 0);
    } else if (check->after.until > latest) {
      require(tg_state_equal(left[i].state, check->after));
      require(left[i].expires_at == (check->after.until + 999) / 1000);
    }
  }
}

/* When a bucket is full, in ticks. */
static tg_wide full_at(const tg_limit *limit, tg_state state, int64_t now) {
  return tg_product(now, limit->count) +
         tg_bucket_ticks(limit, tg_bucket_at(limit, state, now).owed);
}

/* A charge is made, another caller's may follow, and the first is undone. The key must have no
 * more left than if the first had never been made, and as much if no time has passed. */
static void check_undo(void) {
  tg_limit limit = draw_limit();
  int64_t then = 1800000000 * TIDEGATE_SECOND + below(TG_MAX_WINDOW);
  tg_state start = draw_state(&limit, then);
  if (limit.family == TG_BUCKET && start.until > then && tg_bucket_has_risen(&limit, start))
    start = tg_bucket_state(tg_bucket_at(&limit, start, then), then); /* as any charge would */
  int64_t cost = up_to(limit.most_cost), other = up_to(limit.most_cost);
  if (cost == 0 || wait_for(&limit, start, then, cost) > 0)
    return;
  tg_state charged = take(&limit, start, then, cost);
  int64_t now = then + clamp(one_of(0, near(charged.until - then), below(limit.window),
                                    near(start.until - then)),
                             0, TG_HORIZON);
  int64_t between = then + up_to(now - then);
  if (wait_for(&limit, charged, between, other) > 0)
    other = 0;
  plan.decision = (tg_decision){.operation = TIDEGATE_ACQUIRE, .count = 1};
  tg_state found = take(&limit, charged, between, other);
  plan.decision.checks[0] =
      (tg_check){.limit = &limit, .cost = cost, .before = found, .after = charged};
  stored left[MOST_CHECKS] = {0};
  run_script(TG_UNDO, now, then, left);

  tg_state ideal = take(&limit, start, between, other);
  if (limit.family != TG_BUCKET) {
    require(remaining(&limit, left->state, now) == remaining(&limit, ideal, now));
    return;
  }
  tg_wide unpaid = tg_bucket_ticks(&limit, tg_bucket_at(&limit, charged, now).owed);
  tg_wide price = tg_product(cost, limit.window);
  require(full_at(&limit, left->state, now) >= full_at(&limit, ideal, now));
  require(full_at(&limit, left->state, now) ==
          full_at(&limit, found, now) - (unpaid < price ? unpaid : price));
  if (now == then || other == 0)
    require(full_at(&limit, left->state, now) == full_at(&limit, ideal, now));
}

int main(int count, char **arguments) {
  require(count == 2);
  server = redisConnectUnix(arguments[1]);
  require(server && !server->err);
  for (size_t i = 0; i < MOST_CHECKS; i++)
    tg_key_format(keys[i].tag, keys[i].digest, names[i]);
  for (case_number = 0; case_number < CASES; case_number++) {
    if (case_number % SERVER_CLOCK_EVERY == 0)
      check_on_server_clock();
    else if (case_number % 4 == 0)
      check_undo();
    else
      check_on_given_clock();
  }
  redisFree(server);
  return 0;
}
