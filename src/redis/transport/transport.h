/* What the files of the transport share. */
#ifndef TG_REDIS_TRANSPORT_TRANSPORT_H
#define TG_REDIS_TRANSPORT_TRANSPORT_H

#include <ares.h>
#include <poll.h>

#include "redis/backend.h"
#include "redis/transport/stream.h"

/* ---- One connection. Nothing here blocks: after TG_WAITING, poll the stream and call again. After
 * TG_FAILED, the stream has the fault and the connection is good only for closing ---- */

#define TG_MAX_SOCKET_ADDRESSES 6

/* A server, and the socket addresses that its name stands for. */
typedef struct tg_destination {
  tg_location address;
  bool is_sentinel;
  size_t count;
  tg_socket_address choices[TG_MAX_SOCKET_ADDRESSES];
} tg_destination;

/* The answers that a store has had from c-ares. Any thread may use it. */
typedef struct tg_names {
  pthread_mutex_t mutex;
  struct tg_name *first;
} tg_names;

void tg_names_free(tg_names *names);

/* A transport's questions. It has a channel only while there are any. */
typedef struct tg_resolver {
  tg_names *names;
  ares_sock_state_cb watch;
  void *context;
  ares_channel channel;
  size_t questions;
} tg_resolver;

/* Fills in the destination's choices from its address. The last good answer is used at once, and
 * outlives a failure. `has_asked` starts false. */
tg_progress tg_resolver_find(tg_resolver *resolver, tg_destination *destination, bool *has_asked,
                             int64_t now, tidegate_error *fault);

/* Takes what has come on the descriptor, unless that is -1, and gives up on what is overdue. */
void tg_resolver_advance(tg_resolver *resolver, int descriptor);
int64_t tg_resolver_wait(const tg_resolver *resolver);

void tg_resolver_close(tg_resolver *resolver);

typedef enum tg_stage {
  TG_RESOLVING,
  TG_CONNECTING,
  TG_SECURING,
  TG_LOGGING_IN,
  TG_READY
} tg_stage;

/* Must not move while it is open. */
typedef struct tg_connection {
  tg_destination destination;
  bool has_asked; /* the resolver */
  size_t choice;
  int64_t next_choice_at; /* when to call again even if the stream has nothing, or FOREVER */
  tg_stage stage;
  tg_stream stream;
  tg_reader reader;
  tg_buffer output; /* append to this once the connection is ready */
  size_t written;
  size_t login_replies;
} tg_connection;

/* For the message's server, in zeroed memory. */
void tg_connection_open(tg_connection *connection, const tidegate_message *message);
void tg_connection_close(tg_connection *connection);

/* Looks the name up, connects, shakes hands and logs in. */
tg_progress tg_connection_prepare(tg_connection *connection, const tidegate_endpoint *endpoint,
                                  const tg_tls *tls, tg_resolver *resolver, int64_t now);

/* What to poll its socket for. */
short tg_connection_events(const tg_connection *connection);

/* Writes the output, and reads once. */
tg_progress tg_connection_send(tg_connection *connection);
tg_progress tg_connection_fill(tg_connection *connection);

/* Sets the next reply that has been read, or NULL. It lasts until the next call. */
tg_progress tg_connection_take(tg_connection *connection, const tidegate_reply **reply);

/* ---- Requests, and the pipelines that carry them ---- */

/* Further requests wait their turn before their time starts. Otherwise a big enough burst would
 * time out on a healthy server. */
#define TG_MOST_ACTIVE 256

/* A store's `blocking`: what all its transports have in common, and those that its threads use. */
#define TG_TRANSPORTS 4
typedef struct tg_blocking {
  tg_tls tls;
  tg_names names;
  atomic_bool has_lacked_descriptor;
  atomic_uint loops;     /* how many are event loops', which then carry the probes */
  pthread_mutex_t mutex; /* for the rest */
  unsigned opener, process;
  uid_t user; /* who opened it */
  bool has_started;
  struct tg_caller *first, *last;
  unsigned in_use; /* a bit for each */
  tidegate_transport *transports[TG_TRANSPORTS];
} tg_blocking;

/* An exchange on its way. It is a task's `opaque`, or else a blocking call's or the probe's. */
typedef struct tg_request {
  struct tg_request *next;
  tidegate_exchange *exchange; /* NULL for a task that has yet to start */
  tidegate_task *task;
  const tidegate_message *message;
  int64_t since; /* when that could first be sent, and then when it was */
} __attribute__((may_alias)) tg_request;

/* First in, first out. All zeros is empty. */
typedef struct tg_requests {
  tg_request *first, *last;
} tg_requests;

static inline void tg_requests_push(tg_requests *list, tg_request *request) {
  request->next = NULL;
  *(list->first ? &list->last->next : &list->first) = request;
  list->last = request;
}

static inline tg_request *tg_requests_pop(tg_requests *list) {
  tg_request *first = list->first;
  list->first = first ? first->next : NULL;
  return first;
}

/* One connection, and the messages that go over it. */
typedef struct tg_pipeline {
  struct tg_pipeline *next;
  tg_connection connection;
  bool is_ready;   /* the loop has said so of its socket */
  bool is_retired; /* it takes no more messages, and closes once nobody waits for a reply */
  int64_t seen_at, heard_at, time_connecting;
  tg_requests unsent;
  size_t first, count; /* of `owed`, which is a ring */
  struct tg_owed {
    tg_request *request; /* NULL once it has given up */
    size_t replies;
    size_t joined; /* how many went as one command from this one on, unless it went alone */
  } owed[TG_MOST_ACTIVE + 1];
} tg_pipeline;

struct tidegate_transport {
  tg_redis *redis;
  tidegate_watch *watch;
  void *context;
  unsigned process; /* that made it */
  bool is_for_loop, carries_probes;
  tg_request probe; /* its exchange is NULL between probes */
  size_t pending, active;
  tg_requests waiting, runnable, delayed;
  tg_pipeline *pipelines;
  tg_resolver resolver;
  struct pollfd *polled; /* what is watched, with room for TIDEGATE_MOST_AWAITED more */
  size_t polled_count;
  int64_t polled_at;
};

/* NULL without memory. */
tidegate_transport *tg_transport_open(tg_redis *redis);

/* With no events, the descriptor is no longer watched. */
void tg_transport_watch(tidegate_transport *transport, int descriptor, short events);

/* For an exchange that the caller finishes, once the transport has nothing `pending`. */
void tg_transport_submit(tidegate_transport *transport, tg_request *request);

/* ---- pipeline.c. A request that has had its replies, or has failed, becomes `runnable` ---- */

/* Queues the request's message for its server. */
void tg_pipelines_add(tidegate_transport *transport, tg_request *request, int64_t now);

/* Reads, connects, writes and gives up, as is due. Returns when it is next due. */
int64_t tg_pipelines_advance(tidegate_transport *transport, int64_t now);

/* Closes them all, or those whose descriptors have been closed behind the library's back. */
void tg_pipelines_close(tidegate_transport *transport, bool only_lost);

#endif
