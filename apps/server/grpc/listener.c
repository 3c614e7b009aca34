/* The sockets of the gRPC service, and their TLS. */
#ifdef __linux__

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "server/grpc/grpc.h"

#define BUFFER_SIZE (64 << 10) /* more than a TLS record, so a read leaves none half taken */
#define BATCH 64

typedef struct client {
  grpc_listener *listener;
  struct client *previous, *next;
  struct client *next_to_write;
  connection link;
  SSL *tls; /* or NULL */
  grpc_session *session;
  uint32_t events;
  bool must_write; /* it is in that list */
  bool has_left;   /* it stays only until its calls are decided */
  uint8_t *output; /* that the socket has yet to take */
  size_t sent, length;
  char peer[TIDEGATE_ADDRESS_SIZE];
} client;

struct grpc_listener {
  grpc_host host;
  int epoll;
  client *clients, *to_write;
  int64_t tend_at;
  enum { LISTENING, NOTICE_GIVEN, GOING_AWAY, GONE } phase;
  bool is_accepting;
};

static void plan_write(void *subject) {
  client *self = subject;
  if (self->must_write)
    return;
  self->must_write = true;
  self->next_to_write = self->listener->to_write;
  self->listener->to_write = self;
}

static void hang_up(client *self) {
  if (self->has_left)
    return;
  self->has_left = true;
  connections_remove(&self->listener->host.server->connections, &self->link);
  SSL_free(self->tls);
  close(self->link.socket);
}

static void free_client(client *self) {
  hang_up(self);
  *(self->previous ? &self->previous->next : &self->listener->clients) = self->next;
  if (self->next)
    self->next->previous = self->previous;
  if (self->session)
    grpc_session_close(self->session);
  free(self->output);
  free(self);
}

/* ---- Moving bytes ---- */

/* Takes what a read or a write gave. Returns how many bytes moved, and notes what to wait for. */
static size_t after_io(client *self, ssize_t count, uint32_t events, uint32_t *awaited) {
  if (count > 0)
    return (size_t)count;
  int fault = self->tls ? SSL_get_error(self->tls, (int)count) : 0;
  if (fault == SSL_ERROR_WANT_READ || fault == SSL_ERROR_WANT_WRITE) {
    *awaited = fault == SSL_ERROR_WANT_READ ? EPOLLIN : EPOLLOUT;
  } else if (!self->tls && count < 0 && (errno == EAGAIN || errno == EINTR)) {
    *awaited = events;
  } else {
    const char *cause = fault == SSL_ERROR_SSL && !SSL_is_init_finished(self->tls)
                            ? ERR_reason_error_string(ERR_peek_error())
                            : NULL;
    char message[200];
    if (cause && snprintf(message, sizeof message, "a TLS handshake failed: %s", cause))
      log_problem(self->listener->host.server->log, self->peer, message);
    ERR_clear_error();
    hang_up(self);
  }
  return 0;
}

static void await(client *self, uint32_t events) {
  if (!self->has_left && events != self->events &&
      epoll_ctl(self->listener->epoll, EPOLL_CTL_MOD, self->link.socket,
                &(struct epoll_event){self->events = events, {.ptr = self}}))
    hang_up(self);
}

static void read_from(client *self) {
  uint8_t input[BUFFER_SIZE];
  uint32_t awaited = EPOLLIN;
  ssize_t count = self->tls ? SSL_read(self->tls, input, sizeof input)
                            : read(self->link.socket, input, sizeof input);
  size_t length = after_io(self, count, EPOLLIN, &awaited);
  if (length && !grpc_session_receive(self->session, input, length))
    hang_up(self);
  await(self, awaited);
}

/* False if there is nothing to send. */
static bool fill_output(client *self) {
  const uint8_t *bytes;
  self->sent = self->length = 0;
  for (size_t length; self->length + GRPC_MAX_OUTPUT <= BUFFER_SIZE &&
                      (length = grpc_session_output(self->session, &bytes));
       self->length += length) {
    if (!self->output && !(self->output = malloc(BUFFER_SIZE))) {
      hang_up(self);
      return false;
    }
    memcpy(self->output + self->length, bytes, length);
  }
  return self->length > 0;
}

/* Nothing is read from a client until it has taken what it is owed. */
static void write_to(client *self) {
  uint32_t awaited = 0;
  while (!self->has_left && !awaited && (self->sent < self->length || fill_output(self))) {
    const uint8_t *start = self->output + self->sent;
    size_t length = self->length - self->sent;
    ssize_t count = self->tls ? SSL_write(self->tls, start, (int)length)
                              : write(self->link.socket, start, length);
    self->sent += after_io(self, count, EPOLLOUT, &awaited);
  }
  await(self, awaited ? awaited : EPOLLIN);
  if (awaited)
    return;
  free(self->output);
  self->output = NULL;
  if (grpc_session_is_over(self->session))
    hang_up(self);
}

/* ---- Listening ---- */

static bool start_tls(client *self) {
  generation *rules = server_retain_rules(self->listener->host.server);
  bool is_started = !rules->server.tls || ((self->tls = SSL_new(rules->server.tls)) &&
                                           SSL_set_fd(self->tls, self->link.socket));
  generation_release(rules);
  if (self->tls)
    SSL_set_accept_state(self->tls);
  return is_started;
}

static void add_client(grpc_listener *all, int socket, const struct sockaddr *address) {
  connections *open = &all->host.server->connections;
  client *self = connections_make_room(open) ? calloc(1, sizeof *self) : NULL;
  if (!self) {
    close(socket);
    return;
  }
  self->listener = all;
  if ((self->next = all->clients))
    self->next->previous = self;
  all->clients = self;
  connections_add(open, &self->link, socket);
  listener_describe(address, self->peer);
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  if ((self->session = grpc_session_open(&all->host, self, self->peer)) && start_tls(self) &&
      !epoll_ctl(all->epoll, EPOLL_CTL_ADD, socket,
                 &(struct epoll_event){self->events = EPOLLIN, {.ptr = self}}))
    plan_write(self);
  else
    free_client(self);
}

static void set_accepting(grpc_listener *self, bool is_accepting) {
  if (is_accepting != self->is_accepting &&
      !epoll_ctl(self->epoll, is_accepting ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
                 self->host.server->grpc_address->socket, &(struct epoll_event){.events = EPOLLIN}))
    self->is_accepting = is_accepting;
}

/* If descriptors run out, it leaves the rest until it is next tended. */
static void accept_clients(grpc_listener *self) {
  for (int i = 0; i < CONNECTIONS_SLACK / 2; i++) {
    struct sockaddr_storage address = {0};
    int socket = accept4(self->host.server->grpc_address->socket, (struct sockaddr *)&address,
                         &(socklen_t){sizeof address}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
      set_accepting(self, errno == EAGAIN || errno == ECONNABORTED);
      return;
    }
    add_client(self, socket, (struct sockaddr *)&address);
  }
}

static void tend(grpc_listener *self, int64_t now) {
  self->tend_at = now + GRPC_TEND_INTERVAL;
  set_accepting(self, self->phase == LISTENING);
  for (client *each = self->clients; each; each = each->next) {
    bool is_stalled = grpc_session_is_stalled(each->session, now);
    if (is_stalled)
      hang_up(each);
    if (self->phase == NOTICE_GIVEN)
      grpc_session_go_away(each->session, true);
    if (is_stalled || self->phase == NOTICE_GIVEN)
      plan_write(each);
  }
  self->phase += self->phase == NOTICE_GIVEN;
}

void grpc_listener_read(grpc_listener *self) {
  struct epoll_event events[BATCH];
  int count = epoll_wait(self->epoll, events, BATCH, 0);
  for (int i = 0; i < count; i++) {
    client *each = events[i].data.ptr;
    if (!each) {
      accept_clients(self);
      continue;
    }
    if (each->sent == each->length)
      read_from(each);
    plan_write(each);
  }
  int64_t now = tidegate_steady_now();
  if (now >= self->tend_at)
    tend(self, now);
}

void grpc_listener_write(grpc_listener *self) {
  server *owner = self->host.server;
  for (client *each; (each = self->to_write);) {
    self->to_write = each->next_to_write;
    each->must_write = false;
    write_to(each);
    if (grpc_session_is_deciding(each->session))
      connections_set_busy(&each->link);
    else if (each->has_left)
      free_client(each);
    else
      connections_set_idle(&owner->connections, &each->link);
  }
  if (self->phase != LISTENING && self->phase != GONE && !self->clients) {
    self->phase = GONE;
    owner->in_hand--;
  }
}

void grpc_listener_quiesce(grpc_listener *self) {
  self->phase = NOTICE_GIVEN;
  self->tend_at = tidegate_steady_now() + GRPC_TEND_INTERVAL;
  set_accepting(self, false);
  shutdown(self->host.server->grpc_address->socket, SHUT_RDWR);
  for (client *each = self->clients; each; each = each->next) {
    grpc_session_go_away(each->session, false);
    plan_write(each);
  }
}

grpc_listener *grpc_listener_open(server *owner) {
  grpc_listener *self = calloc(1, sizeof *self);
  if (!self)
    return NULL;
  self->host = (grpc_host){.server = owner, .has_output = plan_write};
  self->epoll = epoll_create1(EPOLL_CLOEXEC);
  set_accepting(self, true);
  if (self->is_accepting)
    return self;
  grpc_listener_close(self);
  return NULL;
}

int grpc_listener_descriptor(const grpc_listener *self) {
  return self->epoll;
}

void grpc_listener_close(grpc_listener *self) {
  if (!self)
    return;
  for (client *each = self->clients, *next; each; each = next) {
    next = each->next;
    free_client(each);
  }
  close(self->epoll);
  free(self);
}

#else

grpc_listener *grpc_listener_open(server *owner) {
  (void)owner;
  app_say("the service for Envoy needs Linux");
  return NULL;
}

int grpc_listener_descriptor(const grpc_listener *self) {
  return self ? 0 : -1;
}

void grpc_listener_read(grpc_listener *self) {
  (void)self;
}

void grpc_listener_write(grpc_listener *self) {
  (void)self;
}

void grpc_listener_quiesce(grpc_listener *self) {
  (void)self;
}

void grpc_listener_close(grpc_listener *self) {
  (void)self;
}

#endif
