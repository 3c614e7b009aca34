#include "redis_loop.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct redis_loop {
  tidegate_transport *transport;
  struct MHD_Daemon *daemon; /* NULL until the thread runs */
  pthread_t thread;
  int wake_pipe[2];
  /* Whoever changes it from ASLEEP to WOKEN writes one byte to the pipe. */
  _Atomic enum { AWAKE, ASLEEP, WOKEN } state;
  atomic_bool must_quiesce, must_stop;
};

/* Without epoll, libmicrohttpd has no one descriptor to wait for, so it is looked at often. */
static void sleep_for(redis_loop *self, int64_t wait) {
  const union MHD_DaemonInfo *epoll = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD);
  int others[] = {self->wake_pipe[0], epoll ? epoll->epoll_fd : -1};
  MHD_UNSIGNED_LONG_LONG milliseconds = 1;
  if ((!epoll || MHD_get_timeout(self->daemon, &milliseconds) == MHD_YES) &&
      milliseconds < (uint64_t)wait / 1000)
    wait = (int64_t)milliseconds * 1000;
  bool was_woken = atomic_exchange(&self->state, ASLEEP) == WOKEN;
  tidegate_transport_wait(self->transport, others, 2, was_woken ? 0 : wait);
  if (atomic_exchange(&self->state, AWAKE) == WOKEN)
    while (read(self->wake_pipe[0], &(char){0}, 1) < 0)
      continue;
}

static void *run(void *context) {
  redis_loop *self = context;
  while (!self->must_stop) {
    sleep_for(self, tidegate_transport_run(self->transport));
    if (self->must_quiesce && atomic_exchange(&self->must_quiesce, false))
      MHD_quiesce_daemon(self->daemon);
    tidegate_transport_run(self->transport);
    self->state = AWAKE;
    MHD_run(self->daemon);
  }
  return NULL;
}

redis_loop *redis_loop_open(tidegate_store *store) {
  redis_loop *self = calloc(1, sizeof *self);
  if (self && (self->transport = tidegate_transport_open(store, NULL, NULL, NULL)) &&
      pipe(self->wake_pipe) == 0)
    return self;
  tidegate_transport_close(self ? self->transport : NULL);
  free(self);
  return NULL;
}

bool redis_loop_start(redis_loop *self, struct MHD_Daemon *daemon) {
  self->daemon = daemon;
  if (pthread_create(&self->thread, NULL, run, self))
    self->daemon = NULL;
  return self->daemon;
}

void redis_loop_submit(redis_loop *self, tidegate_task *task) {
  tidegate_transport_submit(self->transport, task);
}

void redis_loop_wake(redis_loop *self) {
  if (atomic_exchange(&self->state, WOKEN) == ASLEEP)
    while (write(self->wake_pipe[1], "", 1) < 0)
      continue;
}

void redis_loop_quiesce(redis_loop *self) {
  self->must_quiesce = true;
  redis_loop_wake(self);
}

void redis_loop_close(redis_loop *self) {
  if (!self)
    return;
  self->must_stop = true;
  redis_loop_wake(self);
  if (self->daemon)
    pthread_join(self->thread, NULL);
  tidegate_transport_close(self->transport);
  close(self->wake_pipe[0]);
  close(self->wake_pipe[1]);
  free(self);
}
