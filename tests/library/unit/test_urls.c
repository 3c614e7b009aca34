#include "store/url.h"
#include "support/check.h"

TEST(bad_urls_name_their_fault) {
  const char *const cases[][2] = {{"", "write memory://"},
                                  {"/tmp/file", "write memory://"},
                                  {"memcached://host", "unknown scheme \"memcached\""},
                                  {"memory://name", "use shared://NAME"},
                                  {"memory://?size=1", "unknown option \"size\""},
                                  {"memory://?timeout", "needs a value"},
                                  {"memory://?timeout=0", "between 1ms and 1h"},
                                  {"memory://?timeout=soon", "timeout: bad duration \"soon\""},
                                  {"memory://?prefix=a&prefix=b", "twice"},
                                  {"memory://?prefix=100%", "two hex digits"},
                                  {"memory://?prefix=%00", "two hex digits"},
                                  {"memory://?on_failure=open", "local, allow or deny"},
                                  {"memory://?max_memory=lots", "such as 48MiB"},
                                  {"memory://?max_memory=-1", "such as 48MiB"},
                                  {"memory://?max_memory=0", "between 32KiB"},
                                  {"memory://?max_memory=99999999999999999999GiB", "between 32KiB"},
                                  {"memory://\n", "line break"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    tidegate_error error;
    assert_null(tidegate_store_open(cases[i][0], &error));
    assert_int_equal(error.status, TIDEGATE_ERR_URL);
    assert_contains(error.message, cases[i][1]);
  }
}

TEST(the_url_sets_the_size) {
  tidegate_store_options options = {.size = sizeof options, .max_memory = 1 << 16};
  tidegate_store *store = tidegate_store_open_with("MEMORY://?max_memory=1MiB", &options, NULL);
  tidegate_stats stats = {.size = sizeof stats};
  assert_ok(tidegate_store_stats(store, &stats));
  assert_in_range(stats.max_bytes, (1 << 20) - 8512, 1 << 20);
  assert_false(tidegate_store_is_remote(store));
  tidegate_store_close(store);
}

/* As a program that was built against another release would give them. */
TEST(options_may_be_shorter_or_longer) {
  struct {
    tidegate_store_options known;
    int64_t later;
  } options = {{.size = offsetof(tidegate_store_options, max_memory), .max_memory = 1}, 0};
  for (int longer = 0; longer < 2; longer++) {
    tidegate_store *store = tidegate_store_open_with("memory://", &options.known, NULL);
    tidegate_stats stats = {.size = offsetof(tidegate_stats, capacity), .capacity = 7};
    assert_ok(tidegate_store_stats(store, &stats));
    assert_true(stats.bytes > 0 && stats.capacity == 7);
    tidegate_store_close(store);
    options.known = (tidegate_store_options){.size = sizeof options};
  }
  options.later = 1;
  assert_null(tidegate_store_open_with("memory://", &options.known, NULL));
  assert_null(tidegate_store_open_with("memory://", &(tidegate_store_options){0}, NULL));
}

TEST(parts_are_decoded) {
  static tg_url url;
  assert_ok(tg_url_parse("Redis://a%40b:p@ss:%2F@h:1,g:2/x%20y?k=v%26&&e=", &url, NULL));
  assert_string_equal(url.scheme, "redis");
  assert_string_equal(url.user, "a@b");
  assert_string_equal(url.password, "p@ss:/");
  assert_string_equal(url.host, "h:1,g:2");
  assert_string_equal(url.path, "/x y");
  assert_string_equal(tg_url_take(&url, "k"), "v&");
  assert_int_equal(tg_url_finish(&url, NULL), TIDEGATE_ERR_URL);
  assert_string_equal(tg_url_take(&url, "e"), "");
  assert_ok(tg_url_finish(&url, NULL));
}

TEST(passwords_are_never_shown) {
  static tg_url url;
  const char *const shown[][2] = {
      {"redis://user:hunter2@host/0", "redis://user:***@host/0"},
      {"redis://:hunter2@host", "redis://:***@host"},
      {"redis://hunter2@host", "redis://***@host"},
      {"redis://host?sentinel_password=hunter2&timeout=1", "redis://host?timeout=1"},
      {"shared:///home/a@b/store", "shared:///home/a@b/store"}};
  for (size_t i = 0; i < COUNT_OF(shown); i++) {
    assert_ok(tg_url_parse(shown[i][0], &url, NULL));
    assert_string_equal(url.shown, shown[i][1]);
  }
  const char *refused[] = {"redis://:hunter2/x@host", "redis://:x?hunter2@host",
                           "redis://:hunter2%@host", "redis:hunter2@host",
                           "redis+unix://:x@/hunter2@/socket"};
  for (size_t i = 0; i < COUNT_OF(refused); i++) {
    tidegate_error error;
    assert_int_equal(tg_url_parse(refused[i], &url, &error), TIDEGATE_ERR_URL);
    assert_null(strstr(error.message, "hunter2"));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_urls_name_their_fault), cmocka_unit_test(the_url_sets_the_size),
      cmocka_unit_test(options_may_be_shorter_or_longer), cmocka_unit_test(parts_are_decoded),
      cmocka_unit_test(passwords_are_never_shown)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
