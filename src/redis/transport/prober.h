/* Carries a store's probes. The library has no thread of its own, so each call takes the probe as
 * far as it will go, and leaves the rest to the calls that follow. */
#ifndef TG_REDIS_TRANSPORT_PROBER_H
#define TG_REDIS_TRANSPORT_PROBER_H

#include "redis/backend.h"
#include "redis/transport/pipeline.h"

/* All zeros, but for the mutex, is an idle one. */
typedef struct tg_prober {
  pthread_mutex_t mutex;
  bool busy; /* a thread has the rest to itself */
  unsigned process;
  int64_t tended_at;
  tg_request request; /* its exchange is the probe, or NULL */
  tg_pipeline pipeline;
} tg_prober;

/* Waits for the probe for at most `patience`, or for a small part of the time since the last call
 * if that is longer, so that a program which seldom calls also sees a server come back. Returns the
 * time. */
int64_t tg_prober_tend(tg_prober *prober, tg_redis *redis, tg_pool *pool, int64_t patience);

void tg_prober_close(tg_prober *prober);

#endif
