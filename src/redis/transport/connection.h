/* One connection to a server. Nothing here blocks: after TG_WAITING, poll the stream and call
 * again. After TG_FAILED, the stream has the fault and the connection is good only for closing. */
#ifndef TG_REDIS_TRANSPORT_CONNECTION_H
#define TG_REDIS_TRANSPORT_CONNECTION_H

#include "redis/commands.h"
#include "redis/location.h"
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

typedef enum tg_stage { TG_CONNECTING, TG_SECURING, TG_LOGGING_IN, TG_READY } tg_stage;

typedef struct tg_connection {
  const tidegate_endpoint *endpoint;
  const tg_tls *tls;
  tg_destination destination;
  size_t choice;
  int64_t next_choice_at; /* when to call again even if the stream has nothing, or FOREVER */
  tg_stage stage;
  tg_stream stream;
  tg_reader *reader;
  tg_commands output; /* append to this when the connection is ready and owes no reply */
  size_t written;
  size_t login_replies;

  /* The pool's. */
  struct tg_connection *next;
  int64_t idle_since;
  unsigned process;
} tg_connection;

/* NULL if memory runs out. */
tg_connection *tg_connection_open(const tg_destination *destination,
                                  const tidegate_endpoint *endpoint, const tg_tls *tls);
void tg_connection_close(tg_connection *connection);

/* Connects, shakes hands and logs in. */
tg_progress tg_connection_prepare(tg_connection *connection, int64_t now);

/* Sends the output, and reads the next reply, which lasts until the next call. Start with `reply`
 * NULL: it is set only on TG_DONE. */
tg_progress tg_connection_receive(tg_connection *connection, const tidegate_reply **reply);

/* For a ready connection that owes no reply: whether the server has neither closed it nor sent
 * anything. */
bool tg_connection_is_quiet(tg_connection *connection);

#endif
