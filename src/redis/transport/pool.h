/* A store's idle connections, and the addresses that it has looked up. Any thread may use it. */
#ifndef TG_REDIS_TRANSPORT_POOL_H
#define TG_REDIS_TRANSPORT_POOL_H

#include "redis/transport/names.h"

typedef struct tg_pool {
  const tidegate_endpoint *endpoint;
  tg_tls tls;
  pthread_mutex_t mutex;
  tg_connection *idle; /* the most recently used first */
  tg_names names;
} tg_pool;

/* Call tg_pool_close even if it fails. */
tidegate_status tg_pool_open(tg_pool *pool, const tidegate_endpoint *endpoint,
                             tidegate_error *error);
void tg_pool_close(tg_pool *pool);

/* A ready connection, or else one that is on its way, or else a new one. NULL on failure. */
tg_connection *tg_pool_take(tg_pool *pool, const tidegate_message *message, int64_t now,
                            tidegate_error *fault);

/* Takes back a connection that owes no reply, except to its login. */
void tg_pool_put(tg_pool *pool, tg_connection *connection, int64_t now);

/* Closes a connection that failed, and the idle ones to its server, which would fail in turn. */
void tg_pool_discard(tg_pool *pool, tg_connection *connection);

#endif
