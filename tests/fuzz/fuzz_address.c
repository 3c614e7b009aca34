/* The input is an address or a range. After a line break comes a forwarding header. */
#include "checks.h"

static void check_address(const char *text, size_t length, int prefix) {
  char key[TIDEGATE_ADDRESS_SIZE];
  char whole[TIDEGATE_ADDRESS_SIZE];
  char again[TIDEGATE_ADDRESS_SIZE];
  if (tidegate_address_key(text, length, prefix, key) != TIDEGATE_OK)
    return;
  REQUIRE(tidegate_address_key(text, length, 128, whole) == TIDEGATE_OK);
  REQUIRE(tidegate_address_key(whole, strlen(whole), prefix, again) == TIDEGATE_OK);
  REQUIRE(!strcmp(key, again));
  /* A key is the range of the addresses that share it. */
  tidegate_networks *range = tidegate_networks_open((const char *[]){key}, 1, NULL);
  REQUIRE(tidegate_networks_contain(range, whole));
  tidegate_networks_close(range);
}

static tidegate_client find(const char *peer, const char *header,
                            const tidegate_proxy_options *options) {
  tidegate_client client = {0};
  tidegate_error error = {0};
  if (tidegate_client_find(peer, header, options, &client, &error) != TIDEGATE_OK) {
    require_message(&error);
    REQUIRE(error.status == TIDEGATE_ERR_PROXY && !options);
  }
  REQUIRE(*client.key && *client.address);
  return client;
}

/* Whatever a client writes in the header, it keeps its own address. */
static void check_forgery(const char *header) {
  REQUIRE(!strcmp(find("203.0.113.7:443", header, NULL).key, "203.0.113.7"));
  char *appended;
  REQUIRE(asprintf(&appended, "%s, 203.0.113.7", header) > 0);
  REQUIRE(!strcmp(find("127.0.0.1", appended, NULL).key, "203.0.113.7"));
  tidegate_proxy_options one_hop = {.size = sizeof one_hop, .hops = 1};
  REQUIRE(!strcmp(find("198.51.100.1", appended, &one_hop).key, "203.0.113.7"));
  free(appended);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int prefix = (int)(size * 37 % 129);
  check_address((const char *)data, size, prefix);
  char *first = text_of(data, size);
  char *header = strchr(first, '\n');
  if (header)
    *header++ = '\0';
  check_forgery(header ? header : first);

  tidegate_error error = {0};
  tidegate_networks *trusted = tidegate_networks_open((const char *[]){first}, 1, &error);
  if (!trusted)
    require_message(&error);
  tidegate_proxy_options options = {
      .size = sizeof options, .trusted = trusted, .hops = trusted ? 0 : 3, .ipv6_prefix = prefix};
  find(first, header, NULL);
  find(first, header, &options);
  find(NULL, header, &options);
  tidegate_networks_close(trusted);
  free(first);
  return 0;
}
