/* Whose request an entry is. Each returns false, with the cause, if the entry does not say. */
#ifndef REPLAY_CLIENT_H
#define REPLAY_CLIENT_H

#include "replay/read/entry.h"

/* The key under --limit, which points into the entry or into `space`. */
bool replay_client_key(const tidegate_proxy_options *proxies, const replay_entry *entry,
                       tidegate_client *space, replay_bytes *key, replay_cause *cause);

/* The client that a server with these options would have found. */
bool replay_client_find(const tidegate_proxy_options *proxies, const replay_entry *entry,
                        tidegate_client *client, replay_cause *cause);

/* Whether the key is that of the peer, which says that it forwarded someone else's request. */
bool replay_client_may_be_proxy(const replay_entry *entry, replay_bytes key);

#endif
