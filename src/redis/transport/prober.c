#include "redis/transport/prober.h"

#include "os/fork.h"

enum { SHARE_OF_REST = 50, SHARE_OF_TIMEOUT = 10, LEAST_WAIT = 1000 };
/* Of a longer rest, only this much counts against a handshake: the delay was not the server's. */
#define COUNTED_REST (TIDEGATE_SECOND / 4)

static void drop_probe(tg_prober *prober) {
  tg_connection_close(prober->pipeline.connection);
  tidegate_exchange_close(prober->request.exchange);
  prober->pipeline = (tg_pipeline){0};
  prober->request.exchange = NULL;
}

static bool claim(tg_prober *prober) {
  tg_mutex_lock(&prober->mutex);
  bool inherited = prober->process != tg_fork_generation();
  /* The thread that was at work is not in this process, and left nothing fit to be freed. */
  if (inherited && prober->busy) {
    prober->busy = false;
    prober->request = (tg_request){0};
    prober->pipeline = (tg_pipeline){0};
  }
  bool claimed = !prober->busy;
  prober->busy = true;
  prober->process = tg_fork_generation();
  tg_mutex_unlock(&prober->mutex);
  const tg_connection *connection = claimed ? prober->pipeline.connection : NULL;
  if (inherited || (connection && !tg_descriptor_is_ours(&connection->stream.socket)))
    drop_probe(prober);
  return claimed;
}

static void carry(tg_prober *prober, tg_pool *pool, int64_t until, int64_t *now) {
  for (;;) {
    if (!prober->pipeline.requests) {
      prober->request.message = tidegate_exchange_next(prober->request.exchange, *now);
      if (!prober->request.message) {
        drop_probe(prober);
        return;
      }
      prober->pipeline.requests = &prober->request;
      tg_pipeline_start(&prober->pipeline, pool, *now);
    }
    tg_pipelines_advance(&prober->pipeline, 1, pool, until, now);
    if (prober->pipeline.requests && *now >= until)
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

  if (prober->request.exchange) {
    if (!prober->pipeline.sent && rest > COUNTED_REST)
      prober->pipeline.deadline += rest - COUNTED_REST;
    carry(prober, pool, until, &now);
  }
  if (!prober->request.exchange) {
    prober->request.exchange = tidegate_exchange_open_probe(redis->store, now);
    if (prober->request.exchange)
      carry(prober, pool, until, &now);
  }

  prober->tended_at = now;
  tg_mutex_lock(&prober->mutex);
  prober->busy = false;
  tg_mutex_unlock(&prober->mutex);
  return now;
}

void tg_prober_close(tg_prober *prober) {
  if (claim(prober))
    drop_probe(prober);
}
