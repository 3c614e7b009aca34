/* The sockets of the gRPC service, and their TLS. All but the first and last of these are for the
 * event loop's thread. */
#ifndef TIDEGATE_SERVER_GRPC_LISTENER_H
#define TIDEGATE_SERVER_GRPC_LISTENER_H

#include "server/state.h"

#define GRPC_TEND_INTERVAL (TIDEGATE_SECOND / 4) /* the longest between two calls of `read` */

typedef struct grpc_listener grpc_listener;

/* On the server's `grpc_address`. NULL on failure. */
grpc_listener *grpc_listener_open(server *owner);

/* It can be read when `read` has something to do. */
int grpc_listener_descriptor(const grpc_listener *self);

/* Accepts connections and takes their calls. Call `write` before the loop next sleeps. */
void grpc_listener_read(grpc_listener *self);
void grpc_listener_write(grpc_listener *self);

/* Stops listening, and tells clients to go away. Once they all have, it takes one from `in_hand`.
 */
void grpc_listener_quiesce(grpc_listener *self);

/* NULL is allowed. */
void grpc_listener_close(grpc_listener *self);

#endif
