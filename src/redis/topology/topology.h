/* Where a store's servers are: what its URL says, which of them holds each slot, and which are out
 * of reach. A store that is not a cluster has one slot. */
#ifndef TG_REDIS_TOPOLOGY_H
#define TG_REDIS_TOPOLOGY_H

#include "redis/protocol/protocol.h"
#include "store/url.h"

/* ---- Where one server listens ---- */

#define TG_HOST_SIZE 256
#define TG_LOCATION_TEXT_SIZE (TG_HOST_SIZE + 16)

typedef struct tg_location {
  char host[TG_HOST_SIZE];
  int port; /* 0 if `host` is the path of a Unix socket */
} tg_location;

/* Reads nothing but decimal digits. -1 if they are not that, or pass `most`. */
int tg_number_parse(const char *text, size_t length, int most);

/* Sets a TCP address, unless the host or the port could not be one. Drops brackets. */
bool tg_location_set(tg_location *address, const char *host, size_t length, int64_t port);

/* Reads "host:port" or "[host]:port", or a host alone if there is a `default_port`. */
bool tg_location_parse(tg_location *address, const char *text, size_t length, int default_port);

bool tg_location_is(const tg_location *address, const char *host, int port);

/* Returns `text`. */
const char *tg_location_format(const tg_location *address, char text[TG_LOCATION_TEXT_SIZE]);

/* Reads where a MOVED or ASK error points. `address` starts as the server that sent it. */
bool tg_location_redirect(tg_location *address, const tidegate_reply *reply);

/* ---- The URL ---- */

#define TG_MAX_PREFIX 128
#define TG_MAX_SEEDS 64

typedef enum tg_layout { TG_SINGLE, TG_CLUSTER, TG_SENTINEL } tg_layout;

typedef struct tg_settings {
  tg_layout layout;
  tidegate_endpoint endpoint;
  const char *prefix;
  const char *master; /* the name by which Sentinel knows the primary */
  size_t seed_count;
  tg_location seeds[TG_MAX_SEEDS];
  char strings[TG_MAX_URL + 8];
} tg_settings;

/* Takes the URL's options, and fails on any that is left. */
tidegate_status tg_settings_read(tg_settings *settings, tg_url *url, tidegate_error *error);

/* ---- The servers. Any thread may call these ---- */

typedef struct tg_health {
  tidegate_error fault;
  int64_t minded_at;     /* when a call last met the fault, or was kept away by it */
  int64_t doubted_until; /* meanwhile calls try for themselves */
} tg_health;

typedef struct tg_servers {
  pthread_mutex_t mutex; /* never held across I/O or a callback */
  tidegate_store *store; /* for notices */
  const tg_settings *settings;
  struct tg_server *nodes; /* the URL's come first. The owner frees them */
  size_t node_count, slot_count;
  size_t mapped;  /* slots that have an owner */
  size_t failing; /* nodes with a fault */
  size_t seed;    /* the last that answered a look-up, or the next after one that did not */
  tg_health lost; /* why some slots have no owner. OK until a look-up has been tried */
  bool map_is_stale;
  atomic_bool outage_told;
  int64_t looked_up_at;
  unsigned probing_process;
  /* The store sets these three. One probe is open at a time. */
  atomic_bool probe_requested;   /* although nothing has failed, so as to try the settings */
  _Atomic int64_t caught_up_at;  /* with 0, the next probe that has work begins at once */
  _Atomic int64_t probing_until; /* a probe that is still open then counts as abandoned */
  uint16_t owners[TG_SLOTS];
} tg_servers;

/* In zeroed memory. False if memory runs out. */
bool tg_servers_open(tg_servers *servers, tidegate_store *store, const tg_settings *settings);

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

/* Takes a redirect. `owner` is NULL if it has no address. */
void tg_servers_moved(tg_servers *servers, uint16_t tag, const tg_location *owner);

/* Opens a probe if one is due. `look_up` says whether it should begin by asking a seed. */
bool tg_servers_begin_probe(tg_servers *servers, int64_t now, bool has_work, bool *look_up);

/* The server that the probe should try, if any, and a tag that reaches it. */
bool tg_servers_choose_probed(tg_servers *servers, int64_t now, tg_location *address,
                              uint16_t *tag);

/* Asking seeds, one after another, who holds the slots. A seed is a Sentinel or a cluster node. */
typedef struct tg_lookup {
  tg_servers *servers;
  size_t seeds_left; /* starts as all of them, and is 0 once the look-up is over */
  bool by_call;      /* as opposed to a probe */
  bool confirming;   /* that `candidate`, which Sentinel named, knows itself to be the primary */
  tg_location seed, candidate;
  tidegate_error fault; /* the most telling so far */
} tg_lookup;

/* Adds the next question and says whom it is for. Returns whether that is a Sentinel. */
bool tg_lookup_write(tg_lookup *lookup, tg_buffer *commands, tg_location *target);

/* False if the reply is of no use. Then `fault` says why, and tg_lookup_fail must follow. */
bool tg_lookup_reply(tg_lookup *lookup, const tidegate_reply *reply, tidegate_error *fault);

/* Moves on to the next seed. */
void tg_lookup_fail(tg_lookup *lookup, const tidegate_error *fault);

#endif
