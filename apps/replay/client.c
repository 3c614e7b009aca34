#include "replay/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replay/memory.h"

static bool has_only(replay_bytes text, char least, char most) {
  for (size_t i = 0; i < text.length; i++)
    if (text.data[i] < least || text.data[i] > most)
      return false;
  return true;
}

/* A host name stands for itself, and so does nginx's "unix:". An address with a file's name or a
 * colour code stuck to it would pass for another client. */
static bool check_host_name(replay_bytes name, replay_cause *cause) {
  return (!memchr(name.data, ':', name.length - 1) && !memchr(name.data, '\033', name.length)) ||
         replay_refuse_value(cause, "the client", name, "is neither an address nor a host name");
}

bool replay_client_key(const replay_entry *entry, char space[TIDEGATE_ADDRESS_SIZE],
                       replay_bytes *key, replay_cause *cause) {
  *key = entry->client;
  if (key->length > TIDEGATE_MAX_KEY)
    return replay_refuse(cause, tidegate_status_message(TIDEGATE_ERR_KEY));
  /* A dotted quad is its own key, and parsing it would be a sixth of a line's time. */
  if (!entry->from_log || has_only(*key, '.', '9'))
    return true;
  if (tidegate_address_key(key->data, key->length, 0, space) != TIDEGATE_OK)
    return check_host_name(*key, cause);
  *key = (replay_bytes){space, strlen(space)};
  return true;
}

/* Asks what the server would be asked by the proxy that wrote the entry. */
static bool find_forwarded_client(const tidegate_proxy_options *proxies, const replay_entry *entry,
                                  tidegate_client *client, replay_cause *cause) {
  size_t size = strlen(entry->forwarded_for) + strlen(entry->peer) + sizeof ",";
  char *hops = replay_array(size, 1);
  snprintf(hops, size, "%s,%s", entry->forwarded_for, entry->peer);
  tidegate_error error;
  tidegate_status status = tidegate_client_find(NULL, hops, proxies, client, &error);
  free(hops);
  return status == TIDEGATE_OK || replay_refuse(cause, error.message);
}

bool replay_client_find(const tidegate_proxy_options *proxies, const replay_entry *entry,
                        tidegate_client *client, replay_cause *cause) {
  if ((proxies->trusted || proxies->hops) && entry->forwarded_for && entry->peer)
    return find_forwarded_client(proxies, entry, client, cause);

  replay_bytes name = entry->client;
  if (tidegate_address_key(name.data, name.length, 128, client->address) == TIDEGATE_OK)
    return tidegate_address_key(name.data, name.length, proxies->ipv6_prefix, client->key) ==
           TIDEGATE_OK;
  if (entry->from_log && !check_host_name(name, cause))
    return false;
  if (name.length >= sizeof client->key || memchr(name.data, '\0', name.length))
    return replay_refuse_value(cause, "the client", name,
                               "cannot stand for an address, as it must under a policy");
  *client = (tidegate_client){0};
  memcpy(client->key, name.data, name.length);
  memcpy(client->address, name.data, name.length);
  return true;
}
