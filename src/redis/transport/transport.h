/* What the files of the transport share. */
#ifndef TG_REDIS_TRANSPORT_TRANSPORT_H
#define TG_REDIS_TRANSPORT_TRANSPORT_H

#include <poll.h>

#include "redis/backend.h"
#include "redis/transport/resolver.h"

/* Further requests wait their turn before their time starts. Otherwise a big enough burst would
 * time out on a healthy server. */
#define TG_MOST_ACTIVE 256

/* What all of a store's transports have in common. It is the start of `redis->blocking`. */
typedef struct tg_network {
  tg_tls tls;
  tg_names names;
  atomic_bool has_lacked_descriptor;
  atomic_uint loops; /* how many are event loops', which then carry the probes */
} tg_network;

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
  tg_network *network;
  tidegate_watch *watch;
  void *context;
  bool is_for_loop, carries_probes;
  tg_request probe; /* its exchange is NULL between probes */
  size_t pending, active;
  tg_requests waiting, runnable, delayed;
  tg_pipeline *pipelines;
  tg_resolver resolver;
  struct pollfd *polled; /* what is watched, with room for TIDEGATE_MOST_AWAITED more */
  size_t polled_count;
  int64_t tended_at;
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
