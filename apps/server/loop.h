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

/* Only from the loop's own thread. Returns true if Redis is being asked, and `done` will be called.
 * Otherwise the task has been carried out. `self` may be NULL. */
bool event_loop_perform(event_loop *self, tidegate_task *task);

/* From any thread. The first follows MHD_resume_connection, which does not wake a loop of ours. */
void event_loop_wake(event_loop *self);
void event_loop_quiesce(event_loop *self);

/* NULL is allowed. */
void event_loop_close(event_loop *self);

#endif
