/* What a running server holds. With an admin address there are two, which share a store.
 *
 * One thread reads requests, talks to Redis and writes answers, and owns every field that is
 * neither atomic nor fixed at the start. A worker does an operator's calls, one more thread ends
 * holds, and the main thread handles signals. */
#ifndef TIDEGATE_SERVER_STATE_H
#define TIDEGATE_SERVER_STATE_H

#include <stdatomic.h>

#include "connections.h"
#include "generation.h"
#include "holds.h"
#include "leases.h"
#include "listener.h"
#include "log.h"
#include "loop.h"
#include "worker.h"

typedef enum server_phase {
  SERVER_RUNNING,
  SERVER_DRAINING, /* each connection closes after its next answer */
  SERVER_CLOSED    /* no request may be suspended any more */
} server_phase;

typedef struct server {
  struct server *front; /* the one that proxies call, which may be this */
  bool answers_operators;
  listener listener;
  tidegate_store *store, *counters;
  struct listener *grpc_address; /* NULL unless it is the front, and serves Envoy */
  struct grpc_listener *grpc;
  event_loop *loop; /* NULL unless it is the front, and has Redis or gRPC */
  worker *worker;
  holds *holds;
  leases *leases;
  server_log *log;
  connections connections;
  _Atomic uint64_t held, reloads, failed_reloads;
  generation *rules;
  _Atomic(generation *) reloaded; /* left by the main thread, and taken up by the next request */
  _Atomic server_phase phase;
  atomic_size_t in_hand;  /* requests from their headers to the end of their answer */
  atomic_size_t deciding; /* those that may be suspended, which libmicrohttpd cannot stop with */
} server;

/* The rules for a request that is starting, which must release them. */
generation *server_retain_rules(server *owner);

/* Counts and logs a decision, in which the rules of these names had these outcomes. */
void server_record(server *owner, const tidegate_result *result, int64_t started,
                   const char *client, const char *const *names, const tidegate_outcome *outcomes,
                   size_t count);

#endif
