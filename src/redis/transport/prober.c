#include "redis/transport/prober.h"

#include "redis/lock.h"

enum { SHARE_OF_REST = 50, SHARE_OF_TIMEOUT = 10, LEAST_WAIT = 1000 };
/* Of a longer rest, only this much counts against a handshake: the delay was not the server's. */
#define COUNTED_REST (TIDEGATE_SECOND / 4)

static void drop_probe(tg_prober *prober) {
  tg_connection_close(prober->flight.connection);
  tidegate_exchange_close(prober->parcel.exchange);
  prober->flight = (tg_flight){0};
  prober->parcel.exchange = NULL;
}

static bool claim(tg_prober *prober) {
  tg_redis_lock();
  bool inherited = prober->process != tg_redis_process();
  /* The thread that was at work is not in this process, and left nothing fit to be freed. */
  if (inherited && prober->busy)
    *prober = (tg_prober){0};
  bool claimed = !prober->busy;
  prober->busy = true;
  prober->process = tg_redis_process();
  tg_redis_unlock();
  if (inherited)
    drop_probe(prober);
  return claimed;
}

static void carry(tg_prober *prober, tg_pool *pool, int64_t until, int64_t *now) {
  for (;;) {
    if (!prober->flight.parcels) {
      prober->parcel.message = tidegate_exchange_next(prober->parcel.exchange, *now);
      if (!prober->parcel.message) {
        drop_probe(prober);
        return;
      }
      prober->flight.parcels = &prober->parcel;
      tg_flight_start(&prober->flight, pool, *now);
    }
    tg_flights_advance(&prober->flight, 1, pool, until, now);
    if (prober->flight.parcels && *now >= until)
      return;
  }
}

int64_t tg_prober_tend(tg_prober *prober, tg_redis *redis, tg_pool *pool, int64_t patience) {
  int64_t now = tidegate_steady_now();
  if (!claim(prober))
    return now;
  int64_t rest = prober->tended_at ? now - prober->tended_at : 0;
  int64_t wait = rest / SHARE_OF_REST;
  if (wait > redis->store->timeout / SHARE_OF_TIMEOUT)
    wait = redis->store->timeout / SHARE_OF_TIMEOUT;
  if (wait < patience || wait < LEAST_WAIT)
    wait = patience;
  int64_t until = now + wait;

  if (prober->parcel.exchange) {
    if (!prober->flight.sent && rest > COUNTED_REST)
      prober->flight.deadline += rest - COUNTED_REST;
    carry(prober, pool, until, &now);
  }
  if (!prober->parcel.exchange) {
    prober->parcel.exchange = tidegate_exchange_open_probe(redis->store, now);
    if (prober->parcel.exchange)
      carry(prober, pool, until, &now);
  }

  prober->tended_at = now;
  tg_redis_lock();
  prober->busy = false;
  tg_redis_unlock();
  return now;
}

void tg_prober_close(tg_prober *prober) {
  if (claim(prober))
    drop_probe(prober);
}
