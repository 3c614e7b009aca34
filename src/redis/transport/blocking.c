/* A store has a few transports for its threads. While all are in use, more calls would only wait at
 * the server, so they wait here and then go together. The first also carries the probes, unless an
 * event loop does. */
#include <stdlib.h>
#include <unistd.h>

#include "redis/exchange.h"
#include "redis/transport/transport.h"

enum { WAITS = -1, IS_CARRIED = -2 };

typedef struct tg_caller {
  tidegate_exchange *const *exchanges;
  size_t count;
  struct tg_caller *next;
  int transport; /* the one with which it is to carry its own and the next callers' */
  tg_event changed;
} caller;

/* A child has none of the threads that were at work, and they left nothing fit to be freed. */
static void lock(tg_blocking *self) {
  tg_mutex_lock(&self->mutex);
  if (self->process == tg_fork_generation())
    return;
  for (int i = 0; i < TG_TRANSPORTS; i++)
    self->transports[i] = self->in_use >> i & 1 ? NULL : self->transports[i];
  self->process = tg_fork_generation();
  self->loops = self->in_use = 0;
  self->first = NULL;
}

/* NULL without memory. */
static tidegate_transport *prepare(tg_redis *redis, int index) {
  tg_blocking *self = redis->blocking;
  tidegate_transport **transport = &self->transports[index];
  if (*transport && (*transport)->process != tg_fork_generation()) {
    tidegate_transport_close(*transport);
    *transport = NULL;
  }
  if (*transport || (*transport = tg_transport_open(redis))) {
    tg_pipelines_close(*transport, true);
    (*transport)->carries_probes = index == 0 && !self->loops;
  }
  return *transport;
}

/* With no callers, it waits for the probes instead. */
static void carry(tg_redis *redis, int index, const caller *callers) {
  tidegate_transport *transport = prepare(redis, index);
  tg_request requests[TIDEGATE_MOST_JOINED], *request = requests;
  for (const caller *each = callers; each; each = each->next)
    for (size_t i = 0; i < each->count; i++, request++) {
      *request = (tg_request){.exchange = each->exchanges[i]};
      if (transport)
        tg_transport_submit(transport, request);
      else
        tg_fail_plainly(&request->exchange->fatal, TIDEGATE_ERR_MEMORY);
    }
  if (transport && transport->probe.exchange)
    tidegate_transport_wait(transport, NULL, 0, 0);
  int64_t end = callers ? TIDEGATE_FOREVER : tidegate_steady_now() + redis->store->timeout;
  while (transport) {
    int64_t wait = tidegate_transport_run(transport);
    int64_t left = callers ? wait : end - tidegate_steady_now();
    if (callers ? !transport->pending : !transport->probe.exchange || left <= 0)
      return;
    tidegate_transport_wait(transport, NULL, 0, tg_min(wait, left));
  }
}

/* The first in line takes the transport over, with as many as it can carry. */
static void hand_over(tg_blocking *self, int index, caller *carried) {
  lock(self);
  caller *leader = self->first, *last = leader;
  if (leader) {
    for (size_t count = leader->count;
         last->next && (count += last->next->count) <= TIDEGATE_MOST_JOINED;)
      last = last->next;
    self->first = last->next;
    last->next = NULL;
    leader->transport = index;
    tg_event_set(&leader->changed);
  } else {
    self->in_use &= ~(1U << index);
  }
  for (; carried; carried = carried->next) {
    carried->transport = IS_CARRIED;
    tg_event_set(&carried->changed);
  }
  tg_mutex_unlock(&self->mutex);
}

/* A thread that was cancelled in poll would keep its transport for ever. */
void tg_blocking_carry(tg_redis *redis, tidegate_exchange *const *exchanges, size_t count) {
  tg_blocking *self = redis->blocking;
  caller own = {exchanges, count, .transport = WAITS};
  int cancellation;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  lock(self);
  int free = __builtin_ctz(~self->in_use);
  if (free < (exchanges ? TG_TRANSPORTS : 1)) {
    self->in_use |= 1U << (own.transport = free);
  } else if (exchanges && tg_event_open(&own.changed)) {
    *(self->first ? &self->last->next : &self->first) = &own;
    self->last = &own;
    for (; own.transport == WAITS; lock(self)) {
      tg_mutex_unlock(&self->mutex);
      tg_event_wait(&own.changed, TIDEGATE_FOREVER);
    }
    tg_event_close(&own.changed);
  }
  for (size_t i = 0; own.transport == WAITS && i < count; i++)
    tg_fail_plainly(&exchanges[i]->fatal, TIDEGATE_ERR_MEMORY);
  tg_mutex_unlock(&self->mutex);
  if (own.transport >= 0) {
    carry(redis, own.transport, exchanges ? &own : NULL);
    hand_over(self, own.transport, own.next);
  }
  pthread_setcancelstate(cancellation, NULL);
}

/* A probe that a blocking call has left half done would keep the loop's from starting. */
tidegate_transport *tidegate_transport_open(tidegate_store *store, tidegate_watch *watch,
                                            void *context, tidegate_error *error) {
  tg_redis *redis = tg_redis_of(store);
  tg_blocking *self = redis ? redis->blocking : NULL;
  tidegate_transport *opened = self ? tg_transport_open(redis) : NULL, *idle = NULL;
  if (!opened) {
    tg_error_set(error, self ? TIDEGATE_ERR_MEMORY : TIDEGATE_ERR_ARGUMENT,
                 self ? "out of memory" : "a transport needs a Redis store that is not carried");
    return NULL;
  }
  opened->watch = watch;
  opened->context = context;
  opened->is_for_loop = opened->carries_probes = true;
  lock(self);
  self->loops++;
  if (!(self->in_use & 1)) {
    idle = self->transports[0];
    self->transports[0] = NULL;
  }
  tg_mutex_unlock(&self->mutex);
  tidegate_transport_close(idle);
  if (geteuid() != self->user) /* as in nginx, whose workers saved them as their own user */
    tg_block_cache_import(store);
  return opened;
}

tidegate_status tg_blocking_open(tg_redis *redis, tidegate_error *error) {
  tg_blocking *self = redis->blocking = calloc(1, sizeof *self);
  if (!self)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  self->mutex = self->names.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  self->opener = self->process = tg_fork_generation();
  self->user = geteuid();
  const tidegate_endpoint *endpoint = &redis->settings.endpoint;
  return endpoint->tls ? tg_tls_open(&self->tls, endpoint, error) : TIDEGATE_OK;
}

/* So that a wrong password stops a program as it starts. A server that is down does not. */
tidegate_status tg_blocking_start(tg_redis *redis, tidegate_error *error) {
  tg_location owner;
  tidegate_error fault;
  if (!redis->store->options.one_shot) {
    redis->servers.probe_requested = true;
    tg_blocking_carry(redis, NULL, 0);
    if (!tg_servers_find_sound(&redis->servers, 0, NULL) &&
        tg_servers_route(&redis->servers, 0, &owner, &fault) == TG_ROUTE_CLOSED &&
        fault.status == TIDEGATE_ERR_CONFIGURATION)
      return tg_fail(error, TIDEGATE_ERR_CONFIGURATION, "%s", fault.message);
  }
  redis->blocking->has_started = true;
  return TIDEGATE_OK;
}

/* A journal in a file can wait for another process, if Redis is failing. */
static void finish_work(tg_redis *redis) {
  tidegate_store *store = redis->store;
  bool is_pending = tg_journal_is_pending(&redis->journal);
  bool is_last_chance = is_pending && !redis->journal.table->region.path;
  if (is_last_chance)
    redis->servers.probe_requested = true;
  if (is_last_chance || ((is_pending || (redis->outbox.count && !store->options.isolated)) &&
                         tg_servers_find_sound(&redis->servers, 0, NULL))) {
    if (redis->blocking->transports[0] && redis->blocking->transports[0]->probe.exchange)
      tg_blocking_carry(redis, NULL, 0);
    tidegate_store_hasten(store);
    tg_blocking_carry(redis, NULL, 0);
  }
  tidegate_exchange *sweep =
      store->options.isolated && redis->blocking->opener == tg_fork_generation()
          ? tg_sweep_open(redis)
          : NULL;
  if (sweep)
    tg_blocking_carry(redis, &sweep, 1);
  tidegate_exchange_close(sweep);
}

void tg_blocking_close(tg_redis *redis) {
  tg_blocking *self = redis->blocking;
  if (!self)
    return;
  if (self->has_started)
    finish_work(redis);
  lock(self);
  tg_mutex_unlock(&self->mutex);
  for (int i = 0; i < TG_TRANSPORTS; i++)
    tidegate_transport_close(self->transports[i]);
  tg_names_free(&self->names);
  tg_tls_close(&self->tls);
  free(self);
}
