/* The thread that runs libmicrohttpd, the gRPC listener and the transport to Redis. With neither of
 * the last two, libmicrohttpd has a thread of its own instead. */
#ifndef TIDEGATE_SERVER_LOOP_H
#define TIDEGATE_SERVER_LOOP_H

#include <microhttpd.h>
#include <tidegate.h>

typedef struct event_loop event_loop;

struct grpc_listener;

/* `grpc` may be NULL. NULL on failure. */
event_loop *event_loop_open(tidegate_store *store, struct grpc_listener *grpc);
bool event_loop_start(event_loop *self, struct MHD_Daemon *daemon);

/* NULL on a local store, or if `self` is. */
tidegate_transport *event_loop_transport(const event_loop *self);

/* From any thread. The first follows MHD_resume_connection, which does not wake a loop of ours. */
void event_loop_wake(event_loop *self);
void event_loop_quiesce(event_loop *self);

/* NULL is allowed. */
void event_loop_close(event_loop *self);

#endif
