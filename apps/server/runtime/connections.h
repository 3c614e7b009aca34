/* Keeps the number of connections bounded, without letting silent ones shut others out. */
#ifndef TIDEGATE_SERVER_RUNTIME_CONNECTIONS_H
#define TIDEGATE_SERVER_RUNTIME_CONNECTIONS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Room for connections that were told to close and have not yet done so. */
#define CONNECTIONS_SLACK 32

typedef struct connection {
  struct connection *older, *newer; /* NULL while it is busy */
  int socket;
  bool dropped;
} connection;

typedef struct connections {
  atomic_size_t count;
  size_t limit;
  connection idle; /* a ring of those that wait on their client. Its `newer` is the oldest */
} connections;

/* Raises the process's limit on descriptors as far as needed, or lowers `limit` to fit. */
void connections_start(connections *all);

/* At the limit, drops the connection that has waited longest on its client. False if all are busy.
 */
bool connections_make_room(connections *all);

void connections_add(connections *all, connection *one, int socket);
void connections_remove(connections *all, connection *one);

/* A busy connection has sent a whole request, and is owed an answer. */
void connections_set_busy(connection *one);
void connections_set_idle(connections *all, connection *one);

#endif
