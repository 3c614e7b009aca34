/* Which method and path each request had, for --suggest. Paths that differ only in an id are one
 * route. A request keeps only its route's hash, and only the busiest routes keep their names. */
#ifndef REPLAY_ROUTES_H
#define REPLAY_ROUTES_H

#include "replay/containers.h"
#include "replay/read/entry.h"

typedef struct replay_route {
  uint32_t hash;
  uint32_t lead; /* of its requests over those of the others that would have its place */
  char method[12];
  char path[108]; /* as a policy writes it */
} replay_route;

/* Starts zeroed. */
typedef struct replay_routes {
  replay_requests requests; /* whose `demand` are their routes' hashes */
  replay_route *table;
  char *space;
  size_t room;
} replay_routes;

/* Passes over a request that no rule could name. */
void replay_routes_add(replay_routes *self, const replay_entry *entry, uint32_t client);

/* Call once, when all are added. The busiest are then first in `table`. Returns how many it has. */
size_t replay_routes_rank(replay_routes *self);

void replay_routes_free(replay_routes *self);

#endif
