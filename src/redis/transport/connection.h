/* One connection to a server. Nothing here blocks: after TG_WAITING, poll the stream and call
 * again. After TG_FAILED, the stream has the fault and the connection is good only for closing. */
#ifndef TG_REDIS_TRANSPORT_CONNECTION_H
#define TG_REDIS_TRANSPORT_CONNECTION_H

#include "redis/protocol/commands.h"
#include "redis/topology/location.h"
#include "redis/transport/reader.h"
#include "redis/transport/stream.h"

#define TG_MAX_SOCKET_ADDRESSES 6

/* A server, and the socket addresses that its name stands for. */
typedef struct tg_destination {
  tg_location address;
  bool is_sentinel;
  size_t count;
  tg_socket_address choices[TG_MAX_SOCKET_ADDRESSES];
} tg_destination;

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
  tg_reader *reader;
  tg_commands output; /* append to this once the connection is ready */
  size_t written;
  size_t login_replies;
} tg_connection;

/* For the message's server, in zeroed memory. False without memory. Close it even then. */
bool tg_connection_open(tg_connection *connection, const tidegate_message *message);
void tg_connection_close(tg_connection *connection);

/* Looks the name up, connects, shakes hands and logs in. */
struct tg_resolver;
tg_progress tg_connection_prepare(tg_connection *connection, const tidegate_endpoint *endpoint,
                                  const tg_tls *tls, struct tg_resolver *resolver, int64_t now);

/* What to poll its socket for. */
short tg_connection_events(const tg_connection *connection);

/* Writes the output, and reads once. */
tg_progress tg_connection_send(tg_connection *connection);
tg_progress tg_connection_fill(tg_connection *connection);

/* Sets the next reply that has been read, or NULL. It lasts until the next call. */
tg_progress tg_connection_take(tg_connection *connection, const tidegate_reply **reply);

/* For a ready connection that owes no reply: whether the server has neither closed it nor sent
 * anything. */
bool tg_connection_is_quiet(tg_connection *connection);

#endif
