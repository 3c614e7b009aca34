/* Who sent a request, going by its connection and by what trusted proxies say. */
#include <stdio.h>
#include <string.h>

#include "base/address.h"
#include "base/error.h"
#include "base/sized.h"

typedef struct hop {
  enum { ADDRESS, UNIX_SOCKET, OTHER } kind;
  tg_address address;
} hop;

static hop read_hop(const char *text, size_t length) {
  hop found = {OTHER, {{0}}};
  if (tg_address_parse(text, length, &found.address))
    found.kind = ADDRESS;
  else if (length == 0 || *text == '/' || *text == '@' ||
           (length >= 5 && memcmp(text, "unix:", 5) == 0))
    found.kind = UNIX_SOCKET;
  return found;
}

static bool is_padding(char c) {
  return c == ' ' || c == '\t' || c == ',';
}

/* Takes the last entry of the first `*length` bytes of `header`. */
static bool pop_hop(const char *header, size_t *length, hop *found) {
  size_t end = *length;
  while (end && is_padding(header[end - 1]))
    end--;
  size_t start = end;
  while (start && header[start - 1] != ',')
    start--;
  *length = start;
  while (start < end && is_padding(header[start]))
    start++;
  if (start == end)
    return false;
  *found = read_hop(header + start, end - start);
  return true;
}

static bool is_trusted(const hop *proxy, int passed, const tidegate_proxy_options *options) {
  if (options->hops)
    return passed < options->hops;
  return proxy->kind == UNIX_SOCKET ||
         (proxy->kind == ADDRESS && (tg_address_is_loopback(&proxy->address) ||
                                     tg_networks_contain(options->trusted, &proxy->address)));
}

tidegate_status tidegate_client_find(const char *peer, const char *forwarded_for,
                                     const tidegate_proxy_options *given, tidegate_client *client,
                                     tidegate_error *error) {
  tidegate_proxy_options own;
  const tidegate_proxy_options *options = &own;
  if (!client || !tg_sized_read(&own, sizeof own, given))
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "the client is missing, or options.size not set");
  if (options->hops < 0 || (options->hops && options->trusted))
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT,
                   "trusted_proxies is either a list of ranges or a positive number of hops");
  if (tg_ipv6_prefix(options->ipv6_prefix) < 0)
    return tg_fail(error, TIDEGATE_ERR_ARGUMENT, "ipv6_prefix must be between 1 and 128");

  peer = peer ? peer : "";
  hop sender = read_hop(peer, strlen(peer));
  size_t unread = forwarded_for ? strlen(forwarded_for) : 0;
  hop further;
  bool has_further = pop_hop(forwarded_for, &unread, &further);
  /* A proxy that reports something other than an address stands in for its client. */
  for (int passed = 0; has_further && further.kind != OTHER && is_trusted(&sender, passed, options);
       passed++) {
    sender = further;
    has_further = pop_hop(forwarded_for, &unread, &further);
  }

  if (sender.kind != ADDRESS) {
    snprintf(client->address, sizeof client->address, "%s", sender.kind == OTHER ? peer : "unix:");
    memcpy(client->key, client->address, sizeof client->key);
    return TIDEGATE_OK;
  }
  tg_address_format(sender.address, 128, client->address);
  if (tg_address_is_ipv4(&sender.address))
    memcpy(client->key, client->address, sizeof "255.255.255.255");
  else
    tg_address_format(sender.address, tg_ipv6_prefix(options->ipv6_prefix), client->key);
  if (has_further && !options->trusted && !options->hops && tg_address_is_private(&sender.address))
    return tg_fail(error, TIDEGATE_ERR_PROXY,
                   "%s forwarded a request, but trusted_proxies is not set: list your proxies "
                   "there, or set it to [] if there are none",
                   client->address);
  return TIDEGATE_OK;
}
