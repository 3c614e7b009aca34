/* Calls to Redis from an event loop. Include <tidegate.h> for this.
 *
 * A transport has its own connections, and never blocks, even to look up a name. The calls that are
 * submitted between two runs go to Redis together. It also tends its store, so it renews permits,
 * delivers the journal and learns of blocks.
 *
 *   transport = tidegate_transport_open(store, watch, context, &error);
 *   tidegate_transport_submit(transport, &task);        and run it before the loop next sleeps
 *   tidegate_transport_ready(transport, descriptor);    likewise, when the loop finds one ready
 *   wait = tidegate_transport_run(transport);           and again after `wait` at the latest
 *
 * One thread at a time may use a transport, in the process that opened it.
 */
#ifndef TIDEGATE_TRANSPORT_H
#define TIDEGATE_TRANSPORT_H

typedef struct tidegate_transport tidegate_transport;

/* Says what to wait for on a descriptor from now on, as poll would and not by edges. With neither,
 * the descriptor is about to be closed. */
typedef void tidegate_watch(void *context, int descriptor, bool reads, bool writes);

/* The store must be on Redis, and outlast it. `watch` may be NULL. NULL on failure. */
TIDEGATE_API tidegate_transport *tidegate_transport_open(tidegate_store *store,
                                                         tidegate_watch *watch, void *context,
                                                         tidegate_error *error);

/* Tasks that are not done are dropped, without `done`. NULL is allowed. */
TIDEGATE_API void tidegate_transport_close(tidegate_transport *transport);

/* It and what it points to must stay in place until it is done. */
typedef struct tidegate_task {
  const tidegate_call *call;
  const tidegate_query *query; /* if `call` is NULL */
  /* Called from tidegate_transport_run. It may submit tasks, this one included. */
  void (*done)(struct tidegate_task *task);
  void *context; /* the caller's own */

  /* What tidegate_perform or tidegate_ask would have given. */
  tidegate_status status;
  tidegate_result result;
  tidegate_error error;

  int64_t opaque[8];
} tidegate_task;

TIDEGATE_API void tidegate_transport_submit(tidegate_transport *transport, tidegate_task *task);

/* How many tasks are not yet done. */
TIDEGATE_API size_t tidegate_transport_pending(const tidegate_transport *transport);

/* Notes that a descriptor can be read or written, or has failed. */
TIDEGATE_API void tidegate_transport_ready(tidegate_transport *transport, int descriptor);

/* Does all that can be done now. Returns how long it may be left alone. */
TIDEGATE_API int64_t tidegate_transport_run(tidegate_transport *transport);

/* For a loop that has no `watch`: sleeps until one of the transport's descriptors is ready, one of
 * up to four others can be read, or `timeout` has passed. Run the transport next. */
#define TIDEGATE_MOST_AWAITED 4
TIDEGATE_API void tidegate_transport_wait(tidegate_transport *transport, const int *others,
                                          size_t count, int64_t timeout);

#endif
