/* What a store knows of its servers: which holds each slot, which are out of reach, and when to
 * look again. A store that is not a cluster has one slot. Any thread may call these. */
#ifndef TG_REDIS_SERVERS_H
#define TG_REDIS_SERVERS_H

#include "redis/settings.h"
#include "store/store.h"

typedef struct tg_servers tg_servers;

/* NULL if memory runs out. The store is for notices. */
tg_servers *tg_servers_open(tidegate_store *store, const tg_settings *settings);
void tg_servers_close(tg_servers *servers);

typedef enum tg_route {
  TG_ROUTE_KNOWN,
  TG_ROUTE_FIRST_VISIT, /* known, and the caller is the one to inspect it */
  TG_ROUTE_IN_DOUBT,    /* it was failing before a quiet spell, and may be back or replaced */
  TG_ROUTE_LOOK_UP,     /* a seed must be asked */
  TG_ROUTE_CLOSED       /* do not wait for it: `fault` says why */
} tg_route;

/* Finds the owner of a tag's slot, for a call. */
tg_route tg_servers_route(tg_servers *servers, uint16_t tag, tg_location *owner,
                          tidegate_error *fault);

/* The same for a probe. False unless the owner is known, and not failing. `owner` may be NULL. */
bool tg_servers_find_sound(tg_servers *servers, uint16_t tag, tg_location *owner);

/* Whether the server is known to be failing. */
bool tg_servers_is_closed(tg_servers *servers, const tg_location *address, tidegate_error *fault);

/* Closes the routes to a server until tg_servers_answered. */
void tg_servers_failed(tg_servers *servers, const tg_location *address, const tidegate_error *fault,
                       bool by_call);
void tg_servers_answered(tg_servers *servers, const tg_location *address);

/* Leaves the first visit to another call. */
void tg_servers_unvisit(tg_servers *servers, const tg_location *address);

/* Lists the servers that hold slots and are not failing. `cursor` starts at 0. */
bool tg_servers_next_owner(tg_servers *servers, size_t *cursor, tg_location *owner);

/* ---- Look-ups. A seed is a Sentinel or a cluster node, which knows who holds the slots ---- */

/* The seed to ask: the last that answered, or the next after one that did not. */
void tg_servers_seed(tg_servers *servers, tg_location *seed);
void tg_servers_seed_failed(tg_servers *servers, const tg_location *seed);

/* No seed answered. This closes the routes to slots that have no known owner. */
void tg_servers_lost(tg_servers *servers, const tidegate_error *fault, bool by_call);

/* Takes a seed's answer to CLUSTER SLOTS. False if it is no map. */
bool tg_servers_map(tg_servers *servers, const tidegate_reply *reply, const tg_location *seed);

/* For a seed that refuses CLUSTER. It gets the slots that have no sound owner, and can redirect. */
void tg_servers_leave_to(tg_servers *servers, const tg_location *seed);

/* Takes a redirect, or Sentinel's word. `owner` is NULL if it has no address. */
void tg_servers_moved(tg_servers *servers, uint16_t tag, const tg_location *owner);

bool tg_servers_is_owner(tg_servers *servers, uint16_t slot, const tg_location *address);

/* ---- Probes. One is open at a time ---------------------------------------------------------- */

/* Makes one due, although nothing has failed, so as to try the settings. */
void tg_servers_request_probe(tg_servers *servers);

/* Lets the next probe that has work begin at once. */
void tg_servers_hasten(tg_servers *servers);

/* Opens a probe if one is due. `look_up` says whether it should begin by asking a seed. */
bool tg_servers_begin_probe(tg_servers *servers, int64_t now, bool has_work, bool *look_up);

/* The server that the probe should try, if any, and a tag that reaches it. */
bool tg_servers_choose_probed(tg_servers *servers, int64_t now, tg_location *address,
                              uint16_t *tag);

void tg_servers_end_probe(tg_servers *servers);

#endif
