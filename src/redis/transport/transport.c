#include "redis/transport/transport.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/error.h"
#include "redis/lock.h"
#include "redis/transport/prober.h"
#include "redis/transport/sweep.h"

typedef struct tg_transport {
  tg_pool pool;
  tg_prober prober;
  unsigned opener;
  bool opened;
} tg_transport;

/* So that a wrong password stops a program as it starts. A server that is down does not. */
static tidegate_status try_settings(tg_redis *redis, tidegate_error *error) {
  tg_transport *transport = redis->transport;
  tg_servers_request_probe(redis->servers);
  tg_prober_tend(&transport->prober, redis, &transport->pool, redis->store->timeout);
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
  transport->opener = tg_redis_process();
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
  tg_prober_close(&transport->prober);
  if (transport->opened && redis->store->options.isolated &&
      transport->opener == tg_redis_process())
    tg_sweep(redis, &transport->pool);
  tg_pool_close(&transport->pool);
  free(transport);
}

static bool same_server(const tidegate_message *a, const tidegate_message *b) {
  return a->port == b->port && a->to_sentinel == b->to_sentinel && strcmp(a->host, b->host) == 0;
}

/* Puts each parcel on the flight to its server, in order. Returns how many flights there are. */
static size_t board(tg_parcel *parcels, size_t count, tg_flight *flights) {
  size_t flight_count = 0;
  for (tg_parcel *parcel = parcels + count; parcel-- > parcels;) {
    size_t i = 0;
    while (i < flight_count && !same_server(flights[i].parcels->message, parcel->message))
      i++;
    if (i == flight_count)
      flights[flight_count++].parcels = NULL;
    parcel->next = flights[i].parcels;
    flights[i].parcels = parcel;
  }
  return flight_count;
}

static void carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {
  tg_pool *pool = &redis->transport->pool;
  int64_t now = tg_prober_tend(&redis->transport->prober, redis, pool, 0);
  for (;;) {
    tg_parcel parcels[TG_PIPELINE];
    size_t parcel_count = 0;
    int64_t delay = 0;
    for (size_t i = 0; i < count; i++) {
      const tidegate_message *message = tidegate_exchange_next(exchanges[i], now);
      if (message) {
        parcels[parcel_count++] = (tg_parcel){.exchange = exchanges[i], .message = message};
        delay = message->delay > delay ? message->delay : delay;
      }
    }
    if (parcel_count == 0)
      return;
    if (delay > 0) {
      nanosleep(&(struct timespec){delay / TIDEGATE_SECOND, delay % TIDEGATE_SECOND * 1000}, NULL);
      now = tidegate_steady_now();
    }

    tg_flight flights[TG_PIPELINE];
    size_t flight_count = board(parcels, parcel_count, flights);
    for (size_t i = 0; i < flight_count; i++)
      tg_flight_start(&flights[i], pool, now);
    while (tg_flights_advance(flights, flight_count, pool, TIDEGATE_FOREVER, &now))
      continue;
  }
}

/* A thread cancelled in poll would keep its connection, and perhaps the prober, for ever. */
void tg_transport_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {
  int state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  carry(redis, exchanges, count);
  pthread_setcancelstate(state, &state);
}
