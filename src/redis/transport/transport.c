#include "redis/transport/transport.h"

#include <limits.h>
#include <stdlib.h>

_Static_assert(sizeof(tg_request) <= sizeof((tidegate_task *)0)->opaque, "a task is too small");

static void watch_for_resolver(void *context, ares_socket_t descriptor, int reads, int writes) {
  tg_transport_watch(context, descriptor, (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)));
}

tidegate_transport *tg_transport_open(tg_redis *redis) {
  tidegate_transport *self = malloc(sizeof *self);
  struct pollfd *polled = malloc(TIDEGATE_MOST_AWAITED * sizeof *polled);
  if (!self || !polled) {
    free(self);
    free(polled);
    return NULL;
  }
  *self = (tidegate_transport){
      redis, .process = tg_fork_generation(),
      .resolver = {&redis->blocking->names, watch_for_resolver, .context = self}, .polled = polled};
  return self;
}

void tidegate_transport_close(tidegate_transport *self) {
  if (!self)
    return;
  self->redis->blocking->loops -= self->is_for_loop;
  tg_pipelines_close(self, false);
  tg_resolver_close(&self->resolver);
  for (tg_request *request;
       (request = tg_requests_pop(&self->runnable)) || (request = tg_requests_pop(&self->delayed));)
    if (request->task || request == &self->probe)
      tidegate_exchange_close(request->exchange);
  free(self->polled);
  free(self);
}

void tg_transport_submit(tidegate_transport *self, tg_request *request) {
  self->pending++;
  tg_requests_push(&self->waiting, request);
}

void tidegate_transport_submit(tidegate_transport *self, tidegate_task *task) {
  *(tg_request *)task->opaque = (tg_request){.task = task};
  tg_transport_submit(self, (tg_request *)task->opaque);
}

size_t tidegate_transport_pending(const tidegate_transport *self) {
  return self->pending;
}

void tidegate_transport_ready(tidegate_transport *self, int descriptor) {
  for (tg_pipeline *each = self->pipelines; each; each = each->next)
    if (each->connection.stream.socket.number == descriptor) {
      each->is_ready = true;
      return;
    }
  tg_resolver_advance(&self->resolver, descriptor);
}

void tidegate_transport_wait(tidegate_transport *self, const int *others, size_t other_count,
                             int64_t timeout) {
  size_t count = self->polled_count, all = count;
  for (size_t i = 0; i < other_count && i < TIDEGATE_MOST_AWAITED; i++)
    self->polled[all++] = (struct pollfd){others[i], POLLIN, 0};
  int64_t milliseconds = tg_max(timeout / 1000 + (timeout % 1000 > 0), 0);
  if (poll(self->polled, all, (int)tg_min(milliseconds, INT_MAX)) <= 0)
    return;
  /* From the last, since the resolver may close one, whose place the last then takes. */
  while (count--)
    if (count < self->polled_count && self->polled[count].revents)
      tidegate_transport_ready(self, self->polled[count].fd);
}

/* ---- Running ---- */

static void finish(tidegate_transport *self, tg_request *request) {
  tidegate_task *task = request->task;
  if (request == &self->probe) {
    tidegate_exchange_close(request->exchange);
    request->exchange = NULL;
    return;
  }
  self->pending--;
  self->active--;
  if (!task)
    return;
  task->result = (tidegate_result){0};
  task->status = request->exchange
                     ? tidegate_exchange_finish(request->exchange, &task->result, &task->error)
                     : task->error.status;
  tidegate_exchange_close(request->exchange);
  task->done(task);
}

static tg_request *next_runnable(tidegate_transport *self) {
  tg_request *request = tg_requests_pop(&self->runnable);
  if (request || self->active == TG_MOST_ACTIVE || !(request = tg_requests_pop(&self->waiting)))
    return request;
  self->active++;
  tidegate_task *task = request->task;
  if (task)
    request->exchange = task->call ? tidegate_exchange_open(task->call, &task->error)
                                   : tidegate_exchange_open_query(task->query, &task->error);
  return request;
}

/* Gives each request's next message to its pipeline, after any delay. Returns when one is due. */
static int64_t take_steps(tidegate_transport *self, int64_t now) {
  for (tg_request *request; (request = next_runnable(self));) {
    request->message = request->exchange ? tidegate_exchange_next(request->exchange, now) : NULL;
    if (!request->message) {
      finish(self, request);
    } else {
      request->since = now + request->message->delay;
      tg_requests_push(&self->delayed, request);
    }
  }
  int64_t due = TIDEGATE_FOREVER;
  tg_requests delayed = self->delayed;
  self->delayed = (tg_requests){0};
  for (tg_request *request; (request = tg_requests_pop(&delayed));) {
    if (request->since <= now) {
      tg_pipelines_add(self, request, now);
    } else {
      due = tg_min(due, request->since);
      tg_requests_push(&self->delayed, request);
    }
  }
  return due;
}

int64_t tidegate_transport_run(tidegate_transport *self) {
  tidegate_store *store = self->redis->store;
  int64_t now = tidegate_steady_now(), interval = tidegate_store_tend_interval(store), due;
  if (self->carries_probes && now - self->polled_at >= interval) {
    self->polled_at = now;
    tidegate_store_tend(store->options.fallback);
  }
  tg_resolver_advance(&self->resolver, -1);
  do {
    if (self->carries_probes && !self->probe.exchange &&
        (self->probe.exchange = tidegate_exchange_open_probe(store, now)))
      tg_requests_push(&self->runnable, &self->probe);
    due = take_steps(self, now);
    now = tidegate_steady_now();
    due = tg_min(due, tg_pipelines_advance(self, now));
  } while (self->runnable.first);
  /* A probe is due at most once an interval, so looking twice as often keeps it on time. */
  return tg_max(tg_min(tg_min(due - now, interval / 2), tg_resolver_wait(&self->resolver)), 0);
}
