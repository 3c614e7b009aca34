/* What a store knows of its servers: which holds each slot, which are out of reach, and when to
 * look again. A store that is not a cluster has one slot. Any thread may call these. */
#ifndef TG_REDIS_SERVERS_H
#define TG_REDIS_SERVERS_H

#include "limiter/store.h"
#include "redis/settings.h"

typedef struct tg_servers tg_servers;

/* NULL if memory runs out. The store is for notices. */
tg_servers *tg_servers_open(tidegate_store *store, const tg_settings *settings);
void tg_servers_close(tg_servers *servers);

uint16_t tg_servers_slot(const tg_servers *servers, uint16_t tag);

typedef enum tg_route {
  TG_ROUTE_KNOWN,
  TG_ROUTE_FIRST_VISIT, /* known, and the caller is the one to ask about its eviction policy */
  TG_ROUTE_IN_DOUBT,    /* it was failing before a quiet spell, and may be back or replaced */
  TG_ROUTE_LOOK_UP,     /* a guide must be asked */
  TG_ROUTE_CLOSED       /* do not wait for it: `fault` says why */
} tg_route;

/* Finds the slot's owner. */
tg_route tg_servers_route(tg_servers *servers, uint16_t slot, tg_location *owner,
                          tidegate_error *fault);

/* Whether the server is known to be failing. */
bool tg_servers_is_closed(tg_servers *servers, const tg_location *address, tidegate_error *fault);

/* Closes the routes to a server until tg_servers_answered. */
void tg_servers_failed(tg_servers *servers, const tg_location *address,
                       const tidegate_error *fault);
void tg_servers_answered(tg_servers *servers, const tg_location *address);

/* Warns of an eviction policy, once. */
void tg_servers_evicts(tg_servers *servers, const tg_location *address, const char *policy);

/* Lists the servers that hold slots and are not failing. `cursor` starts at 0. */
bool tg_servers_next_owner(tg_servers *servers, size_t *cursor, tg_location *owner);

/* ---- Look-ups. A guide is a Sentinel or a cluster node: one that knows who holds the slots ----
 */

/* The guide to ask: the last that answered, or the next after one that did not. */
void tg_servers_guide(tg_servers *servers, tg_location *guide);
void tg_servers_guide_failed(tg_servers *servers, const tg_location *guide);

/* No guide answered. This closes the routes to slots that have no known owner. */
void tg_servers_lost(tg_servers *servers, const tidegate_error *fault);

/* Takes a guide's answer to CLUSTER SLOTS. False if it is no map. */
bool tg_servers_map(tg_servers *servers, const tidegate_reply *reply, const tg_location *guide);

/* Takes a redirect, or Sentinel's word. */
void tg_servers_moved(tg_servers *servers, uint16_t slot, const tg_location *owner);

bool tg_servers_is_owner(tg_servers *servers, uint16_t slot, const tg_location *address);

/* ---- Probes. One is open at a time ---------------------------------------------------------- */

/* Makes one due, although nothing has failed, so as to try the settings. */
void tg_servers_request_probe(tg_servers *servers);

/* Opens a probe if one is due. `look_up` says whether it should begin by asking a guide. */
bool tg_servers_begin_probe(tg_servers *servers, int64_t now, bool *look_up);

/* The server that the probe should try, if any, and a tag that reaches it. */
bool tg_servers_choose_probed(tg_servers *servers, int64_t now, tg_location *address,
                              uint16_t *tag);

void tg_servers_end_probe(tg_servers *servers);

#endif
