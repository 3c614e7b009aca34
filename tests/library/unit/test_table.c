/* A local table as it grows, and when it is full. */
#include "base/hash.h"
#include "support/stage.h"

#define SMALLEST "max_memory=32KiB"

static tidegate_stats stats(void) {
  tidegate_stats figures = {.size = sizeof figures};
  assert_ok(tidegate_store_stats(stage.store, &figures));
  return figures;
}

/* Asks once for each of the keys numbered from `first`, and returns how many were allowed. */
static int64_t flood(tidegate_limiter *limiter, int64_t first, int64_t count) {
  int64_t allowed = 0;
  for (int64_t key = first; key < first + count; key++) {
    tidegate_result result;
    allowed +=
        tidegate_acquire(limiter, &key, sizeof key, 1, &result) == TIDEGATE_OK && result.allowed;
  }
  return allowed;
}

TEST(millions_of_spent_keys_are_all_still_denied) {
  stage_open_live("");
  tidegate_limiter *limiter = limiter_for("1/day");
  assert_int_equal(flood(limiter, 0, 1000), 1000);
  assert_in_range(stats().bytes, 0, 128 << 10);
  assert_int_equal(flood(limiter, 1000, SPENT - 1000), SPENT - 1000);
  assert_int_equal(flood(limiter, 0, SPENT), 0);
  assert_int_equal(stats().entries, SPENT);
  assert_int_equal(stats().evictions, 0);
}

TEST(a_flood_stays_under_the_cap_and_frees_no_offender) {
  stage_open_live("max_memory=4MiB");
  tidegate_limiter *limiter = limiter_for("5/day");
  assert_int_equal(allowed_of(limiter, "offender", 6), 5);
  assert_int_equal(flood(limiter, 0, FLOOD), FLOOD);
  assert_false(acquire(limiter, "offender", 1).allowed);
  assert_true(acquire(limiter, "newcomer", 1).allowed);
  assert_int_equal(stats().evictions, FLOOD + 2 - stats().entries);
  assert_in_range(stats().bytes, 3 << 20, 4 << 20);
}

TEST(a_flood_on_one_rule_frees_nobody_under_another) {
  const char *rules[] = {"5/15min", "5/15min rolling_window", "5/15min; ban 1h"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open("max_memory=1MiB");
    tidegate_limiter *login = limiter_for(rules[i]);
    for (int round = 0; round < 6; round++, stage.now += SECOND)
      assert_int_equal(flood(login, 0, 500), round < 5 ? 500 : 0);
    assert_int_equal(flood(limiter_for("1/hour; 1/day"), 0, 100000), 100000);
    assert_true(stats().evictions > 0);
    assert_int_equal(flood(login, 0, 500), 0);
  }
}

TEST(a_full_table_keeps_no_newcomer_out) {
  const char *rules[] = {"1000/day", "1000/day rolling_window"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open("max_memory=256KiB");
    tidegate_limiter *login = limiter_for("5/15min"), *daily = limiter_for(rules[i]);
    flood(login, -20000, 20000);
    int allowed = 0;
    for (int64_t request = 0; request < 1500; request++, stage.now += 10) {
      allowed += acquire(daily, "client", 1).allowed;
      flood(login, request * 200, 200);
    }
    assert_int_equal(allowed, 1000);
  }
}

TEST(lists_grow_and_give_their_room_back) {
  stage_open("");
  tidegate_limiter *limiter = limiter_for("200/minute rolling_window");
  uint64_t most = 0;
  for (int64_t round = 0; round < 6; round++, stage.now += 2 * MINUTE) {
    for (int i = 0; i < 201; i++, stage.now += 290 * MS)
      assert_int_equal(flood(limiter, round * 300, 300), i < 200 ? 300 : 0);
    most = most ? most : 2 * stats().bytes;
    assert_in_range(stats().bytes, 0, most);
  }
  assert_int_equal(stats().evictions, 0);
}

TEST(permits_are_never_evicted_and_none_is_given_without_room) {
  stage_open(SMALLEST);
  tidegate_limiter *cap = limiter_for("1 concurrent");
  int64_t held = 0;
  static bool is_held[1000];
  for (int64_t key = 0; key < 1000; key++) {
    tidegate_result result;
    assert_ok(tidegate_hold(cap, &key, sizeof key, 1, &(tidegate_permit){0}, &result));
    held += is_held[key] = result.allowed;
  }
  assert_in_range(held, 100, 512);
  assert_int_equal(flood(limiter_for("1/day"), 0, 5000), 5000);
  for (int64_t key = 0; key < 1000; key++) {
    tidegate_result result;
    assert_ok(tidegate_peek(cap, &key, sizeof key, 0, &result));
    assert_int_equal(result.remaining, !is_held[key]);
  }
}

TEST(the_least_used_go_first_under_any_algorithm) {
  const char *rules[] = {"5/hour",
                         "5/hour sliding_window",
                         "5/hour fixed_window",
                         "5/hour gcra burst 5",
                         "5/hour leaky_bucket",
                         "5/hour rolling_window",
                         "5/month"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open(SMALLEST);
    tidegate_limiter *limiter = limiter_for(rules[i]);
    assert_true(acquire(limiter, "twice", 2).allowed);
    stage.now += SECOND;
    assert_int_equal(flood(limiter, 0, 5000), 5000);
    assert_int_equal(peek(limiter, "twice", 1).remaining, 3);
  }
}

TEST(among_equals_the_soonest_as_new_goes_first) {
  stage_open(SMALLEST);
  tidegate_limiter *limiter = limiter_for("1/hour");
  assert_true(acquire(limiter, "early", 1).allowed);
  assert_true(book(limiter, "late", 1, 0).allowed && book(limiter, "late", 1, HOUR).allowed);
  stage.now += SECOND;
  assert_int_equal(flood(limiter, 0, 5000), 5000);
  assert_false(peek(limiter, "late", 1).allowed);
  assert_true(peek(limiter, "early", 1).allowed);
}

TEST(entries_that_are_as_new_are_reused_without_eviction) {
  stage_open(SMALLEST);
  tidegate_limiter *limiter = limiter_for("1/second");
  for (int64_t round = 0; round < 50; round++, stage.now += SECOND) {
    assert_int_equal(flood(limiter, round * 256, 256), 256);
    assert_int_equal(flood(limiter, round * 256, 256), 0);
    assert_int_equal(stats().entries, 256);
  }
  assert_int_equal(stats().entries, 0);
  assert_int_equal(stats().evictions, 0);
}

/* The bucket is full again at once, so its entries and the idle caps keep replacing each other. */
TEST(entries_that_come_and_go_disturb_no_other) {
  enum { KEYS = 20000, PERMITS = 300, CAP = 2, YEARLY = 6 };
  static int held[KEYS], used[KEYS];
  static struct {
    int64_t key;
    tidegate_permit permit;
    bool is_held;
  } holders[PERMITS];
  stage_open_live("");
  tidegate_limiter *limiter = limiter_for("1000000/second; 2 concurrent; 6/366d rolling_window");
  uint64_t seed = 1;
  for (int step = 0; step < 8 * KEYS; step++) {
    int64_t at = random_below(&seed, random_below(&seed, 4) ? 2 : PERMITS), *key = &holders[at].key;
    if (holders[at].is_held) {
      assert_ok(tidegate_release(limiter, key, sizeof *key, &holders[at].permit));
      held[*key]--;
    }
    *key = random_below(&seed, 8) ? random_below(&seed, KEYS)
                                  : holders[random_below(&seed, PERMITS)].key;
    tidegate_result result;
    assert_ok(tidegate_hold(limiter, key, sizeof *key, 1, &holders[at].permit, &result));
    assert_int_equal(result.allowed, held[*key] < CAP && used[*key] < YEARLY);
    holders[at].is_held = result.allowed;
    held[*key] += result.allowed;
    used[*key] += result.allowed;
  }
  assert_int_equal(stats().evictions, 0);
}

TEST(the_new_keys_of_a_call_do_not_take_each_others_entries) {
  stage_open_live(SMALLEST);
  tidegate_limiter *limiter = limiter_for("1000000/second");
  int64_t keys[4];
  tidegate_item items[4];
  tidegate_figures figures[4];
  for (int64_t key = 0; key < 20000;) {
    for (size_t i = 0; i < COUNT_OF(items); i++) {
      keys[i] = key++;
      items[i] = (tidegate_item){limiter, &keys[i], sizeof *keys, 1};
    }
    perform((tidegate_call){.items = items, .count = COUNT_OF(items), .figures = figures});
    for (size_t i = 0; i < COUNT_OF(items); i++)
      assert_int_equal(figures[i].remaining, 999999);
  }
}

TEST(a_call_does_not_evict_its_own_entries) {
  stage_open(SMALLEST);
  flood(limiter_for("1/day"), 0, 5000);
  tidegate_limiter *limiter = limiter_for("9/1h; 9/2h; 9/3h; 9/4h; 9/5h; 9/6h; 9/7h; 9/8h");
  tidegate_figures figures[8];
  for (int i = 0; i < 2; i++)
    perform((tidegate_call){
        .items = &(tidegate_item){limiter, "k", 1, 1}, .count = 1, .figures = figures});
  for (size_t i = 0; i < COUNT_OF(figures); i++)
    assert_int_equal(figures[i].remaining, 7);
}

TEST(a_clock_that_runs_back_past_a_reclaimed_entry_grants_nothing) {
  const char *rules[] = {"3/minute", "3/minute fixed_window", "3/minute sliding_window",
                         "3/minute rolling_window", "3/minute; 4/2m"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open(SMALLEST);
    tidegate_limiter *limiter = limiter_for(rules[i]);
    assert_true(acquire(limiter, "k", 3).allowed);
    stage.now = NOON + HOUR;
    flood(limiter, 0, 5000);
    stage.now = NOON + 19 * SECOND;
    assert_false(acquire(limiter, "k", 1).allowed);
    stage.now = NOON + 2 * MINUTE;
    assert_true(acquire(limiter, "k", 3).allowed);
  }
}

/* The expected values are from CPython, whose hash of bytes is SipHash-1-3 with a key of zeros
 * under PYTHONHASHSEED=0: hash(bytes(range(length))). */
TEST(the_hash_is_siphash_1_3) {
  const struct {
    size_t length;
    int64_t hash;
  } cases[] = {{1, 7541581120933061747},   {7, 3389392686435873370},   {8, -1525574692105212182},
               {9, 8471974163824919394},   {13, -6859208656633754099}, {15, -932606700130547222},
               {16, -8542738587087157833}, {63, 4061470857350050649}};
  unsigned char bytes[64];
  for (size_t i = 0; i < sizeof bytes; i++)
    bytes[i] = (unsigned char)i;
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_int_equal(tg_siphash(&(tg_secret){{0}}, bytes, cases[i].length), cases[i].hash);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(millions_of_spent_keys_are_all_still_denied),
      cmocka_unit_test(a_flood_stays_under_the_cap_and_frees_no_offender),
      cmocka_unit_test(a_flood_on_one_rule_frees_nobody_under_another),
      cmocka_unit_test(a_full_table_keeps_no_newcomer_out),
      cmocka_unit_test(lists_grow_and_give_their_room_back),
      cmocka_unit_test(permits_are_never_evicted_and_none_is_given_without_room),
      cmocka_unit_test(the_least_used_go_first_under_any_algorithm),
      cmocka_unit_test(among_equals_the_soonest_as_new_goes_first),
      cmocka_unit_test(entries_that_are_as_new_are_reused_without_eviction),
      cmocka_unit_test(entries_that_come_and_go_disturb_no_other),
      cmocka_unit_test(the_new_keys_of_a_call_do_not_take_each_others_entries),
      cmocka_unit_test(a_call_does_not_evict_its_own_entries),
      cmocka_unit_test(a_clock_that_runs_back_past_a_reclaimed_entry_grants_nothing),
      cmocka_unit_test(the_hash_is_siphash_1_3)};
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
