/* Which server has each slot, and which are out of reach. */
#include <stdlib.h>

#include "base/error.h"
#include "os/os.h"
#include "redis/topology/topology.h"

#define PROBE_INTERVAL (TIDEGATE_SECOND / 4)
/* A primary that Sentinel has replaced goes on taking writes until it is told, so ask Sentinel. */
#define SENTINEL_INTERVAL TIDEGATE_SECOND
/* Calls start the probes. After this long without one, the last failure says nothing of now. */
#define QUIET_SPELL TIDEGATE_SECOND
#define LONG_AGO (INT64_MIN / 2)

enum { MOST_PRIMARIES = 1024, NOBODY = UINT16_MAX };

typedef struct tg_server {
  tg_location address;
  size_t slots;
  tg_health health; /* its fault is OK unless it holds slots and is failing */
  int64_t probed_at;
  bool visited;
} node;

/* Behind Sentinel, a new primary is enrolled while the old one is still there. */
static size_t most_nodes(const tg_settings *settings) {
  return settings->seed_count + (settings->layout == TG_CLUSTER ? MOST_PRIMARIES : 2);
}

/* The index of the address's node, or NOBODY. */
static uint16_t index_of(const tg_servers *servers, const tg_location *address) {
  for (size_t i = 0; i < servers->node_count; i++)
    if (tg_location_is(&servers->nodes[i].address, address->host, address->port))
      return (uint16_t)i;
  return NOBODY;
}

static node *find(const tg_servers *servers, const tg_location *address) {
  uint16_t index = index_of(servers, address);
  return index == NOBODY ? NULL : &servers->nodes[index];
}

static bool is_spare(const tg_servers *servers, size_t index) {
  return index >= servers->settings->seed_count && servers->nodes[index].slots == 0;
}

/* The index of the address's node, or NOBODY if there is no room for one. */
static uint16_t enrol(tg_servers *servers, const tg_location *address) {
  size_t index = index_of(servers, address);
  if (index != NOBODY)
    return (uint16_t)index;
  index = 0;
  while (index < servers->node_count && !is_spare(servers, index))
    index++;
  if (index == most_nodes(servers->settings))
    return NOBODY;
  servers->node_count += index == servers->node_count;
  servers->nodes[index] = (node){.address = *address};
  return (uint16_t)index;
}

static void clear_fault(tg_servers *servers, node *server) {
  servers->failing -= server->health.fault.status != TIDEGATE_OK;
  server->health.fault.status = TIDEGATE_OK;
}

static void assign(tg_servers *servers, size_t slot, uint16_t owner) {
  uint16_t former = servers->owners[slot];
  servers->owners[slot] = owner;
  servers->mapped += (size_t)((owner != NOBODY) - (former != NOBODY));
  if (owner != NOBODY)
    servers->nodes[owner].slots++;
  if (former != NOBODY && --servers->nodes[former].slots == 0)
    clear_fault(servers, &servers->nodes[former]);
}

static bool is_troubled(const tg_servers *servers) {
  return servers->failing > 0 || servers->lost.fault.status != TIDEGATE_OK;
}

static void set_failing(tg_health *known, const tidegate_error *fault, bool by_call) {
  if (by_call || known->fault.status == TIDEGATE_OK)
    *known = (tg_health){.minded_at = tg_os_steady(), .doubted_until = LONG_AGO};
  known->fault = *fault;
}

/* Whether a call should take the fault as still true, and not wait for the server. */
static bool keeps_away(const tg_servers *servers, tg_health *known, tidegate_error *fault) {
  if (known->fault.status == TIDEGATE_OK)
    return false;
  int64_t now = tg_os_steady();
  if (now - known->minded_at >= QUIET_SPELL)
    known->doubted_until = now + servers->store->timeout;
  known->minded_at = now;
  *fault = known->fault;
  return now >= known->doubted_until;
}

/* Tells of an outage's start or end after unlocking, since the listener may use the store. */
static void unlock_and_tell(tg_servers *servers, const tidegate_error *fault) {
  bool began = !servers->outage_told && is_troubled(servers) && fault &&
               fault->status == TIDEGATE_ERR_UNAVAILABLE;
  bool ended = servers->outage_told && !is_troubled(servers);
  if (began || ended)
    servers->outage_told = began;
  tg_mutex_unlock(&servers->mutex);
  if (began)
    tg_store_notify(servers->store, TIDEGATE_NOTICE_OUTAGE, fault->message);
  if (ended)
    tg_store_notify(servers->store, TIDEGATE_NOTICE_RECOVERED, "Redis is answering again");
}

bool tg_servers_open(tg_servers *servers, tidegate_store *store, const tg_settings *settings) {
  servers->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  servers->store = store;
  servers->settings = settings;
  servers->looked_up_at = LONG_AGO;
  servers->slot_count = settings->layout == TG_CLUSTER ? TG_SLOTS : 1;
  if (!(servers->nodes = calloc(most_nodes(settings), sizeof(node))))
    return false;
  for (; servers->node_count < settings->seed_count; servers->node_count++)
    servers->nodes[servers->node_count].address = settings->seeds[servers->node_count];
  for (size_t slot = 0; slot < servers->slot_count; slot++)
    servers->owners[slot] = NOBODY;
  if (settings->layout == TG_SINGLE)
    assign(servers, 0, 0);
  return true;
}

static uint16_t slot_of(const tg_servers *servers, uint16_t tag) {
  return servers->slot_count == 1 ? 0 : tg_tag_slot(tag);
}

static node *owner_of(tg_servers *servers, size_t slot) {
  return servers->owners[slot] == NOBODY ? NULL : &servers->nodes[servers->owners[slot]];
}

static bool is_sound(const node *server) {
  return server && server->health.fault.status == TIDEGATE_OK;
}

bool tg_servers_find_sound(tg_servers *servers, uint16_t tag, tg_location *owner) {
  tg_mutex_lock(&servers->mutex);
  const node *server = owner_of(servers, slot_of(servers, tag));
  bool found = is_sound(server);
  if (found && owner)
    *owner = server->address;
  tg_mutex_unlock(&servers->mutex);
  return found;
}

tg_route tg_servers_route(tg_servers *servers, uint16_t tag, tg_location *owner,
                          tidegate_error *fault) {
  tg_mutex_lock(&servers->mutex);
  node *server = owner_of(servers, slot_of(servers, tag));
  tg_route route = TG_ROUTE_LOOK_UP;
  if (keeps_away(servers, server ? &server->health : &servers->lost, fault)) {
    route = TG_ROUTE_CLOSED;
  } else if (server) {
    *owner = server->address;
    route = server->health.fault.status != TIDEGATE_OK ? TG_ROUTE_IN_DOUBT
            : server->visited                          ? TG_ROUTE_KNOWN
                                                       : TG_ROUTE_FIRST_VISIT;
    server->visited = true;
  }
  tg_mutex_unlock(&servers->mutex);
  return route;
}

bool tg_servers_is_closed(tg_servers *servers, const tg_location *address, tidegate_error *fault) {
  tg_mutex_lock(&servers->mutex);
  node *server = find(servers, address);
  bool closed = server && keeps_away(servers, &server->health, fault);
  tg_mutex_unlock(&servers->mutex);
  return closed;
}

void tg_servers_failed(tg_servers *servers, const tg_location *address, const tidegate_error *fault,
                       bool by_call) {
  tg_mutex_lock(&servers->mutex);
  node *server = find(servers, address);
  bool matters = server && server->slots > 0;
  if (matters) {
    if (server->health.fault.status == TIDEGATE_OK) {
      servers->failing++;
      server->probed_at = LONG_AGO;
    }
    set_failing(&server->health, fault, by_call);
    server->visited = false;
  }
  unlock_and_tell(servers, matters ? fault : NULL);
}

void tg_servers_answered(tg_servers *servers, const tg_location *address) {
  tg_mutex_lock(&servers->mutex);
  node *server = find(servers, address);
  if (server) {
    clear_fault(servers, server);
    server->visited = true;
  }
  unlock_and_tell(servers, NULL);
}

void tg_servers_unvisit(tg_servers *servers, const tg_location *address) {
  tg_mutex_lock(&servers->mutex);
  node *server = find(servers, address);
  if (server)
    server->visited = false;
  tg_mutex_unlock(&servers->mutex);
}

bool tg_servers_next_owner(tg_servers *servers, size_t *cursor, tg_location *owner) {
  tg_mutex_lock(&servers->mutex);
  bool found = false;
  while (!found && *cursor < servers->node_count) {
    const node *server = &servers->nodes[(*cursor)++];
    *owner = server->address;
    found = server->slots > 0 && server->health.fault.status == TIDEGATE_OK;
  }
  tg_mutex_unlock(&servers->mutex);
  return found;
}

/* ---- Look-ups ---- */

/* Ends a look-up. `fault` is the reason to give if a slot is left without an owner. */
static void unlock_after_look_up(tg_servers *servers, const tidegate_error *fault, bool by_call) {
  bool mapped = servers->mapped == servers->slot_count;
  if (mapped)
    servers->lost = (tg_health){0};
  else
    set_failing(&servers->lost, fault, by_call);
  unlock_and_tell(servers, mapped ? NULL : fault);
}

static const tidegate_error unowned = {TIDEGATE_ERR_UNAVAILABLE,
                                       "some of Redis's slots have no known server"};

void tg_servers_moved(tg_servers *servers, uint16_t tag, const tg_location *owner) {
  tg_mutex_lock(&servers->mutex);
  assign(servers, slot_of(servers, tag), owner ? enrol(servers, owner) : NOBODY);
  /* Slots seldom move alone. */
  servers->map_is_stale = servers->settings->layout == TG_CLUSTER;
  unlock_after_look_up(servers, &unowned, true);
}

static void pass_seed(tg_servers *servers) {
  bool is_cluster = servers->settings->layout == TG_CLUSTER;
  servers->seed++;
  servers->seed %= is_cluster ? servers->node_count : servers->settings->seed_count;
}

bool tg_lookup_write(tg_lookup *lookup, tg_buffer *commands, tg_location *target) {
  tg_servers *servers = lookup->servers;
  if (lookup->confirming) {
    *target = lookup->candidate;
    tg_commands_add(commands, "ROLE");
    return false;
  }
  tg_mutex_lock(&servers->mutex);
  /* If all are failing, this comes round to where it began. */
  size_t first = servers->seed;
  while (!is_sound(&servers->nodes[servers->seed]) || is_spare(servers, servers->seed)) {
    pass_seed(servers);
    if (servers->seed == first)
      break;
  }
  *target = lookup->seed = servers->nodes[servers->seed].address;
  tg_mutex_unlock(&servers->mutex);
  if (servers->settings->layout == TG_CLUSTER)
    tg_commands_add(commands, "CLUSTER", "SLOTS");
  else
    tg_commands_add(commands, "SENTINEL", "get-master-addr-by-name", servers->settings->master);
  return servers->settings->layout == TG_SENTINEL;
}

/* Whether it is an array of at least that many, of which the first is of that kind. */
static bool is_array(const tidegate_reply *reply, size_t least, tidegate_reply_kind kind) {
  return reply->kind == TIDEGATE_REPLY_ARRAY && reply->length >= least &&
         reply->elements->kind == kind;
}

/* An element of CLUSTER SLOTS has the first and last slot, and then the owner's host and port. No
 * host means the sender's, and "?" that it is not known, which leaves the owner's port 0. */
static bool read_range(const tidegate_reply *range, const tg_location *sender, tg_location *owner) {
  const tidegate_reply *first = range->elements;
  if (!is_array(range, 3, TIDEGATE_REPLY_INTEGER) || first[1].kind != TIDEGATE_REPLY_INTEGER ||
      first->integer < 0 || first->integer > first[1].integer || first[1].integer >= TG_SLOTS ||
      first[2].kind != TIDEGATE_REPLY_ARRAY || first[2].length < 2)
    return false;
  const tidegate_reply *host = first[2].elements, *port = host + 1;
  owner->port = 0;
  return port->kind == TIDEGATE_REPLY_INTEGER &&
         (host->kind != TIDEGATE_REPLY_STRING || !host->length
              ? tg_location_set(owner, sender->host, strlen(sender->host), port->integer)
              : (host->length == 1 && *host->text == '?') ||
                    tg_location_set(owner, host->text, host->length, port->integer));
}

/* A node that has left its cluster answers with no ranges, and is no seed to it. One that refuses
 * CLUSTER gets the slots that have no sound owner, and can redirect. */
static bool read_map(tg_lookup *lookup, const tidegate_reply *reply) {
  tg_servers *servers = lookup->servers;
  bool listed[TG_SLOTS] = {0}, is_refused = tg_reply_refuses_command(reply);
  if (!is_refused && !is_array(reply, 1, TIDEGATE_REPLY_ARRAY))
    return false;
  const tidegate_reply *ranges = reply->elements;
  tg_location owner;
  for (size_t i = 0; !is_refused && i < reply->length; i++) {
    if (!read_range(&ranges[i], &lookup->seed, &owner))
      return false;
    for (int64_t slot = ranges[i].elements->integer; slot <= ranges[i].elements[1].integer; slot++)
      if (!(listed[slot] = !listed[slot])) /* it is in two ranges */
        return false;
  }
  tg_mutex_lock(&servers->mutex);
  for (size_t i = 0; !is_refused && i < reply->length; i++) {
    read_range(&ranges[i], &lookup->seed, &owner);
    uint16_t index = owner.port ? enrol(servers, &owner) : NOBODY;
    for (int64_t slot = ranges[i].elements->integer; slot <= ranges[i].elements[1].integer; slot++)
      assign(servers, (size_t)slot, index);
  }
  uint16_t heir = is_refused ? enrol(servers, &lookup->seed) : NOBODY;
  for (size_t slot = 0; slot < TG_SLOTS; slot++)
    if (is_refused ? !is_sound(owner_of(servers, slot)) : !listed[slot])
      assign(servers, slot, heir);
  servers->map_is_stale = false;
  unlock_after_look_up(servers, &unowned, true);
  return true;
}

static bool read_primary(tg_lookup *lookup, const tidegate_reply *reply) {
  const tidegate_reply *host = reply->elements;
  if (!is_array(reply, 2, TIDEGATE_REPLY_STRING) || host[1].kind != TIDEGATE_REPLY_STRING ||
      !tg_location_set(&lookup->candidate, host->text, host->length,
                       tg_number_parse(host[1].text, host[1].length, UINT16_MAX)))
    return false;
  tg_mutex_lock(&lookup->servers->mutex);
  const node *owner = owner_of(lookup->servers, 0);
  lookup->confirming = !owner || owner != find(lookup->servers, &lookup->candidate);
  tg_mutex_unlock(&lookup->servers->mutex);
  return true;
}

/* ROLE is among the commands that an ACL often withholds. */
static bool read_role(tg_lookup *lookup, const tidegate_reply *reply) {
  if (!tg_reply_is_error(reply, "NOPERM") &&
      !(is_array(reply, 1, TIDEGATE_REPLY_STRING) && reply->elements->length == 6 &&
        memcmp(reply->elements->text, "master", 6) == 0))
    return false;
  tg_servers_moved(lookup->servers, 0, &lookup->candidate);
  lookup->confirming = false;
  return true;
}

bool tg_lookup_reply(tg_lookup *lookup, const tidegate_reply *reply, tidegate_error *fault) {
  const char *master = lookup->servers->settings->master;
  if ((lookup->confirming ? read_role : master ? read_primary : read_map)(lookup, reply)) {
    lookup->seeds_left = lookup->confirming ? lookup->seeds_left : 0;
    return true;
  }
  if (master && !lookup->confirming && reply->kind == TIDEGATE_REPLY_NIL)
    tg_error_set(fault, TIDEGATE_ERR_CONFIGURATION, "it watches no master named \"%.64s\"", master);
  else if (reply->kind == TIDEGATE_REPLY_ARRAY && (lookup->confirming || !master))
    tg_error_set(fault, TIDEGATE_ERR_UNAVAILABLE,
                 master ? "it is not a primary" : "it has no map of the slots");
  else
    tg_reply_fault(reply, fault);
  return false;
}

/* If no seed has answered, the routes to slots that have no known owner are closed. */
void tg_lookup_fail(tg_lookup *lookup, const tidegate_error *fault) {
  tg_servers *servers = lookup->servers;
  if (lookup->fault.status != TIDEGATE_ERR_CONFIGURATION)
    lookup->fault = *fault;
  lookup->confirming = false;
  tg_mutex_lock(&servers->mutex);
  if (tg_location_is(&servers->nodes[servers->seed].address, lookup->seed.host, lookup->seed.port))
    pass_seed(servers);
  if (--lookup->seeds_left)
    tg_mutex_unlock(&servers->mutex);
  else
    unlock_after_look_up(servers, &lookup->fault, lookup->by_call);
}

/* ---- Probes ---- */

static bool look_up_is_due(const tg_servers *servers, int64_t now, bool has_work) {
  if (servers->settings->layout == TG_SINGLE)
    return false;
  if (servers->probe_requested || servers->map_is_stale || is_troubled(servers) ||
      (has_work && servers->mapped < servers->slot_count))
    return now - servers->looked_up_at >= PROBE_INTERVAL;
  return servers->settings->layout == TG_SENTINEL && servers->owners[0] != NOBODY &&
         now - servers->looked_up_at >= SENTINEL_INTERVAL;
}

/* The failing node that has gone longest without a probe, if one is due. */
static node *due_node(tg_servers *servers, int64_t now) {
  node *due = NULL;
  for (size_t i = 0; servers->failing > 0 && i < servers->node_count; i++) {
    node *server = &servers->nodes[i];
    if (server->health.fault.status != TIDEGATE_OK && now - server->probed_at >= PROBE_INTERVAL &&
        (!due || server->probed_at < due->probed_at))
      due = server;
  }
  return due;
}

bool tg_servers_begin_probe(tg_servers *servers, int64_t now, bool has_work, bool *look_up) {
  tg_mutex_lock(&servers->mutex);
  *look_up = look_up_is_due(servers, now, has_work);
  bool open = now < servers->probing_until && servers->probing_process == tg_fork_generation();
  bool begins =
      !open &&
      (*look_up || servers->probe_requested || due_node(servers, now) ||
       (has_work && now - servers->caught_up_at >= tidegate_store_tend_interval(servers->store)));
  if (begins) {
    int64_t longest_message = servers->settings->endpoint.connect_timeout + servers->store->timeout;
    servers->probing_until = now + 4 * longest_message;
    servers->probing_process = tg_fork_generation();
    servers->caught_up_at = now;
    if (*look_up)
      servers->looked_up_at = now;
  }
  tg_mutex_unlock(&servers->mutex);
  return begins;
}

bool tg_servers_choose_probed(tg_servers *servers, int64_t now, tg_location *address,
                              uint16_t *tag) {
  tg_mutex_lock(&servers->mutex);
  node *server = due_node(servers, now);
  if (atomic_exchange(&servers->probe_requested, false) && !server)
    server = owner_of(servers, 0);
  if (server) {
    server->probed_at = now;
    *address = server->address;
    *tag = 0;
    while (*tag < UINT16_MAX && servers->owners[slot_of(servers, *tag)] != server - servers->nodes)
      ++*tag;
  }
  tg_mutex_unlock(&servers->mutex);
  return server != NULL;
}
