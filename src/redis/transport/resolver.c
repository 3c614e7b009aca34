/* Looks up host names with c-ares. */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>

#include "redis/transport/transport.h"

#define REST TIDEGATE_SECOND /* between questions about one name */

typedef struct tg_name {
  struct tg_name *next;
  tg_destination destination;
  int failure; /* c-ares's last */
  int64_t asked_at;
} tg_name;

typedef struct question {
  tg_resolver *resolver;
  tg_name *name;
} question;

static bool read_literal(tg_destination *destination) {
  const tg_location *address = &destination->address;
  tg_socket_address *choice = destination->choices;
  struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
  char port[8];
  snprintf(port, sizeof port, "%d", address->port);
  if (address->port == 0) {
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    memcpy(local.sun_path, address->host, strlen(address->host));
    memcpy(&choice->bytes, &local, choice->length = sizeof local);
  } else if (getaddrinfo(address->host, port, &hints, &found) == 0) {
    memcpy(&choice->bytes, found->ai_addr, choice->length = found->ai_addrlen);
    freeaddrinfo(found);
  }
  return (destination->count = choice->length > 0);
}

static void take_answer(void *context, int status, int timeouts, struct ares_addrinfo *found) {
  (void)timeouts;
  question *asked = context;
  tg_destination *known = &asked->name->destination;
  tg_mutex_lock(&asked->resolver->names->mutex);
  asked->name->failure = status || found->nodes ? status : ARES_ENODATA;
  known->count = asked->name->failure ? known->count : 0;
  for (const struct ares_addrinfo_node *each = status ? NULL : found->nodes;
       each && known->count < TG_MAX_SOCKET_ADDRESSES; each = each->ai_next) {
    tg_socket_address *choice = &known->choices[known->count++];
    memcpy(&choice->bytes, each->ai_addr, choice->length = each->ai_addrlen);
  }
  tg_mutex_unlock(&asked->resolver->names->mutex);
  asked->resolver->questions--;
  if (found)
    ares_freeaddrinfo(found);
  free(asked);
}

static int ask(tg_resolver *self, tg_name *name) {
  struct ares_options options = {.sock_state_cb = self->watch, .sock_state_cb_data = self->context};
  int status =
      self->channel ? 0 : ares_init_options(&self->channel, &options, ARES_OPT_SOCK_STATE_CB);
  question *asked = status ? NULL : malloc(sizeof *asked);
  if (!asked)
    return status ? status : ARES_ENOMEM;
  char port[8];
  snprintf(port, sizeof port, "%d", name->destination.address.port);
  *asked = (question){self, name};
  self->questions++;
  ares_getaddrinfo(self->channel, name->destination.address.host, port,
                   &(struct ares_addrinfo_hints){ARES_AI_NUMERICSERV, AF_UNSPEC, SOCK_STREAM, 0},
                   take_answer, asked);
  return ARES_SUCCESS;
}

static tg_name *find_or_add(tg_names *names, const tg_location *address) {
  for (tg_name *name = names->first; name; name = name->next)
    if (tg_location_is(&name->destination.address, address->host, address->port))
      return name;
  tg_name *name = malloc(sizeof *name);
  if (name) {
    *name = (tg_name){.next = names->first, .destination.address = *address};
    names->first = name;
  }
  return name;
}

tg_progress tg_resolver_find(tg_resolver *self, tg_destination *destination, bool *has_asked,
                             int64_t now, tidegate_error *fault) {
  if (read_literal(destination))
    return TG_DONE;
  tg_mutex_lock(&self->names->mutex);
  tg_name *name = find_or_add(self->names, &destination->address);
  bool asks = name && !*has_asked &&
              (now - name->asked_at >= REST || !(name->destination.count || name->failure));
  if (asks)
    name->asked_at = now;
  tg_mutex_unlock(&self->names->mutex);
  *has_asked |= asks;
  int failure = !name ? ARES_ENOMEM : asks ? ask(self, name) : 0;
  if (name) {
    tg_mutex_lock(&self->names->mutex);
    destination->count = name->destination.count;
    memcpy(destination->choices, name->destination.choices,
           destination->count * sizeof *destination->choices);
    failure = failure ? failure : name->failure;
    tg_mutex_unlock(&self->names->mutex);
  }
  if (destination->count || (*has_asked && self->questions))
    return destination->count ? TG_DONE : TG_WAITING;
  tg_error_set(fault, failure == ARES_ENOMEM ? TIDEGATE_ERR_SYSTEM : TIDEGATE_ERR_UNAVAILABLE,
               "its name cannot be looked up: %s", ares_strerror(failure));
  return TG_FAILED;
}

void tg_resolver_advance(tg_resolver *self, int descriptor) {
  if (self->channel)
    ares_process_fd(self->channel, descriptor, descriptor);
  if (!self->questions)
    tg_resolver_close(self);
}

int64_t tg_resolver_wait(const tg_resolver *self) {
  struct timeval room, *wait = self->channel ? ares_timeout(self->channel, NULL, &room) : NULL;
  return wait ? wait->tv_sec * TIDEGATE_SECOND + wait->tv_usec : TIDEGATE_FOREVER;
}

void tg_resolver_close(tg_resolver *self) {
  if (self->channel)
    ares_destroy(self->channel);
  self->channel = NULL;
}

void tg_names_free(tg_names *names) {
  for (tg_name *name = names->first, *next; name; name = next) {
    next = name->next;
    free(name);
  }
}
