#include "redis/topology/servers.h"

#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "os/os.h"
#include "redis/protocol/keys.h"
#include "redis/protocol/replies.h"

#define PROBE_INTERVAL (TIDEGATE_SECOND / 4)
/* A primary that Sentinel has replaced goes on taking writes until it is told, so ask Sentinel. */
#define SENTINEL_INTERVAL TIDEGATE_SECOND
/* Calls start the probes. After this long without one, the last failure says nothing of now. */
#define QUIET_SPELL TIDEGATE_SECOND
#define LONG_AGO (INT64_MIN / 2)

enum { MOST_PRIMARIES = 1024, NOBODY = UINT16_MAX };

typedef struct health {
  tidegate_error fault;
  int64_t minded_at;     /* when a call last met the fault, or was kept away by it */
  int64_t doubted_until; /* meanwhile calls try for themselves */
} health;

typedef struct node {
  tg_location address;
  size_t slots;
  health health; /* its fault is OK unless it holds slots and is failing */
  int64_t probed_at;
  bool visited;
} node;

struct tg_servers {
  pthread_mutex_t mutex; /* never held across I/O or a callback */
  tidegate_store *store;
  const tg_settings *settings;
  node *nodes; /* the URL's come first */
  size_t node_count;
  size_t failing; /* nodes with a fault */
  size_t seed;
  health lost; /* why some slots have no owner. OK until a look-up has been tried */
  bool map_is_stale;
  int64_t looked_up_at, caught_up_at;
  bool probe_requested;
  int64_t probing_until; /* a probe that is still open then counts as abandoned */
  unsigned probing_process;
  bool outage_told;
  size_t slot_count;
  uint16_t owners[];
};

/* Behind Sentinel, a new primary is enrolled while the old one is still there. */
static size_t most_nodes(const tg_settings *settings) {
  return settings->seed_count + (settings->layout == TG_CLUSTER ? MOST_PRIMARIES : 2);
}

static uint16_t index_of(const tg_servers *servers, const tg_location *address) {
  for (size_t i = 0; i < servers->node_count; i++)
    if (tg_location_is(&servers->nodes[i].address, address->host, address->port))
      return (uint16_t)i;
  return NOBODY;
}

static node *find(tg_servers *servers, const tg_location *address) {
  uint16_t index = index_of(servers, address);
  return index == NOBODY ? NULL : &servers->nodes[index];
}

static bool is_spare(const tg_servers *servers, size_t index) {
  return index >= servers->settings->seed_count && servers->nodes[index].slots == 0;
}

/* The index of the address's node, or NOBODY if there is no room for one. */
static uint16_t enrol(tg_servers *servers, const tg_location *address) {
  uint16_t known = index_of(servers, address);
  if (known != NOBODY)
    return known;
  size_t index = 0;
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
  if (owner != NOBODY)
    servers->nodes[owner].slots++;
  if (former != NOBODY && --servers->nodes[former].slots == 0)
    clear_fault(servers, &servers->nodes[former]);
}

static bool is_troubled(const tg_servers *servers) {
  return servers->failing > 0 || servers->lost.fault.status != TIDEGATE_OK;
}

static void set_failing(health *known, const tidegate_error *fault, bool by_call) {
  if (by_call || known->fault.status == TIDEGATE_OK)
    *known = (health){.minded_at = tg_os_steady(), .doubted_until = LONG_AGO};
  known->fault = *fault;
}

/* Whether a call should take the fault as still true, and not wait for the server. */
static bool keeps_away(const tg_servers *servers, health *known, tidegate_error *fault) {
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

tg_servers *tg_servers_open(tidegate_store *store, const tg_settings *settings) {
  size_t slot_count = settings->layout == TG_CLUSTER ? TG_SLOTS : 1;
  tg_servers *servers = calloc(1, sizeof *servers + slot_count * sizeof *servers->owners);
  node *nodes = calloc(most_nodes(settings), sizeof *nodes);
  if (!servers || !nodes) {
    free(servers);
    free(nodes);
    return NULL;
  }
  servers->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  servers->store = store;
  servers->settings = settings;
  servers->nodes = nodes;
  servers->node_count = settings->seed_count;
  servers->looked_up_at = servers->caught_up_at = servers->probing_until = LONG_AGO;
  servers->slot_count = slot_count;
  for (size_t i = 0; i < settings->seed_count; i++)
    nodes[i].address = settings->seeds[i];
  for (size_t slot = 0; slot < slot_count; slot++)
    servers->owners[slot] = NOBODY;
  if (settings->layout == TG_SINGLE)
    assign(servers, 0, 0);
  return servers;
}

void tg_servers_close(tg_servers *servers) {
  if (servers)
    free(servers->nodes);
  free(servers);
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

static size_t askable_count(const tg_servers *servers) {
  return servers->settings->layout == TG_CLUSTER ? servers->node_count
                                                 : servers->settings->seed_count;
}

void tg_servers_seed(tg_servers *servers, tg_location *seed) {
  tg_mutex_lock(&servers->mutex);
  /* If all are failing, this comes round to where it began. */
  for (size_t left = askable_count(servers); left > 0; left--) {
    if (servers->nodes[servers->seed].health.fault.status == TIDEGATE_OK &&
        !is_spare(servers, servers->seed))
      break;
    servers->seed = (servers->seed + 1) % askable_count(servers);
  }
  *seed = servers->nodes[servers->seed].address;
  tg_mutex_unlock(&servers->mutex);
}

void tg_servers_seed_failed(tg_servers *servers, const tg_location *seed) {
  tg_mutex_lock(&servers->mutex);
  if (tg_location_is(&servers->nodes[servers->seed].address, seed->host, seed->port))
    servers->seed = (servers->seed + 1) % askable_count(servers);
  tg_mutex_unlock(&servers->mutex);
}

static bool is_mapped(const tg_servers *servers) {
  size_t slots = 0;
  for (size_t i = 0; i < servers->node_count; i++)
    slots += servers->nodes[i].slots;
  return slots == servers->slot_count;
}

/* Ends a look-up. `fault` is the reason to give if a slot is left without an owner. */
static void unlock_after_look_up(tg_servers *servers, const tidegate_error *fault, bool by_call) {
  bool mapped = is_mapped(servers);
  if (mapped)
    servers->lost = (health){0};
  else
    set_failing(&servers->lost, fault, by_call);
  unlock_and_tell(servers, mapped ? NULL : fault);
}

void tg_servers_lost(tg_servers *servers, const tidegate_error *fault, bool by_call) {
  tg_mutex_lock(&servers->mutex);
  unlock_after_look_up(servers, fault, by_call);
}

static const tidegate_error unowned = {TIDEGATE_ERR_UNAVAILABLE,
                                       "some of Redis's slots have no known server"};

bool tg_servers_map(tg_servers *servers, const tidegate_reply *reply, const tg_location *seed) {
  /* A node that has left its cluster answers with no ranges, and is no seed to it. */
  if (reply->kind != TIDEGATE_REPLY_ARRAY || reply->length == 0)
    return false;
  bool listed[TG_SLOTS] = {0};
  tg_slot_range range;
  for (size_t i = 0; i < reply->length; i++) {
    if (!tg_reply_slot_range(&reply->elements[i], seed, &range))
      return false;
    for (size_t slot = range.first; slot <= range.last; slot++) {
      if (listed[slot])
        return false;
      listed[slot] = true;
    }
  }

  tg_mutex_lock(&servers->mutex);
  for (size_t i = 0; i < reply->length; i++) {
    tg_reply_slot_range(&reply->elements[i], seed, &range);
    uint16_t owner = range.has_owner ? enrol(servers, &range.owner) : NOBODY;
    for (size_t slot = range.first; slot <= range.last; slot++)
      assign(servers, slot, owner);
  }
  for (size_t slot = 0; slot < TG_SLOTS; slot++)
    if (!listed[slot])
      assign(servers, slot, NOBODY);
  servers->map_is_stale = false;
  unlock_after_look_up(servers, &unowned, true);
  return true;
}

void tg_servers_leave_to(tg_servers *servers, const tg_location *seed) {
  tg_mutex_lock(&servers->mutex);
  uint16_t owner = enrol(servers, seed);
  for (size_t slot = 0; slot < servers->slot_count; slot++)
    if (!is_sound(owner_of(servers, slot)))
      assign(servers, slot, owner);
  servers->map_is_stale = false;
  unlock_after_look_up(servers, &unowned, true);
}

void tg_servers_moved(tg_servers *servers, uint16_t tag, const tg_location *owner) {
  tg_mutex_lock(&servers->mutex);
  assign(servers, slot_of(servers, tag), owner ? enrol(servers, owner) : NOBODY);
  /* Slots seldom move alone. */
  servers->map_is_stale = servers->settings->layout == TG_CLUSTER;
  unlock_after_look_up(servers, &unowned, true);
}

bool tg_servers_is_owner(tg_servers *servers, uint16_t slot, const tg_location *address) {
  tg_mutex_lock(&servers->mutex);
  uint16_t owner = servers->owners[slot];
  bool same = owner != NOBODY &&
              tg_location_is(&servers->nodes[owner].address, address->host, address->port);
  tg_mutex_unlock(&servers->mutex);
  return same;
}

void tg_servers_request_probe(tg_servers *servers) {
  tg_mutex_lock(&servers->mutex);
  servers->probe_requested = true;
  tg_mutex_unlock(&servers->mutex);
}

void tg_servers_hasten(tg_servers *servers) {
  tg_mutex_lock(&servers->mutex);
  servers->caught_up_at = LONG_AGO;
  tg_mutex_unlock(&servers->mutex);
}

static bool look_up_is_due(const tg_servers *servers, int64_t now, bool has_work) {
  if (servers->settings->layout == TG_SINGLE)
    return false;
  if (servers->probe_requested || servers->map_is_stale || is_troubled(servers) ||
      (has_work && !is_mapped(servers)))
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
  if (!server && servers->probe_requested && servers->owners[0] != NOBODY)
    server = &servers->nodes[servers->owners[0]];
  servers->probe_requested = false;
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

void tg_servers_end_probe(tg_servers *servers) {
  tg_mutex_lock(&servers->mutex);
  servers->probing_until = LONG_AGO;
  tg_mutex_unlock(&servers->mutex);
}
