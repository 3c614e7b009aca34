/* The gRPC service. A session is one HTTP/2 connection's calls, and has no socket. */
#ifndef TIDEGATE_SERVER_GRPC_GRPC_H
#define TIDEGATE_SERVER_GRPC_GRPC_H

#include "server/runtime/state.h"

#define GRPC_MAX_STREAMS 1024                /* of one connection at once */
#define GRPC_MAX_CALLS 8192                  /* of all connections */
#define GRPC_MAX_BYTES (64 << 20)            /* of their messages */
#define GRPC_PATIENCE (10 * TIDEGATE_SECOND) /* for a client to send a call and read its answer */

typedef struct grpc_session grpc_session;

/* What a session needs of whoever has its socket. It must outlast the session. */
typedef struct grpc_host {
  server *server;
  size_t calls, bytes;            /* in hand, over all sessions */
  void (*has_output)(void *link); /* a call has been answered, after a wait for Redis */
} grpc_host;

/* NULL on failure. */
grpc_session *grpc_session_open(grpc_host *host, void *link, const char *peer);

/* Only once it is not deciding, or the loop has stopped. */
void grpc_session_close(grpc_session *self);

/* False if the connection must be closed. */
bool grpc_session_receive(grpc_session *self, const uint8_t *bytes, size_t length);

/* The next bytes to send, of which there are at most GRPC_MAX_OUTPUT. 0 if there are none. */
#define GRPC_MAX_OUTPUT (17 << 10)
size_t grpc_session_output(grpc_session *self, const uint8_t **bytes);

/* Sends GOAWAY. The first, which is not final, lets calls that are on their way arrive. */
void grpc_session_go_away(grpc_session *self, bool is_final);

bool grpc_session_is_deciding(const grpc_session *self);
bool grpc_session_is_over(const grpc_session *self);
bool grpc_session_is_stalled(const grpc_session *self, int64_t now);

/* ---- listener.c ---- */

/* The sockets of the gRPC service, and their TLS. All but the first and last of these are for the
 * event loop's thread. */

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
