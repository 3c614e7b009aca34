/* What an outage forgets, which should be nothing: redis_journal_check SOCKET.
 *
 * The test carries each message to a real server itself, so it says exactly which get there. */
#include <hiredis/hiredis.h>
#include <stdio.h>

#include "support/check.h"

static enum {
  UP,
  DOWN,      /* nothing is written */
  SWALLOWED, /* it is written, and never arrives */
  UNANSWERED /* it is carried out, and the reply is lost */
} network;

static redisContext *server;
static int64_t now, steady;
static int warnings;

static int64_t read_now(__attribute__((unused)) void *context) {
  return now;
}

static void count_warning(__attribute__((unused)) void *context, tidegate_notice kind,
                          __attribute__((unused)) const char *message) {
  warnings += kind == TIDEGATE_NOTICE_WARNING;
}

static void deliver(tidegate_exchange *exchange, const tidegate_message *message) {
  redisAppendFormattedCommand(server, message->bytes, message->length);
  for (size_t i = 0, count = message->replies; i < count; i++) {
    redisReply *reply = NULL;
    require(redisGetReply(server, (void **)&reply) == REDIS_OK, "no reply");
    tidegate_reply given = {reply->type == REDIS_REPLY_ERROR ? TIDEGATE_REPLY_ERROR
                                                             : TIDEGATE_REPLY_STRING,
                            reply->str, .length = reply->len};
    if (network == UP)
      require(tidegate_exchange_reply(exchange, &given), "%s", reply->str);
    freeReplyObject(reply);
  }
}

static void carry(tidegate_exchange *exchange) {
  for (const tidegate_message *message; (message = tidegate_exchange_next(exchange, steady));) {
    if (network == DOWN)
      tidegate_exchange_unsent(exchange);
    if (network == DOWN || network == SWALLOWED)
      continue;
    deliver(exchange, message);
  }
}

static struct host {
  tidegate_store *store;
  tidegate_limiter *limiter;
} hosts[3];
static struct host *const one = hosts, *const other = hosts + 1, *const twin = hosts + 2;

static int close_hosts(__attribute__((unused)) void **state) {
  for (struct host *host = hosts; host < hosts + COUNT_OF(hosts); host++) {
    tidegate_limiter_close(host->limiter);
    tidegate_store_close(host->store);
    *host = (struct host){0};
  }
  return 0;
}

static void open_host(struct host *host, const char *url, const char *rule,
                      tidegate_store *fallback) {
  tidegate_store_options options = {.size = sizeof options,
                                    .clock = read_now,
                                    .notice = count_warning,
                                    .fallback = fallback,
                                    .carried = true};
  host->store = tidegate_store_open_with(url, &options, NULL);
  host->limiter = tidegate_limiter_open(
      host->store, rule,
      &(tidegate_limiter_options){sizeof(tidegate_limiter_options), .name = "name"}, NULL);
  assert_non_null(host->limiter);
}

/* Two hosts on an empty Redis, and a twin of it in memory. */
static void begin(const char *rule) {
  close_hosts(NULL);
  freeReplyObject(redisCommand(server, "FLUSHALL"));
  network = UP;
  now = NOON;
  open_host(one, "redis://server", rule, NULL);
  open_host(other, "redis://server", rule, NULL);
  open_host(twin, "memory://", rule, NULL);
}

static tidegate_result ask_for(const struct host *host, const char *key, int64_t cost,
                               tidegate_call call) {
  tidegate_item item = {host->limiter, key, strlen(key), cost};
  call.size = sizeof call;
  call.items = &item;
  call.count = 1;
  tidegate_result result;
  if (!tidegate_store_is_remote(host->store)) {
    assert_ok(tidegate_perform(&call, &result, NULL));
    return result;
  }
  tidegate_exchange *exchange = tidegate_exchange_open(&call, NULL);
  carry(exchange);
  assert_ok(tidegate_exchange_finish(exchange, &result, NULL));
  tidegate_exchange_close(exchange);
  return result;
}

#define ask(host, cost, ...) ask_for(host, "k", cost, (tidegate_call){__VA_ARGS__})
#define acquire(host, cost) ask(host, cost, .operation = TIDEGATE_ACQUIRE)
#define peek(host) ask(host, 1, .operation = TIDEGATE_PEEK)
#define adjust(host, delta, at) ask(host, delta, .operation = TIDEGATE_ADJUST, .charged_at = (at))

static uint64_t unsent(const struct host *host) {
  tidegate_stats stats = {.size = sizeof stats};
  assert_ok(tidegate_store_stats(host->store, &stats));
  return stats.unsent;
}

static void probe(const struct host *host) {
  steady = (steady ? steady : tidegate_steady_now()) + SECOND;
  tidegate_exchange *exchange = tidegate_exchange_open_probe(host->store, steady);
  if (exchange)
    carry(exchange);
  tidegate_exchange_close(exchange);
}

static void recover(const struct host *host) {
  network = UP;
  probe(host);
  assert_int_equal(unsent(host), 0);
}

static const char *const rules[] = {"1000/30d", "1000/30d fixed_window", "1000/30d sliding_window",
                                    "1000/30d rolling_window", "1000/month"};
#define FOR_EACH_RULE                                                                              \
  for (size_t each = 0; each < COUNT_OF(rules) && (begin(rules[each]), true); each++)

TEST(a_key_that_was_spent_stays_spent) {
  FOR_EACH_RULE {
    assert_true(acquire(other, 998).allowed && acquire(one, 1).allowed);
    network = DOWN;
    assert_true(acquire(one, 1).allowed);
    tidegate_result result = acquire(one, 1);
    assert_true(result.degraded && !result.allowed);
    assert_int_equal(ask_for(one, "unseen", 1, (tidegate_call){0}).remaining, 999);
  }
}

TEST(a_pause_and_a_ban_hold_on_both_sides_of_an_outage) {
  const char *pausing[] = {"5/second", "5/second rolling_window", "5/second fixed_window; ban 1s"};
  for (size_t i = 0; i < COUNT_OF(pausing); i++) {
    begin(pausing[i]);
    ask(one, 0, .operation = TIDEGATE_PAUSE, .duration = MINUTE);
    network = DOWN;
    assert_int_equal(acquire(one, 1).retry_after, MINUTE);
    ask(one, 0, .operation = TIDEGATE_PAUSE, .duration = HOUR);
    now += MINUTE;
    recover(one);
    assert_int_equal(acquire(other, 1).retry_after, HOUR - MINUTE);
  }
  begin("1/second; ban 1h");
  network = DOWN;
  assert_true(acquire(one, 1).allowed && acquire(one, 1).banned);
  recover(one);
  assert_int_equal(peek(other).retry_after, HOUR);
}

TEST(charges_reach_redis_afterwards_and_once) {
  FOR_EACH_RULE {
    network = DOWN;
    acquire(one, 50);
    adjust(one, 900, now);
    probe(one);
    assert_true(unsent(one) > 0);
    recover(one);
    probe(one);
    assert_int_equal(peek(other).remaining, 50);
    assert_int_equal(peek(one).remaining, 50);
  }
}

TEST(what_two_hosts_both_allowed_leaves_no_debt_and_its_refund_gains_nothing) {
  FOR_EACH_RULE {
    network = DOWN;
    assert_true(acquire(one, 1000).allowed && acquire(other, 1000).allowed);
    recover(one);
    recover(other);
    assert_int_equal(adjust(other, -1000, now).remaining, 0);
    assert_int_equal(adjust(one, -1, now).remaining, 1);
  }
}

TEST(a_call_whose_reply_was_lost_counts_twice_at_most) {
  for (int arrives = 0; arrives < 2; arrives++)
    FOR_EACH_RULE {
      acquire(one, 500);
      recover(one); /* so that the next call's first message is its charge, not a look for blocks */
      now++;
      network = arrives ? UNANSWERED : SWALLOWED;
      assert_true(acquire(one, 10).degraded);
      recover(one);
      assert_int_equal(peek(one).remaining, arrives ? 480 : 490);
      assert_int_equal(adjust(one, -10, now).remaining, arrives ? 490 : 500);
    }
}

TEST(a_change_that_is_sent_twice_counts_once) {
  begin("1000/30d");
  network = DOWN;
  acquire(one, 10);
  network = UP;
  tidegate_exchange *exchange = tidegate_exchange_open_probe(one->store, steady += SECOND);
  const tidegate_message *message = tidegate_exchange_next(exchange, steady);
  double numbers[] = {(double)now, -1, 0, 0, 0, 0};
  assert_true(message && tidegate_exchange_reply(
                             exchange, &(tidegate_reply){TIDEGATE_REPLY_STRING, (char *)numbers,
                                                         .length = sizeof numbers}));
  network = UNANSWERED;
  carry(exchange);
  tidegate_exchange_close(exchange);
  recover(one);
  assert_int_equal(peek(other).remaining, 990);
}

TEST(a_refund_goes_to_the_store_that_holds_the_charge) {
  for (int refunds_first = 0; refunds_first < 2; refunds_first++)
    FOR_EACH_RULE {
      int64_t held_at = acquire(one, 500).charged_at;
      now++;
      network = DOWN;
      int64_t degraded_at = acquire(one, 10).charged_at;
      adjust(one, -100, held_at);
      if (!refunds_first)
        recover(one);
      adjust(one, -10, degraded_at);
      recover(one);
      assert_int_equal(peek(other).remaining, 600);
    }
}

TEST(what_on_failure_allow_let_through_reaches_redis_too) {
  begin("1000/30d");
  tidegate_limiter_close(one->limiter);
  tidegate_store_close(one->store);
  open_host(one, "redis://server?on_failure=allow", "1000/30d", NULL);
  acquire(other, 500);
  network = DOWN;
  acquire(one, 10);
  recover(one);
  assert_int_equal(peek(other).remaining, 490);
  assert_int_equal(adjust(one, -10, now).remaining, 500);
}

TEST(a_turn_that_was_handed_back_is_not_added) {
  begin("1/minute");
  acquire(one, 1);
  network = DOWN;
  tidegate_turn turn;
  assert_int_equal(
      ask(one, 1, .patience = TIDEGATE_TURN_WITHIN, .timeout = HOUR, .turn = &turn).delay, MINUTE);
  assert_true(ask(one, 0, .operation = TIDEGATE_HAND_BACK, .turn = &turn).allowed);
  recover(one);
  assert_int_equal(peek(other).retry_after, MINUTE);
}

TEST(permits_count_in_an_outage_and_are_settled_after_it) {
  begin("2 concurrent");
  tidegate_permit before, during, refused;
  assert_true(ask(one, 1, .permit = &before).allowed);
  network = DOWN;
  assert_true(ask(one, 1, .permit = &during).allowed);
  assert_false(ask(one, 1, .permit = &refused).allowed);
  ask(one, 0, .operation = TIDEGATE_RELEASE, .permit = &before);
  recover(one);
  assert_int_equal(peek(other).remaining, 1);
  ask(one, 0, .operation = TIDEGATE_RELEASE, .permit = &during);
  assert_int_equal(peek(other).remaining, 2);
}

TEST(a_permit_whose_exchange_was_dropped_is_released) {
  begin("1 concurrent");
  tidegate_call call = {.size = sizeof call,
                        .items = &(tidegate_item){one->limiter, "k", 1, 1},
                        .count = 1,
                        .permit = &(tidegate_permit){0}};
  tidegate_exchange *exchange = tidegate_exchange_open(&call, NULL);
  carry(exchange);
  tidegate_exchange_close(exchange);
  assert_int_equal(peek(other).remaining, 0);
  recover(one);
  assert_int_equal(peek(other).remaining, 1);
}

TEST(stores_that_share_a_fallback_keep_their_state_apart) {
  const char *urls[] = {
      "redis://server?prefix=b:", "redis://server/1?prefix=a:", "redis://elsewhere?prefix=a:",
      "redis://:secret@server?prefix=a:&timeout=1s"};
  for (size_t i = 0; i < COUNT_OF(urls); i++) {
    close_hosts(NULL);
    open_host(twin, "memory://", "1/day", NULL);
    open_host(one, "redis://server?prefix=a:", "1/day", twin->store);
    open_host(other, urls[i], "1/day", twin->store);
    network = DOWN;
    assert_true(acquire(one, 1).allowed && acquire(twin, 1).allowed);
    assert_int_equal(acquire(other, 1).allowed, i < 3);
  }
}

TEST(a_renewal_that_a_release_overtakes_holds_nothing) {
  begin("1 concurrent");
  tidegate_permit permit;
  assert_true(ask(one, 1, .permit = &permit).allowed);
  assert_ok(tidegate_keep_renewed(&(tidegate_item){one->limiter, "k", 1, 1}, 1, &permit));
  tidegate_exchange *renewal = tidegate_exchange_open_probe(one->store, steady += MINUTE);
  const tidegate_message *message = tidegate_exchange_next(renewal, steady);
  ask(one, 0, .operation = TIDEGATE_RELEASE, .permit = &permit);
  deliver(renewal, message);
  assert_int_equal(peek(other).remaining, 0);
  carry(renewal);
  tidegate_exchange_close(renewal);
  assert_int_equal(peek(other).remaining, 1);
}

TEST(the_journal_is_bounded_and_admits_nothing_for_a_long_window_that_it_cannot_keep) {
  begin("1000/30d");
  network = DOWN;
  warnings = 0;
  char key[16];
  for (int i = 0; i < 200010; i++) {
    snprintf(key, sizeof key, "%d", i);
    assert_int_equal(ask_for(one, key, 1, (tidegate_call){0}).unavailable, i >= 200000);
  }
  assert_int_equal(unsent(one), 200000);
  assert_int_equal(warnings, 1);
  network = UP;
  for (int i = 0; i < 100 && unsent(one); i++)
    probe(one);
  assert_int_equal(unsent(one), 0);
  assert_int_equal(ask_for(other, "199999", 0, (tidegate_call){0}).remaining, 999);
}

TEST(a_long_window_admits_a_tenth_or_one_request_that_is_not_confirmed) {
  FOR_EACH_RULE {
    network = DOWN;
    int64_t charged_at = acquire(one, 60).charged_at;
    now += 9 * HOUR;
    assert_true(acquire(one, 41).unavailable && acquire(one, 40).allowed && peek(one).unavailable);
    adjust(one, -5, charged_at);
    assert_true(acquire(one, 6).unavailable && acquire(one, 5).allowed);
    recover(one);
    network = DOWN;
    assert_true(acquire(one, 500).allowed && acquire(one, 1).unavailable);
    tidegate_result spent = acquire(one, 900);
    assert_true(!spent.allowed && !spent.unavailable);
  }
}

TEST(a_reply_erases_no_charge_that_redis_has_yet_to_confirm) {
  const char *kinds[] = {"9/hour", "9/hour fixed_window", "9/hour rolling_window", "9/day in UTC"};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    begin(kinds[i]);
    acquire(one, 1);
    recover(one);
    tidegate_call call = {
        .size = sizeof call, .items = &(tidegate_item){one->limiter, "k", 1, 1}, .count = 1};
    tidegate_exchange *slow = tidegate_exchange_open(&call, NULL);
    carry(slow);
    network = DOWN;
    assert_true(acquire(one, 8).allowed);
    assert_ok(tidegate_exchange_finish(slow, &(tidegate_result){0}, NULL));
    tidegate_exchange_close(slow);
    assert_false(acquire(one, 1).allowed);
  }
}

/* With one host, an outage should make no difference to any answer, then or afterwards. */
TEST(a_lone_host_decides_through_outages_as_if_there_were_none) {
  const char *kinds[] = {"7/minute",
                         "7/minute gcra burst 3",
                         "7/minute fixed_window",
                         "7/minute sliding_window",
                         "7/minute rolling_window",
                         "7/day in UTC"};
  for (uint64_t run = 0; run < 10 * COUNT_OF(kinds); run++) {
    uint64_t seed = run;
    begin(kinds[run % COUNT_OF(kinds)]);
    int64_t step = run % COUNT_OF(kinds) == 5 ? 3 * HOUR : 7 * SECOND;
    for (int i = 0; i < 200; i++, now += step * random_below(&seed, 3)) {
      if (random_below(&seed, 10) == 0 && network == UP)
        network = DOWN;
      else if (random_below(&seed, 10) == 0)
        recover(one);
      tidegate_call call = {.operation =
                                random_below(&seed, 6) ? TIDEGATE_ACQUIRE : TIDEGATE_ADJUST,
                            .charged_at = now};
      int64_t cost = 1 + random_below(&seed, 3);
      tidegate_result got = ask_for(one, "k", cost, call), wanted = ask_for(twin, "k", cost, call);
      /* A bucket's addition may be rounded up to a microsecond. */
      require(got.allowed == wanted.allowed && got.reset_after >= wanted.reset_after &&
                  got.reset_after <= wanted.reset_after + 20,
              "run %d, call %d: %lld, not %lld", (int)run, i, (long long)got.reset_after,
              (long long)wanted.reset_after);
      now += 20;
    }
  }
}

int main(int count, char **arguments) {
  server = count == 2 ? redisConnectUnix(arguments[1]) : NULL;
  if (!server || server->err)
    return 2;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_key_that_was_spent_stays_spent),
      cmocka_unit_test(a_pause_and_a_ban_hold_on_both_sides_of_an_outage),
      cmocka_unit_test(charges_reach_redis_afterwards_and_once),
      cmocka_unit_test(what_two_hosts_both_allowed_leaves_no_debt_and_its_refund_gains_nothing),
      cmocka_unit_test(a_call_whose_reply_was_lost_counts_twice_at_most),
      cmocka_unit_test(a_change_that_is_sent_twice_counts_once),
      cmocka_unit_test(a_refund_goes_to_the_store_that_holds_the_charge),
      cmocka_unit_test(what_on_failure_allow_let_through_reaches_redis_too),
      cmocka_unit_test(a_turn_that_was_handed_back_is_not_added),
      cmocka_unit_test(permits_count_in_an_outage_and_are_settled_after_it),
      cmocka_unit_test(a_permit_whose_exchange_was_dropped_is_released),
      cmocka_unit_test(stores_that_share_a_fallback_keep_their_state_apart),
      cmocka_unit_test(a_renewal_that_a_release_overtakes_holds_nothing),
      cmocka_unit_test(
          the_journal_is_bounded_and_admits_nothing_for_a_long_window_that_it_cannot_keep),
      cmocka_unit_test(a_long_window_admits_a_tenth_or_one_request_that_is_not_confirmed),
      cmocka_unit_test(a_reply_erases_no_charge_that_redis_has_yet_to_confirm),
      cmocka_unit_test(a_lone_host_decides_through_outages_as_if_there_were_none)};
  int failures = cmocka_run_group_tests(tests, NULL, close_hosts);
  redisFree(server);
  return failures;
}
