/* Host names to socket addresses, by c-ares. */
#ifndef TG_REDIS_TRANSPORT_RESOLVER_H
#define TG_REDIS_TRANSPORT_RESOLVER_H

#include <ares.h>
#include <pthread.h>

#include "redis/transport/connection.h"

/* The answers that a store has had. Any thread may use it. */
typedef struct tg_names {
  pthread_mutex_t mutex;
  struct tg_name *first;
} tg_names;

void tg_names_free(tg_names *names);

/* A transport's questions. It has a channel only while there are any. */
typedef struct tg_resolver {
  tg_names *names;
  ares_sock_state_cb watch;
  void *context;
  ares_channel channel;
  size_t questions;
} tg_resolver;

/* Fills in the destination's choices from its address. The last good answer is used at once, and
 * outlives a failure. `has_asked` starts false. */
tg_progress tg_resolver_find(tg_resolver *resolver, tg_destination *destination, bool *has_asked,
                             int64_t now, tidegate_error *fault);

/* Takes what has come on the descriptor, unless that is -1, and gives up on what is overdue. */
void tg_resolver_advance(tg_resolver *resolver, int descriptor);
int64_t tg_resolver_wait(const tg_resolver *resolver);

void tg_resolver_close(tg_resolver *resolver);

#endif
