#include "redis/transport/names.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "core/error.h"
#include "os/fork.h"

#define LEAST_REST TIDEGATE_SECOND
/* A resolver that hangs is given this many times as long a rest. */
enum { REST_FACTOR = 10 };

typedef struct tg_name {
  struct tg_name *next;
  tg_destination destination;
  int failure; /* getaddrinfo's last */
  int64_t rests_until;
} tg_name;

static int look_up(tg_destination *destination, int flags) {
  char port[8];
  snprintf(port, sizeof port, "%d", destination->address.port);
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV}, *found;
  int failure = getaddrinfo(destination->address.host, port, &hints, &found);
  if (failure)
    return failure;
  destination->count = 0;
  for (const struct addrinfo *each = found; each && destination->count < TG_MAX_SOCKET_ADDRESSES;
       each = each->ai_next) {
    tg_socket_address *choice = &destination->choices[destination->count++];
    memcpy(&choice->bytes, each->ai_addr, each->ai_addrlen);
    choice->length = each->ai_addrlen;
  }
  freeaddrinfo(found);
  return 0;
}

static void name_socket(tg_destination *destination) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  memcpy(address.sun_path, destination->address.host, strlen(destination->address.host));
  memcpy(&destination->choices[0].bytes, &address, sizeof address);
  destination->choices[0].length = sizeof address;
  destination->count = 1;
}

static tg_name *find_or_add(tg_names *names, const tg_location *address) {
  for (tg_name *name = names->first; name; name = name->next)
    if (tg_location_is(&name->destination.address, address->host, address->port))
      return name;
  tg_name *name = malloc(sizeof *name);
  if (name) {
    *name =
        (tg_name){.next = names->first, .destination.address = *address, .rests_until = INT64_MIN};
    names->first = name;
  }
  return name;
}

/* Returns why `known` has no choices, if it has none. */
static int recall(tg_names *names, tg_destination *known, int64_t now) {
  tg_mutex_lock(&names->mutex);
  tg_name *name = find_or_add(names, &known->address);
  if (!name) {
    tg_mutex_unlock(&names->mutex);
    return EAI_MEMORY;
  }
  *known = name->destination;
  int failure = name->failure;
  bool due = now >= name->rests_until;
  /* Other threads use the last answer meanwhile, if there has been one. */
  if (due && (known->count > 0 || failure))
    name->rests_until = now + REST_FACTOR * LEAST_REST;
  tg_mutex_unlock(&names->mutex);
  if (!due)
    return failure;

  failure = look_up(known, 0);
  int64_t end = tidegate_steady_now();
  tg_mutex_lock(&names->mutex);
  if (!failure)
    name->destination = *known;
  name->failure = failure;
  name->rests_until = end + LEAST_REST + REST_FACTOR * (end - now);
  tg_mutex_unlock(&names->mutex);
  return failure;
}

bool tg_names_resolve(tg_names *names, tg_destination *destination, int64_t now,
                      tidegate_error *fault) {
  if (destination->address.port == 0) {
    name_socket(destination);
    return true;
  }
  if (look_up(destination, AI_NUMERICHOST) == 0)
    return true;
  bool is_sentinel = destination->is_sentinel;
  int failure = recall(names, destination, now);
  destination->is_sentinel = is_sentinel;
  if (destination->count == 0)
    tg_error_set(fault, TIDEGATE_ERR_UNAVAILABLE, "%s", gai_strerror(failure));
  return destination->count > 0;
}

void tg_names_free(tg_names *names) {
  for (tg_name *name = names->first, *next; name; name = next) {
    next = name->next;
    free(name);
  }
}
