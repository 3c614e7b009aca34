/* Joins the calls of many threads. While the server has several calls in hand, more would only wait
 * there, so they wait here and then go together. */
#ifndef TG_REDIS_TRANSPORT_QUEUE_H
#define TG_REDIS_TRANSPORT_QUEUE_H

#include "os/fork.h"
#include "redis/carrier.h"

typedef enum tg_queued_state { TG_WAITS, TG_LEADS, TG_IS_CARRIED } tg_queued_state;

typedef struct tg_queued {
  tidegate_exchange *exchange;
  struct tg_queued *next;
  tg_queued_state state;
  pthread_cond_t changed;
} tg_queued;

typedef struct tg_queue_of_calls {
  tg_fork_hook hook; /* first, so that a hook is its queue */
  pthread_mutex_t mutex;
  int under_way;
  tg_queued *first, *last;
} tg_queue_of_calls;

void tg_queue_open(tg_queue_of_calls *queue);
void tg_queue_close(tg_queue_of_calls *queue);

typedef void tg_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count);

/* Returns when some thread has carried the exchange. */
void tg_queue_carry(tg_queue_of_calls *queue, tg_carry *carry, tg_redis *redis,
                    tidegate_exchange *exchange);

#endif
