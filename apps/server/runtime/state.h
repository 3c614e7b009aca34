/* What a running server holds. With an admin address there are two, which share a store.
 *
 * One thread reads requests, talks to Redis and writes answers, and owns every field that is
 * neither atomic nor fixed at the start. A worker does an operator's calls, one more thread ends
 * holds, and the main thread handles signals. */
#ifndef TIDEGATE_SERVER_RUNTIME_STATE_H
#define TIDEGATE_SERVER_RUNTIME_STATE_H

#include <stdatomic.h>

#include "server/runtime/connections.h"
#include "server/runtime/delays.h"
#include "server/runtime/generation.h"
#include "server/runtime/leases.h"
#include "server/runtime/listener.h"
#include "server/runtime/log.h"
#include "server/runtime/worker.h"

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
  tidegate_transport *transport; /* that of `loop`, or NULL */
  struct event_loop *loop;       /* NULL unless it is the front, and has Redis or gRPC */
  worker *worker;
  delays *delays;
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

/* Only from the thread that reads requests. Returns true if Redis is being asked, and `done` will
 * be called. Otherwise the task has been carried out. */
static inline bool server_perform(const server *self, tidegate_task *task) {
  if (self->transport) {
    tidegate_transport_submit(self->transport, task);
    return true;
  }
  task->status = task->call ? tidegate_perform(task->call, &task->result, &task->error)
                            : tidegate_ask(task->query, &task->result, &task->error);
  return false;
}

/* The rules for a request that is starting, which must release them. */
generation *server_retain_rules(server *owner);

/* Counts and logs a decision, in which the rules of these names had these outcomes. */
void server_record(server *owner, const tidegate_result *result, int64_t started,
                   const char *client, const char *const *names, const tidegate_outcome *outcomes,
                   size_t count);

#endif
