/* What a local store says of itself, and its blocks. */
#include <stdio.h>

#include "store/store.h"
#include "support/stage.h"

static struct {
  size_t count;
  tidegate_note most; /* the one with the greatest count */
  char name[64], text[256];
} found;

static void gather(__attribute__((unused)) void *context, const tidegate_note *note) {
  if (found.count++ && note->count <= found.most.count)
    return;
  found.most = *note;
  snprintf(found.name, sizeof found.name, "%s", note->name);
  snprintf(found.text, sizeof found.text, "%s", note->text);
}

static tidegate_status try_asking(tidegate_query query, tidegate_result *result) {
  query.size = sizeof query;
  query.store = stage.store;
  return tidegate_ask(&query, result, NULL);
}

static tidegate_result ask(tidegate_query query) {
  tidegate_result result;
  assert_ok(try_asking(query, &result));
  return result;
}

static size_t list(tidegate_query_kind kind) {
  found.count = 0;
  ask((tidegate_query){.kind = kind, .each = gather});
  return found.count;
}

static void block(const char *range, int64_t duration) {
  assert_true(ask((tidegate_query){.kind = TIDEGATE_BLOCK, .address = range, .duration = duration})
                  .blocked);
}

static int64_t blocked_for(const char *address) {
  return ask((tidegate_query){.kind = TIDEGATE_SCREEN, .address = address}).retry_after;
}

static bool store_holds(const char *text) {
  const tg_table *table = stage.store->table;
  /* A note's bytes are kept in runs of eleven, so at least one half of this is whole. */
  size_t half = strlen(text) / 2, size = tg_table_size(table->header);
  return memmem(table->header, size, text, half) || memmem(table->header, size, text + half, half);
}

TEST(a_rule_leaves_its_note_when_it_charges) {
  stage_open("");
  tidegate_limiter *login = limiter_named("login", "5/15min; ban 1h");
  peek(login, "k", 1);
  acquire(limiter_for("1/second"), "k", 1);
  assert_int_equal(list(TIDEGATE_LIST_RULES), 0);
  acquire(login, "k", 1);
  assert_int_equal(list(TIDEGATE_LIST_RULES), 1);
  assert_string_equal(found.name, "login");
  tidegate_rule rule;
  assert_ok(tidegate_rule_parse(found.text, TIDEGATE_GCRA, &rule, NULL));
  assert_int_equal(rule.limits[0].window, 15 * MINUTE);
  stage.now += 2 * DAY;
  assert_int_equal(list(TIDEGATE_LIST_RULES), 0);
  acquire(login, "k", 1);
  assert_int_equal(list(TIDEGATE_LIST_RULES), 1);
  tidegate_limiter_announce(login, false);
  assert_int_equal(list(TIDEGATE_LIST_RULES), 0);
}

TEST(a_name_has_a_bounded_set_of_texts) {
  stage_open("");
  for (int count = 1; count <= 100; count++) {
    char text[32];
    snprintf(text, sizeof text, "%d/minute", count);
    tidegate_limiter_options options = {.size = sizeof options, .name = "plan"};
    tidegate_limiter *limiter = tidegate_limiter_open(stage.store, text, &options, NULL);
    tidegate_limiter_announce(limiter, true);
    tidegate_limiter_announce(limiter, true);
    tidegate_limiter_close(limiter);
    assert_int_equal(list(TIDEGATE_LIST_RULES),
                     count > TIDEGATE_MAX_TEXTS ? TIDEGATE_MAX_TEXTS + 1 : count);
  }
}

TEST(every_path_counts_a_denial_once_against_the_rule_that_made_it) {
  const char *const rules[] = {"1/hour", "1/hour; 9/day", "1/hour rolling_window",
                               "1/hour; ban 1s after 99"};
  for (size_t i = 0; i < COUNT_OF(rules); i++) {
    stage_open("");
    tidegate_limiter *tight = limiter_named("tight", rules[i]),
                     *loose = limiter_named("loose", "99/hour");
    tidegate_result result, results[2];
    assert_int_equal(allowed_of(tight, "203.0.113.7", 4), 1);
    acquire(tight, "203.0.113.7", 2);
    acquire(loose, "other", 1);
    tidegate_item items[] = {{loose, "other", 5, 1}, {tight, "203.0.113.7", 11, 1}};
    assert_ok(tidegate_acquire_all(items, 2, &result));
    assert_ok(tidegate_acquire_batch(
        tight, (tidegate_request[]){{"203.0.113.7", 11, 1}, {"new", 3, 1}}, 2, results));
    assert_ok(tidegate_wait(tight, "203.0.113.7", 11, 1, SECOND, &result));
    peek(tight, "203.0.113.7", 1);
    assert_int_equal(list(TIDEGATE_LIST_DENIALS), 1);
    assert_string_equal(found.name, "tight");
    assert_string_equal(found.text, "203.0.113.7");
    assert_int_equal(found.most.count, 7);
    assert_int_equal(found.most.until, NOON + HOUR);

    stage.now += MINUTE;
    perform((tidegate_call){
        .operation = TIDEGATE_RESET,
        .keys_are_digests = true,
        .count = 1,
        .items = &(tidegate_item){tight, found.most.digest, TIDEGATE_DIGEST_SIZE, 0}});
    assert_int_equal(list(TIDEGATE_LIST_DENIALS), 1);
    assert_int_equal(found.most.until, stage.now);
    assert_true(acquire(tight, "203.0.113.7", 1).allowed);
  }
}

TEST(a_key_is_kept_only_as_its_rule_allows) {
  const struct {
    tidegate_showing showing;
    const char *key, *shown;
  } cases[] = {{TIDEGATE_SHOW_ADDRESSES, "sk_live_0123456789", ""},
               {TIDEGATE_SHOW_ADDRESSES, "ip:2001:db8:77::/64", "2001:db8:77::/64"},
               {TIDEGATE_SHOW_ADDRESSES,
                "\xff"
                "203.113.113.71",
                "203.113.113.71"},
               {TIDEGATE_SHOW_KEYS, "alice@example.com", "alice@example.com"},
               {TIDEGATE_SHOW_NOTHING, "203.113.113.71", ""}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    stage_open("");
    tidegate_limiter_options options = {
        .size = sizeof options, .name = "n", .showing = cases[i].showing};
    tidegate_limiter *limiter = tidegate_limiter_open(stage.store, "1/day", &options, NULL);
    allowed_of(limiter, cases[i].key, 2);
    tidegate_limiter_close(limiter);
    assert_int_equal(list(TIDEGATE_LIST_DENIALS), 1);
    assert_string_equal(found.text, cases[i].shown);
    assert_true(*cases[i].shown || !store_holds(cases[i].key));
  }
}

TEST(addresses_are_erased_after_the_hour) {
  stage_open("");
  tidegate_limiter *limiter = limiter_named("login", "1/day");
  char key[32];
  for (int i = 0; i < 20000; i++) {
    snprintf(key, sizeof key, "2001:abcd:ef%02x:%x::/64", i % 256, i);
    stage.now += MS;
    allowed_of(limiter, key, 2);
  }
  assert_true(store_holds("2001:abcd:"));
  assert_in_range(list(TIDEGATE_LIST_DENIALS), 900, 1024);
  stage.now += HOUR;
  acquire(limiter, "someone else", 1);
  assert_false(store_holds("2001:abcd:"));
  assert_int_equal(list(TIDEGATE_LIST_DENIALS), 0);
}

TEST(an_offender_stays_on_top_through_a_flood) {
  stage_open("");
  tidegate_limiter *limiter = limiter_named("login", "1/day");
  allowed_of(limiter, "203.0.113.7", 100001);
  for (int i = 0; i < 50000; i++) {
    char key[16];
    snprintf(key, sizeof key, "%d", i);
    stage.now += MS;
    allowed_of(limiter, key, 2);
  }
  assert_in_range(list(TIDEGATE_LIST_DENIALS), 900, 1024);
  assert_string_equal(found.text, "203.0.113.7");
  assert_in_range(found.most.count, 98000, 102000);
}

TEST(a_block_covers_its_range_for_its_time) {
  stage_open("");
  assert_false(tidegate_store_may_block(stage.store));
  block("198.51.100.0/24", HOUR);
  block("198.51.100.9", TIDEGATE_FOREVER);
  block("2001:db8::/32", DAY);
  block("::/1", MINUTE);
  assert_true(tidegate_store_may_block(stage.store));
  assert_int_equal(blocked_for("::ffff:198.51.100.255"), HOUR);
  assert_int_equal(blocked_for("198.51.100.9"), TIDEGATE_NEVER);
  assert_int_equal(blocked_for("198.51.101.0"), 0);
  assert_int_equal(blocked_for("[2001:db8:ffff::1]:443"), DAY);
  assert_int_equal(blocked_for("2001:db9::1"), MINUTE);
  assert_int_equal(list(TIDEGATE_LIST_BLOCKS), 4);
  stage.now += HOUR;
  assert_int_equal(blocked_for("198.51.100.255"), 0);
  assert_false(
      ask((tidegate_query){.kind = TIDEGATE_UNBLOCK, .address = "198.51.100.0/24"}).blocked);
  assert_true(
      ask((tidegate_query){.kind = TIDEGATE_UNBLOCK, .address = "198.51.100.9/32"}).blocked);
  assert_int_equal(list(TIDEGATE_LIST_BLOCKS), 1);
  assert_string_equal(found.text, "2001:db8::/32");

  const char *const bad[] = {"203.0.113.777", "10.0.0.0/33", "0.0.0.0/0", "::/0", "alice", "",
                             "198.51.100.7/2"};
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    assert_int_equal(
        try_asking((tidegate_query){.kind = TIDEGATE_BLOCK, .address = bad[i], .duration = HOUR},
                   &(tidegate_result){0}),
        TIDEGATE_ERR_ADDRESS);
}

TEST(a_blocked_key_is_denied_under_every_text_of_its_name_and_charged_nothing) {
  stage_open("");
  tidegate_limiter *texts[] = {limiter_named("api", "9/hour"),
                               limiter_named("api", "5/day; 3/second")};
  tidegate_limiter *other = limiter_named("other", "9/hour");
  acquire(texts[0], "k", 1);
  acquire(texts[1], "k", 1);
  ask((tidegate_query){.kind = TIDEGATE_BLOCK,
                       .limiter = texts[0],
                       .key = "k",
                       .key_length = 1,
                       .duration = SECOND});
  for (size_t i = 0; i < COUNT_OF(texts); i++) {
    tidegate_result results[5] = {acquire(texts[i], "k", 1), peek(texts[i], "k", 1)};
    assert_ok(tidegate_acquire_all((tidegate_item[]){{other, "k", 1, 1}, {texts[i], "k", 1, 1}}, 2,
                                   &results[2]));
    assert_ok(tidegate_acquire_batch(texts[i], &(tidegate_request){"k", 1, 1}, 1, &results[3]));
    assert_ok(tidegate_wait(texts[i], "k", 1, 1, TIDEGATE_FOREVER, &results[4]));
    for (size_t j = 0; j < COUNT_OF(results); j++)
      assert_true(results[j].blocked && !results[j].allowed && results[j].retry_after == SECOND);
    assert_true(acquire(texts[i], "j", 1).allowed);
  }
  assert_int_equal(acquire(other, "k", 1).remaining, 8);
  stage.now += SECOND;
  assert_int_equal(acquire(texts[0], "k", 1).remaining, 7);
  assert_int_equal(list(TIDEGATE_LIST_DENIALS), 0);
}

static void format_address(char text[32], uint32_t number, int bits) {
  snprintf(text, 32, bits ? "10.%u.%u.%u/%d" : "10.%u.%u.%u", number >> 16, number >> 8 & 255,
           number & 255, bits);
}

TEST(blocks_and_lists_of_ranges_agree_with_a_plain_search) {
  enum { RANGES = 300 };
  static char texts[RANGES][32];
  const char *ranges[RANGES];
  uint32_t firsts[RANGES], masks[RANGES];
  uint64_t seed = 14;
  stage_open("");
  for (int i = 0; i < RANGES; i++) {
    int bits = 22 + (int)random_below(&seed, 11);
    firsts[i] = (uint32_t)random_below(&seed, 1 << 17);
    masks[i] = UINT32_MAX << (32 - bits);
    format_address(texts[i], firsts[i] & masks[i], bits);
    block(ranges[i] = texts[i], HOUR);
  }
  tidegate_networks *networks = tidegate_networks_open(ranges, RANGES, NULL);
  int blocked = 0;
  for (uint32_t number = 0; number < 1 << 17; number += 7) {
    bool expected = false;
    for (int i = 0; i < RANGES; i++)
      expected |= !((number ^ firsts[i]) & masks[i]);
    char address[32];
    format_address(address, number, 0);
    assert_int_equal(blocked_for(address) > 0, expected);
    assert_int_equal(tidegate_networks_contain(networks, address), expected);
    blocked += expected;
  }
  assert_in_range(blocked, 2000, 16000);
  tidegate_networks_close(networks);
}

TEST(a_hundred_thousand_blocks_outlast_a_flood) {
  stage_open("max_memory=24MiB");
  char text[32];
  for (uint32_t i = 0; i < 100000; i++) {
    format_address(text, 3 * i, 0);
    block(text, TIDEGATE_FOREVER);
  }
  tidegate_limiter *limiter = limiter_for("1/hour");
  for (int i = 0; i < 400000; i++)
    assert_ok(tidegate_acquire(limiter, &i, sizeof i, 1, &(tidegate_result){0}));
  tidegate_stats stats = {.size = sizeof stats};
  assert_ok(tidegate_store_stats(stage.store, &stats));
  assert_true(stats.evictions > 0);
  assert_int_equal(list(TIDEGATE_LIST_BLOCKS), 100000);
  for (uint32_t i = 0; i < 300000; i += 11) {
    format_address(text, i, 0);
    assert_int_equal(blocked_for(text), i % 3 ? 0 : TIDEGATE_NEVER);
  }
}

TEST(a_store_with_no_room_refuses_a_block_and_keeps_the_rest) {
  stage_open("max_memory=64KiB");
  uint32_t count = 0;
  tidegate_status status;
  char text[32];
  do {
    format_address(text, count++, 0);
    status = try_asking((tidegate_query){.kind = TIDEGATE_BLOCK, .address = text, .duration = HOUR},
                        &(tidegate_result){0});
  } while (status == TIDEGATE_OK);
  assert_int_equal(status, TIDEGATE_ERR_SYSTEM);
  assert_int_equal(blocked_for(text), 0);
  assert_int_equal(list(TIDEGATE_LIST_BLOCKS), count - 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_rule_leaves_its_note_when_it_charges),
      cmocka_unit_test(a_name_has_a_bounded_set_of_texts),
      cmocka_unit_test(every_path_counts_a_denial_once_against_the_rule_that_made_it),
      cmocka_unit_test(a_key_is_kept_only_as_its_rule_allows),
      cmocka_unit_test(addresses_are_erased_after_the_hour),
      cmocka_unit_test(an_offender_stays_on_top_through_a_flood),
      cmocka_unit_test(a_block_covers_its_range_for_its_time),
      cmocka_unit_test(a_blocked_key_is_denied_under_every_text_of_its_name_and_charged_nothing),
      cmocka_unit_test(blocks_and_lists_of_ranges_agree_with_a_plain_search),
      cmocka_unit_test(a_hundred_thousand_blocks_outlast_a_flood),
      cmocka_unit_test(a_store_with_no_room_refuses_a_block_and_keeps_the_rest),
  };
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
