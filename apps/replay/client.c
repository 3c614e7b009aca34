#include "replay/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replay/containers.h"

/* The proxy that wrote a list vouches only for its last address. W3C logs encode the spaces. */
static replay_bytes last_of(replay_bytes list) {
  const char *comma = memrchr(list.data, ',', list.length), *end = list.data + list.length;
  const char *at = comma ? comma + 1 : list.data;
  while (at < end && (*at == ' ' || *at == '+' || (end - at > 3 && !memcmp(at, "%20", 3))))
    at += *at == '%' ? 3 : 1;
  return (replay_bytes){at, (size_t)(end - at)};
}

/* A host name stands for itself, and so does nginx's "unix:". An address with a file's name or a
 * colour code stuck to it would pass for another client. */
static bool check_host_name(const replay_entry *entry, replay_bytes name, replay_cause *cause) {
  return !entry->is_address || entry->may_be_any_text ||
         (name.length && !memchr(name.data, ':', name.length - 1) &&
          !memchr(name.data, '\033', name.length) && !memchr(name.data, ' ', name.length)) ||
         replay_refuse_value(cause, "the client", name, "is neither an address nor a host name");
}

static bool is_forwarded(const tidegate_proxy_options *proxies, const replay_entry *entry) {
  return (proxies->trusted || proxies->hops) && entry->forwarded_for.length;
}

/* Asks what the server would be asked by the proxy that wrote the entry. */
static bool find_forwarded_client(const tidegate_proxy_options *proxies, const replay_entry *entry,
                                  tidegate_client *client, replay_cause *cause) {
  size_t size = entry->forwarded_for.length + entry->peer.length + sizeof ",";
  char *hops = replay_array(size, 1);
  snprintf(hops, size, "%.*s%s%.*s", (int)entry->forwarded_for.length, entry->forwarded_for.data,
           entry->peer.length ? "," : "", (int)entry->peer.length,
           entry->peer.length ? entry->peer.data : "");
  for (char *comma = hops; (comma = strchr(comma, ',')); comma++)
    memset(comma + 1, ' ', comma[1] == '+' ? 1 : strncmp(comma + 1, "%20", 3) ? 0 : 3);
  tidegate_error error;
  tidegate_status status = tidegate_client_find(NULL, hops, proxies, client, &error);
  free(hops);
  return status == TIDEGATE_OK || replay_refuse(cause, error.message);
}

bool replay_client_key(const tidegate_proxy_options *proxies, const replay_entry *entry,
                       tidegate_client *space, replay_bytes *key, replay_cause *cause) {
  *key = entry->client;
  if (key->length > TIDEGATE_MAX_KEY)
    return replay_refuse(cause, tidegate_status_message(TIDEGATE_ERR_KEY));
  if (is_forwarded(proxies, entry)) {
    if (!find_forwarded_client(proxies, entry, space, cause))
      return false;
  } else if (!entry->is_address || replay_is_dotted(*key)) {
    return true;
  } else {
    replay_bytes last = last_of(*key);
    if (tidegate_address_key(last.data, last.length, 0, space->key) != TIDEGATE_OK)
      return check_host_name(entry, entry->may_be_any_text ? *key : (*key = last), cause);
  }
  *key = (replay_bytes){space->key, strlen(space->key)};
  return true;
}

bool replay_client_find(const tidegate_proxy_options *proxies, const replay_entry *entry,
                        tidegate_client *client, replay_cause *cause) {
  if (is_forwarded(proxies, entry))
    return find_forwarded_client(proxies, entry, client, cause);

  replay_bytes name = entry->is_address ? last_of(entry->client) : entry->client;
  if (tidegate_address_key(name.data, name.length, 128, client->address) == TIDEGATE_OK)
    return tidegate_address_key(name.data, name.length, proxies->ipv6_prefix, client->key) ==
           TIDEGATE_OK;
  if (!check_host_name(entry, name, cause))
    return false;
  if (name.length >= sizeof client->key || memchr(name.data, '\0', name.length))
    return replay_refuse_value(cause, "the client", name,
                               "cannot stand for an address, as it must under a policy");
  *client = (tidegate_client){0};
  memcpy(client->key, name.data, name.length);
  memcpy(client->address, name.data, name.length);
  return true;
}

bool replay_client_may_be_proxy(const replay_entry *entry, replay_bytes key) {
  char peer[TIDEGATE_ADDRESS_SIZE], hop[TIDEGATE_ADDRESS_SIZE];
  replay_bytes last = last_of(entry->forwarded_for);
  return !memmem(entry->forwarded_for.data, entry->forwarded_for.length, key.data, key.length) &&
         tidegate_address_key(entry->peer.data, entry->peer.length, 0, peer) == TIDEGATE_OK &&
         strlen(peer) == key.length && !memcmp(peer, key.data, key.length) &&
         tidegate_address_key(last.data, last.length, 0, hop) == TIDEGATE_OK &&
         strcmp(peer, hop) != 0;
}
