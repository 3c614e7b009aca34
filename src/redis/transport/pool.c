#include "redis/transport/pool.h"

#include <string.h>

#include "core/error.h"
#include "os/fork.h"

/* Beyond this, a connection is checked before it is trusted with a command that cannot be sent
 * again. In steady use the check would only be one more system call. */
#define TRUSTED_IDLE (TIDEGATE_SECOND / 1000)
/* Load balancers and firewalls forget idle connections without a word, some after four minutes. */
#define LONGEST_IDLE (180 * TIDEGATE_SECOND)

tidegate_status tg_pool_open(tg_pool *pool, const tidegate_endpoint *endpoint,
                             tidegate_error *error) {
  *pool = (tg_pool){.endpoint = endpoint,
                    .mutex = PTHREAD_MUTEX_INITIALIZER,
                    .names.mutex = PTHREAD_MUTEX_INITIALIZER};
  return endpoint->tls ? tg_tls_open(&pool->tls, endpoint, error) : TIDEGATE_OK;
}

static void close_all(tg_connection *list) {
  while (list) {
    tg_connection *next = list->next;
    tg_connection_close(list);
    list = next;
  }
}

void tg_pool_close(tg_pool *pool) {
  close_all(pool->idle);
  tg_names_free(&pool->names);
  tg_tls_close(&pool->tls);
}

/* Moves the connection at `link` to the front of `list`. */
static void move(tg_connection **link, tg_connection **list) {
  tg_connection *connection = *link;
  *link = connection->next;
  connection->next = *list;
  *list = connection;
}

static tg_connection *take_idle(tg_pool *pool, const tidegate_message *message, int64_t now) {
  tg_connection *taken = NULL, *expired = NULL, **best = NULL;
  tg_mutex_lock(&pool->mutex);
  for (tg_connection **link = &pool->idle; *link;) {
    const tg_connection *each = *link;
    if (each->process != tg_fork_generation() || now - each->idle_since > LONGEST_IDLE) {
      move(link, &expired);
      continue;
    }
    if ((!best || each->stage > (*best)->stage) &&
        each->destination.is_sentinel == message->to_sentinel &&
        tg_location_is(&each->destination.address, message->host, message->port))
      best = link;
    link = &(*link)->next;
  }
  if (best)
    move(best, &taken);
  tg_mutex_unlock(&pool->mutex);
  close_all(expired);
  return taken;
}

tg_connection *tg_pool_take(tg_pool *pool, const tidegate_message *message, int64_t now,
                            tidegate_error *fault) {
  tg_connection *connection;
  while ((connection = take_idle(pool, message, now))) {
    if (tg_descriptor_is_ours(&connection->stream.socket) &&
        (connection->stage != TG_READY || now - connection->idle_since < TRUSTED_IDLE ||
         tg_connection_is_quiet(connection)))
      return connection;
    tg_connection_close(connection);
  }

  tg_destination destination = {.address.port = message->port, .is_sentinel = message->to_sentinel};
  memcpy(destination.address.host, message->host, strlen(message->host));
  if (!tg_names_resolve(&pool->names, &destination, now, fault))
    return NULL;
  connection = tg_connection_open(&destination, pool->endpoint, &pool->tls);
  if (connection)
    connection->process = tg_fork_generation();
  else
    tg_fail_plainly(fault, TIDEGATE_ERR_MEMORY);
  return connection;
}

void tg_pool_put(tg_pool *pool, tg_connection *connection, int64_t now) {
  connection->idle_since = now;
  tg_mutex_lock(&pool->mutex);
  connection->next = pool->idle;
  pool->idle = connection;
  tg_mutex_unlock(&pool->mutex);
}

void tg_pool_discard(tg_pool *pool, tg_connection *connection) {
  const tg_location *address = &connection->destination.address;
  connection->next = NULL;
  tg_mutex_lock(&pool->mutex);
  for (tg_connection **link = &pool->idle; *link;) {
    if (tg_location_is(&(*link)->destination.address, address->host, address->port))
      move(link, &connection);
    else
      link = &(*link)->next;
  }
  tg_mutex_unlock(&pool->mutex);
  close_all(connection);
}
