#include "support/check.h"

TEST(addresses_become_keys) {
  const char *const cases[][2] = {{"203.0.113.7", "203.0.113.7"},
                                  {"10.0.100.255:51234", "10.0.100.255"},
                                  {"::ffff:203.0.113.7", "203.0.113.7"},
                                  {"::ffff:203.0.113.7:80", "203.0.113.7"},
                                  {"[::FFFF:cb00:7107]:443", "203.0.113.7"},
                                  {"2001:DB8:0:1:aaaa::1", "2001:db8:0:1::/64"},
                                  {"[2001:db8:0:1:ffff:ffff:ffff:ffff]", "2001:db8:0:1::/64"},
                                  {"fe80::1%eth0", "fe80::/64"},
                                  {"fe80::1%eth0.100", "fe80::/64"}};
  char key[TIDEGATE_ADDRESS_SIZE];
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    assert_ok(tidegate_address_key(cases[i][0], strlen(cases[i][0]), 0, key));
    assert_string_equal(key, cases[i][1]);
  }
  assert_ok(tidegate_address_key("2001:db8:0:ff::1", 16, 60, key));
  assert_string_equal(key, "2001:db8:0:f0::/60");
  assert_ok(tidegate_address_key("2001:db8::1", 11, 128, key));
  assert_string_equal(key, "2001:db8::1");
  assert_int_equal(tidegate_address_key("::1", 3, 129, key), TIDEGATE_ERR_ARGUMENT);
  const char *bad[] = {"",         "host",          "1.2.3", "1.2.3.256",
                       "1.2.3.4:", "1.2.3.4:65536", "[::1",  "[::1]x"};
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    assert_int_equal(tidegate_address_key(bad[i], strlen(bad[i]), 0, key), TIDEGATE_ERR_ADDRESS);
}

TEST(ranges) {
  const char *ranges[] = {"10.1.2.3/15", "192.0.2.1", "::/0"};
  tidegate_networks *networks = tidegate_networks_open(ranges, COUNT_OF(ranges), NULL);
  assert_true(tidegate_networks_contain(networks, "10.0.0.0"));
  assert_true(tidegate_networks_contain(networks, "::ffff:10.1.255.255"));
  assert_false(tidegate_networks_contain(networks, "10.2.0.0"));
  assert_true(tidegate_networks_contain(networks, "192.0.2.1:80"));
  assert_false(tidegate_networks_contain(networks, "192.0.2.0"));
  assert_true(tidegate_networks_contain(networks, "2001:db8::1"));
  assert_false(tidegate_networks_contain(networks, "unix:"));
  tidegate_networks_close(networks);
  const char *bad[] = {"10.0.0.0/33", "::/129", "10.0.0.0/", "10/8", "*", "10.0.0.1:80"};
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    tidegate_error error;
    assert_null(tidegate_networks_open(&bad[i], 1, &error));
    assert_contains(error.message, bad[i]);
  }
}

static void expect_client(const tidegate_proxy_options *options, const char *peer,
                          const char *header, const char *key) {
  tidegate_client client;
  assert_ok(tidegate_client_find(peer, header, options, &client, NULL));
  assert_string_equal(client.key, key);
}

TEST(only_a_local_proxy_is_believed_by_default) {
  expect_client(NULL, "198.51.100.1:4000", "203.0.113.7", "198.51.100.1");
  expect_client(NULL, "127.0.0.1", "1.1.1.1, 203.0.113.7:51234", "203.0.113.7");
  expect_client(NULL, "::1", "2001:db8::5,127.0.0.2 , ", "2001:db8::/64");
  expect_client(NULL, NULL, "203.0.113.7", "203.0.113.7");
  expect_client(NULL, "/run/app.sock", "203.0.113.7, unix:", "203.0.113.7");
  expect_client(NULL, "", NULL, "unix:");
  expect_client(NULL, "127.0.0.1", "203.0.113.7, unknown", "127.0.0.1");
  expect_client(NULL, "testclient", "203.0.113.7", "testclient");
  expect_client(NULL, "10.0.0.5", "", "10.0.0.5");
  expect_client(NULL, "127.0.0.1", "10.0.0.5", "10.0.0.5");
}

TEST(an_undeclared_balancer_is_an_error) {
  const char *const cases[][2] = {{"10.0.0.5", "203.0.113.7"},
                                  {"fd00::1", "203.0.113.7"},
                                  {"127.0.0.1", "203.0.113.7, 172.31.0.1"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    tidegate_client client;
    tidegate_error error;
    assert_int_equal(tidegate_client_find(cases[i][0], cases[i][1], NULL, &client, &error),
                     TIDEGATE_ERR_PROXY);
    assert_contains(error.message, "trusted_proxies");
  }
}

TEST(declared_proxies_are_skipped) {
  const char *range = "10.0.0.0/8";
  for (size_t count = 0; count < 2; count++) {
    tidegate_networks *trusted = tidegate_networks_open(&range, count, NULL);
    tidegate_proxy_options options = {.size = sizeof options, .trusted = trusted};
    expect_client(&options, "10.0.0.5", "1.1.1.1, 203.0.113.7, 10.9.9.9",
                  count ? "203.0.113.7" : "10.0.0.5");
    expect_client(&options, "127.0.0.1", "1.1.1.1, 192.168.0.1", "192.168.0.1");
    tidegate_networks_close(trusted);
  }
  tidegate_proxy_options hops = {.size = sizeof hops, .hops = 2};
  expect_client(&hops, "198.51.100.1", "1.1.1.1, 203.0.113.7, 198.51.100.2", "203.0.113.7");
  expect_client(&hops, "198.51.100.1", "203.0.113.7", "203.0.113.7");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(addresses_become_keys),
                                     cmocka_unit_test(ranges),
                                     cmocka_unit_test(only_a_local_proxy_is_believed_by_default),
                                     cmocka_unit_test(an_undeclared_balancer_is_an_error),
                                     cmocka_unit_test(declared_proxies_are_skipped)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
