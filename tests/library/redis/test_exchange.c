/* The exchange, driven by hand with made-up replies and a made-up time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#include <tidegate.h>

#define NOW 1.8e15
#define MILLISECOND 1000

static struct {
  tidegate_store *store;
  tidegate_item items[2];
  tidegate_exchange *exchange;
  const tidegate_message *message;
  int64_t now;
  int notices[3];
} test;

static void count_notice(void *context, tidegate_notice kind, const char *message) {
  (void)context, (void)message;
  test.notices[kind]++;
}

static tidegate_store *open_carried(const char *url, tidegate_error *error) {
  tidegate_store_options options = {
      .size = sizeof options, .carried = true, .keeps_no_notes = true, .notice = count_notice};
  return tidegate_store_open_with(url, &options, error);
}

/* The keys "user" and "all" are in different slots. */
static void open_store(const char *url) {
  memset(&test, 0, sizeof test);
  test.now = TIDEGATE_SECOND;
  test.store = open_carried(url, NULL);
  tidegate_limiter *limiter = tidegate_limiter_open(test.store, "1/minute", NULL, NULL);
  assert_non_null(limiter);
  test.items[0] = (tidegate_item){limiter, "user", 4, 1};
  test.items[1] = (tidegate_item){limiter, "all", 3, 1};
}

static int close_store(void **unused) {
  (void)unused;
  tidegate_exchange_close(test.exchange);
  tidegate_limiter_close(test.items[0].limiter);
  tidegate_store_close(test.store);
  memset(&test, 0, sizeof test);
  return 0;
}

static void acquire(size_t count) {
  tidegate_exchange_close(test.exchange);
  tidegate_call call = {.size = sizeof call, .items = test.items, .count = count};
  test.exchange = tidegate_exchange_open(&call, NULL);
  assert_non_null(test.exchange);
}

static bool probe(void) {
  tidegate_exchange_close(test.exchange);
  test.exchange = tidegate_exchange_open_probe(test.store, test.now);
  return test.exchange != NULL;
}

static bool sent(const char *text) {
  return memmem(test.message->bytes, test.message->length, text, strlen(text)) != NULL;
}

static void expect_message(const char *host, const char *text) {
  test.message = tidegate_exchange_next(test.exchange, test.now);
  assert_non_null(test.message);
  assert_string_equal(test.message->host, host);
  assert_true(sent(text));
}

static tidegate_result finish(tidegate_status status) {
  assert_null(tidegate_exchange_next(test.exchange, test.now));
  tidegate_result result;
  assert_int_equal(tidegate_exchange_finish(test.exchange, &result, NULL), status);
  return result;
}

#define STRING(value)                                                                              \
  { .kind = TIDEGATE_REPLY_STRING, .text = (value), .length = strlen(value) }
#define INTEGER(value)                                                                             \
  { .kind = TIDEGATE_REPLY_INTEGER, .integer = (value) }
#define ARRAY(...)                                                                                 \
  {                                                                                                \
    .kind = TIDEGATE_REPLY_ARRAY, .elements = (tidegate_reply[]){__VA_ARGS__},                     \
    .length = sizeof((tidegate_reply[]){__VA_ARGS__}) / sizeof(tidegate_reply)                     \
  }
#define RANGE(first, last, host)                                                                   \
  ARRAY(INTEGER(first), INTEGER(last), ARRAY(STRING(host), INTEGER(6379)))
#define reply(...) tidegate_exchange_reply(test.exchange, &(tidegate_reply)__VA_ARGS__)

static bool reply_error(const char *text) {
  return reply({.kind = TIDEGATE_REPLY_ERROR, .text = text, .length = strlen(text)});
}

static bool reply_state(double until) {
  double numbers[] = {NOW, -1, 0, until, 0, 0};
  return reply({.kind = TIDEGATE_REPLY_STRING, .text = (char *)numbers, .length = sizeof numbers});
}

static void time_out(void) {
  test.now += test.message->timeout;
  tidegate_exchange_fail(test.exchange, TIDEGATE_ERR_UNAVAILABLE, "timed out");
}

static void open_cluster(size_t count) {
  open_store("redis+cluster://a");
  acquire(count);
  expect_message("a", "SLOTS");
  assert_true(reply(ARRAY(RANGE(0, 16383, ""))));
}

/* The script's operation, which is the first byte of its argument. */
enum { ACQUIRES = 1, READS = 2, ADJUSTS = 3 };
static void expect_operation(int operation) {
  expect_message("a", "EVALSHA");
  const char *header = "\r\n$79\r\n";
  const char *found = memmem(test.message->bytes, test.message->length, header, strlen(header));
  assert_non_null(found);
  assert_int_equal(found[strlen(header)], operation);
}

static void a_url_gives_the_endpoint(void **unused) {
  (void)unused;
  open_store("valkeys+sentinel://me:p%40ss@[::1],b:1/main/3?tls_ca=/ca&tls_cert=/c&tls_key=/k"
             "&sentinel_password=s&connect_timeout=2s");
  const tidegate_endpoint *endpoint = tidegate_store_endpoint(test.store);
  assert_string_equal(endpoint->user, "me");
  assert_string_equal(endpoint->password, "p@ss");
  assert_string_equal(endpoint->sentinel_password, "s");
  assert_string_equal(endpoint->tls_key, "/k");
  assert_true(endpoint->tls && endpoint->tls_verify && !endpoint->sentinel_user);
  assert_int_equal(endpoint->database, 3);
  assert_int_equal(endpoint->connect_timeout, 2 * TIDEGATE_SECOND);
  acquire(1);
  expect_message("::1", "\r\nmain\r\n");
  assert_int_equal(test.message->port, 26379);
  assert_true(test.message->to_sentinel);
}

static void a_bad_url_is_refused_with_its_cause(void **unused) {
  (void)unused;
  static const char *const cases[][2] = {
      {"redisx://h", "not a scheme"},
      {"rediss+unix:///s", "not a scheme"},
      {"redis://h:0", "host 1"},
      {"redis://h:65536", "host 1"},
      {"redis://user:hunter2", "host 1"},
      {"redis://::1", "host 1"},
      {"redis+cluster://a,", "host 2"},
      {"redis+cluster://", "host 1"},
      {"redis://a,b", "redis+cluster"},
      {"redis://h/hunter2", "not a number"},
      {"redis://h/1?db=1", "twice"},
      {"redis+sentinel://h", "master's name"},
      {"redis+unix://run/redis.sock", "redis+unix:///"},
      {"redis://h?prefix={a}", "braces"},
      {"redis://h?tls_ca=/ca", "rediss"},
      {"rediss://h?tls_verify=no", "on or off"},
      {"rediss://h?tls_key=/k", "tls_cert"},
      {"redis://h?connect_timeout=0", "connect_timeout"},
      {"redis://h?sentinel_password=hunter2", "unknown option"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    tidegate_error error;
    assert_null(open_carried(cases[i][0], &error));
    assert_int_equal(error.status, TIDEGATE_ERR_URL);
    if (!strstr(error.message, cases[i][1]) || strstr(error.message, "hunter2"))
      fail_msg("%s: %s", cases[i][0], error.message);
  }
}

static void the_script_is_sent_once_when_it_is_missing(void **unused) {
  (void)unused;
  open_store("redis://a");
  acquire(1);
  expect_message("a", "EVALSHA");
  assert_true(reply_error("NOSCRIPT No matching script"));
  test.now += 100 * MILLISECOND;
  expect_message("a", "struct.unpack");
  assert_int_equal(test.message->timeout, 250 * MILLISECOND);
  assert_false(reply_error("NOSCRIPT No matching script"));
  assert_true(finish(TIDEGATE_OK).degraded);
}

static void an_outage_costs_one_wait_and_ends_by_a_probe(void **unused) {
  (void)unused;
  open_store("redis://a");
  assert_false(probe());
  acquire(1);
  expect_message("a", "EVALSHA");
  time_out();
  tidegate_result result = finish(TIDEGATE_OK);
  assert_true(result.allowed && result.degraded);
  acquire(1);
  result = finish(TIDEGATE_OK);
  assert_true(!result.allowed && result.degraded);

  assert_true(probe());
  assert_null(tidegate_exchange_open_probe(test.store, test.now + TIDEGATE_SECOND));
  expect_message("a", "EVAL\r\n");
  assert_true(test.message->patient);
  assert_false(reply_error("LOADING Redis is loading the dataset in memory"));
  assert_false(probe());
  test.now += 250 * MILLISECOND;
  assert_true(probe());
  expect_message("a", "EVAL\r\n");
  assert_true(reply_state(0));
  assert_int_equal(test.notices[TIDEGATE_NOTICE_OUTAGE], 1);
  assert_int_equal(test.notices[TIDEGATE_NOTICE_RECOVERED], 1);
  acquire(1);
  expect_message("a", "EVALSHA");
}

static void a_probe_that_is_never_closed_is_replaced(void **unused) {
  (void)unused;
  open_store("redis://a");
  acquire(1);
  expect_message("a", "EVALSHA");
  time_out();
  assert_true(probe());
  tidegate_exchange *next = tidegate_exchange_open_probe(test.store, 60 * TIDEGATE_SECOND);
  assert_non_null(next);
  tidegate_exchange_close(next);
}

static void a_state_out_of_bounds_is_not_believed(void **unused) {
  const double untils[] = {-1, 0.5, 9e15, __builtin_nan(""), __builtin_inf()};
  for (size_t i = 0; i < sizeof untils / sizeof *untils; i++) {
    close_store(unused);
    open_store("redis://a");
    acquire(1);
    expect_message("a", "EVALSHA");
    assert_false(reply_state(untils[i]));
    assert_true(finish(TIDEGATE_OK).degraded);
  }
}

static void a_late_failure_does_not_undo_an_answer(void **unused) {
  (void)unused;
  open_store("redis://a");
  acquire(1);
  expect_message("a", "INFO");
  assert_true(reply_state(0));
  time_out();
  assert_false(finish(TIDEGATE_OK).degraded);
}

static void ask_is_for_one_call_and_moved_is_for_good(void **unused) {
  (void)unused;
  open_cluster(1);
  expect_message("a", "EVALSHA");
  assert_true(reply_error("ASK 1 b:6379"));
  expect_message("b", "ASKING");
  assert_true(reply(STRING("OK")) && reply_error("NOSCRIPT"));
  expect_message("b", "ASKING");
  assert_true(reply(STRING("OK")) && reply_state(0));
  assert_false(finish(TIDEGATE_OK).degraded);
  assert_false(probe());

  acquire(1);
  expect_message("a", "EVALSHA");
  assert_true(reply_error("MOVED 1 ::1:7000"));
  expect_message("::1", "EVALSHA");
  assert_false(sent("ASKING"));
  assert_true(reply_error("MOVED 1 :7001") && probe());
  acquire(1);
  expect_message("::1", "EVALSHA");
  assert_int_equal(test.message->port, 7001);
}

static void a_slot_that_stays_on_the_move_degrades_only_that_call(void **unused) {
  (void)unused;
  open_cluster(1);
  int64_t began = test.now;
  while ((test.message = tidegate_exchange_next(test.exchange, test.now))) {
    test.now += test.message->delay;
    assert_true(reply_error("TRYAGAIN Multiple keys request during rehashing of slot"));
  }
  assert_in_range(test.now - began, 125 * MILLISECOND, 250 * MILLISECOND);
  assert_true(finish(TIDEGATE_OK).degraded);
  acquire(1);
  expect_message("a", "EVALSHA");
}

static void a_denial_in_one_slot_writes_to_no_other(void **unused) {
  (void)unused;
  open_cluster(2);
  expect_operation(READS);
  assert_true(reply_state(NOW + 5));
  expect_operation(READS);
  assert_true(reply_state(0));
  tidegate_result result = finish(TIDEGATE_OK);
  assert_true(!result.allowed && !result.degraded && result.retry_after == 5);
}

static void a_charge_is_undone_if_the_other_slot_then_denies_or_fails(void **unused) {
  for (int fails = 0; fails < 2; fails++) {
    close_store(unused);
    open_cluster(2);
    expect_operation(READS);
    assert_true(reply_state(0));
    expect_operation(ACQUIRES);
    assert_true(reply_state(0));
    expect_operation(ACQUIRES);
    if (fails) {
      assert_true(reply_error("MOVED 1 b:6379"));
      expect_message("b", "EVALSHA");
      assert_false(reply_error("OOM command not allowed"));
    } else {
      assert_true(reply_state(NOW + 5));
    }
    expect_operation(ADJUSTS);
    assert_true(reply_state(NOW + 60e6));
    tidegate_result result = finish(TIDEGATE_OK);
    assert_int_equal(result.degraded, fails);
    assert_true(fails || (!result.allowed && result.reset_after == 5));
  }
}

static void a_map_that_overlaps_or_is_empty_is_passed_over(void **unused) {
  (void)unused;
  open_store("redis+cluster://a,b,c");
  acquire(1);
  expect_message("a", "SLOTS");
  assert_false(reply({.kind = TIDEGATE_REPLY_ARRAY}));
  expect_message("b", "SLOTS");
  assert_false(reply(ARRAY(RANGE(0, 16383, "x"), RANGE(5, 5, "y"))));
  expect_message("c", "SLOTS");
  assert_true(reply(ARRAY(RANGE(0, 16383, "z"))));
  expect_message("z", "EVALSHA");
  assert_int_equal(test.notices[TIDEGATE_NOTICE_OUTAGE], 0);
}

static void a_node_with_no_known_address_fails_only_its_own_keys(void **unused) {
  (void)unused;
  open_store("redis+cluster://a");
  int degraded = 0;
  for (int i = 0; i < 60; i++) {
    test.items[0].key = &i;
    acquire(1);
    while ((test.message = tidegate_exchange_next(test.exchange, test.now)))
      assert_true(sent("SLOTS") ? reply(ARRAY(RANGE(0, 5460, "a"), RANGE(5461, 10922, "?"),
                                              RANGE(10923, 16383, "c")))
                                : reply_state(0));
    degraded += finish(TIDEGATE_OK).degraded;
  }
  assert_in_range(degraded, 10, 30);
}

static void sentinels_that_hang_or_name_a_replica_are_passed_over(void **unused) {
  (void)unused;
  open_store("redis+sentinel://a,b,c/main");
  acquire(1);
  expect_message("a", "SENTINEL");
  time_out();
  expect_message("b", "SENTINEL");
  assert_true(reply(ARRAY(STRING("old"), STRING("6379"))));
  expect_message("old", "ROLE");
  assert_false(reply(ARRAY(STRING("slave"))));
  expect_message("c", "SENTINEL");
  assert_true(reply(ARRAY(STRING("new"), STRING("6379"))));
  expect_message("new", "ROLE");
  assert_true(reply(ARRAY(STRING("master"))));
  expect_message("new", "EVALSHA");
  assert_false(test.message->to_sentinel);
  assert_true(reply_state(0));
  assert_false(finish(TIDEGATE_OK).degraded);
}

static void a_carried_store_takes_no_direct_call(void **unused) {
  (void)unused;
  open_store("redis://a");
  tidegate_result result;
  assert_int_equal(tidegate_acquire_all(test.items, 1, &result), TIDEGATE_ERR_UNSUPPORTED);
  acquire(1);
  assert_int_equal(tidegate_exchange_finish(test.exchange, &result, NULL), TIDEGATE_ERR_ARGUMENT);
}

/* A loop that was held up finds that its deadline has passed. The alarm ends a test that hangs. */
static void a_transport_does_not_wait_for_a_time_that_has_passed(void **unused) {
  (void)unused;
  test.store = tidegate_store_open("redis+unix:///nonexistent?on_failure=deny", NULL);
  tidegate_transport *transport = tidegate_transport_open(test.store, NULL, NULL, NULL);
  assert_non_null(transport);
  alarm(30);
  tidegate_transport_wait(transport, NULL, 0, -5 * MILLISECOND);
  assert_true(alarm(0) > 0);
  tidegate_transport_close(transport);
}

#define TEST(name) cmocka_unit_test_teardown(name, close_store)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_url_gives_the_endpoint),
      TEST(a_bad_url_is_refused_with_its_cause),
      TEST(the_script_is_sent_once_when_it_is_missing),
      TEST(an_outage_costs_one_wait_and_ends_by_a_probe),
      TEST(a_probe_that_is_never_closed_is_replaced),
      TEST(a_state_out_of_bounds_is_not_believed),
      TEST(a_late_failure_does_not_undo_an_answer),
      TEST(ask_is_for_one_call_and_moved_is_for_good),
      TEST(a_slot_that_stays_on_the_move_degrades_only_that_call),
      TEST(a_denial_in_one_slot_writes_to_no_other),
      TEST(a_charge_is_undone_if_the_other_slot_then_denies_or_fails),
      TEST(a_map_that_overlaps_or_is_empty_is_passed_over),
      TEST(a_node_with_no_known_address_fails_only_its_own_keys),
      TEST(sentinels_that_hang_or_name_a_replica_are_passed_over),
      TEST(a_carried_store_takes_no_direct_call),
      TEST(a_transport_does_not_wait_for_a_time_that_has_passed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
