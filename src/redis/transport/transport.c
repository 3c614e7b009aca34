#include "redis/carrier.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/error.h"
#include "os/fork.h"
#include "redis/exchange.h"
#include "redis/transport/prober.h"
#include "redis/transport/queue.h"
#include "redis/transport/sweep.h"

typedef struct tg_transport {
  tg_pool pool;
  tg_prober prober;
  tg_queue_of_calls queue;
  unsigned opener;
  bool opened;
} tg_transport;

void tg_transport_probe(tg_redis *redis) {
  int state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  tg_prober_tend(&redis->transport->prober, redis, &redis->transport->pool, redis->store->timeout);
  pthread_setcancelstate(state, &state);
}

/* So that a wrong password stops a program as it starts. A server that is down does not. */
static tidegate_status try_settings(tg_redis *redis, tidegate_error *error) {
  tg_servers_request_probe(redis->servers);
  tg_transport_probe(redis);
  tg_location owner;
  tidegate_error fault;
  if (tg_servers_route(redis->servers, 0, &owner, &fault) == TG_ROUTE_CLOSED &&
      fault.status == TIDEGATE_ERR_CONFIGURATION)
    return tg_fail(error, TIDEGATE_ERR_CONFIGURATION, "%s", fault.message);
  return TIDEGATE_OK;
}

tidegate_status tg_transport_open(tg_redis *redis, tidegate_error *error) {
  tg_transport *transport = redis->transport = calloc(1, sizeof *transport);
  if (!transport)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  transport->prober.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  tg_queue_open(&transport->queue);
  transport->opener = tg_fork_generation();
  tidegate_status status = tg_pool_open(&transport->pool, &redis->settings.endpoint, error);
  if (status == TIDEGATE_OK && !redis->store->options.one_shot)
    status = try_settings(redis, error);
  transport->opened = status == TIDEGATE_OK;
  return status;
}

void tg_transport_close(tg_redis *redis) {
  tg_transport *transport = redis->transport;
  if (!transport)
    return;
  if (tg_backlog_unsent(&redis->backlog)) {
    tg_servers_request_probe(redis->servers);
    tg_transport_probe(redis);
  }
  tg_location owner;
  if (redis->notes.unsent_count && !redis->store->options.isolated &&
      tg_servers_find_sound(redis->servers, 0, &owner)) {
    tidegate_store_hasten(redis->store);
    tg_transport_probe(redis);
  }
  tg_prober_close(&transport->prober);
  if (transport->opened && redis->store->options.isolated &&
      transport->opener == tg_fork_generation())
    tg_sweep(redis, &transport->pool);
  tg_queue_close(&transport->queue);
  tg_pool_close(&transport->pool);
  free(transport);
}

static bool same_server(const tidegate_message *a, const tidegate_message *b) {
  return a->port == b->port && a->to_sentinel == b->to_sentinel && strcmp(a->host, b->host) == 0;
}

/* Puts each request on the pipeline to its server, in order. Returns how many pipelines there are.
 */
static size_t group_by_server(tg_request *requests, size_t count, tg_pipeline *pipelines) {
  size_t pipeline_count = 0;
  for (tg_request *request = requests + count; request-- > requests;) {
    size_t i = 0;
    while (i < pipeline_count && !same_server(pipelines[i].requests->message, request->message))
      i++;
    if (i == pipeline_count)
      pipelines[pipeline_count++].requests = NULL;
    request->next = pipelines[i].requests;
    pipelines[i].requests = request;
  }
  return pipeline_count;
}

static void carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {
  tg_pool *pool = &redis->transport->pool;
  int64_t now = tg_prober_tend(&redis->transport->prober, redis, pool, 0);
  for (;;) {
    tg_request requests[TG_PIPELINE];
    size_t request_count = 0;
    int64_t delay = 0;
    for (size_t i = 0; i < count; i++) {
      const tidegate_message *message = tidegate_exchange_next(exchanges[i], now);
      if (message) {
        requests[request_count++] = (tg_request){.exchange = exchanges[i], .message = message};
        delay = message->delay > delay ? message->delay : delay;
      }
    }
    if (request_count == 0)
      return;
    if (delay > 0) {
      nanosleep(&(struct timespec){delay / TIDEGATE_SECOND, delay % TIDEGATE_SECOND * 1000}, NULL);
      now = tidegate_steady_now();
    }

    tg_pipeline pipelines[TG_PIPELINE];
    size_t pipeline_count = group_by_server(requests, request_count, pipelines);
    for (size_t i = 0; i < pipeline_count; i++)
      tg_pipeline_start(&pipelines[i], pool, now);
    while (tg_pipelines_advance(pipelines, pipeline_count, pool, TIDEGATE_FOREVER, &now))
      continue;
  }
}

/* A thread cancelled in poll would keep its connection, and perhaps the prober, for ever. */
void tg_transport_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {
  int state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  if (count == 1 && tg_exchange_may_wait(*exchanges))
    tg_queue_carry(&redis->transport->queue, carry, redis, *exchanges);
  else
    carry(redis, exchanges, count);
  pthread_setcancelstate(state, &state);
}
