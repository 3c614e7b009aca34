#include "server/loop.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/grpc/grpc.h"

struct event_loop {
  tidegate_transport *transport; /* or NULL */
  grpc_listener *grpc;           /* or NULL */
  struct MHD_Daemon *daemon;     /* NULL until the thread runs */
  pthread_t thread;
  int wake_pipe[2];
  /* Whoever changes it from ASLEEP to WOKEN writes one byte to the pipe. */
  _Atomic enum { AWAKE, ASLEEP, WOKEN } state;
  atomic_bool must_quiesce, must_stop;
};

/* Without epoll, libmicrohttpd has no one descriptor to wait for, so it is looked at often. */
static void sleep_for(event_loop *self, int64_t wait) {
  const union MHD_DaemonInfo *epoll = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD);
  int others[] = {self->wake_pipe[0], epoll ? epoll->epoll_fd : -1,
                  self->grpc ? grpc_listener_descriptor(self->grpc) : -1};
  MHD_UNSIGNED_LONG_LONG milliseconds = 1;
  if ((!epoll || MHD_get_timeout(self->daemon, &milliseconds) == MHD_YES) &&
      milliseconds < (uint64_t)wait / 1000)
    wait = (int64_t)milliseconds * 1000;
  if (atomic_exchange(&self->state, ASLEEP) == WOKEN)
    wait = 0;
  if (self->transport)
    tidegate_transport_wait(self->transport, others, 3, wait);
  else
    poll((struct pollfd[]){{others[0], POLLIN, 0}, {others[1], POLLIN, 0}, {others[2], POLLIN, 0}},
         3, (int)((wait + 999) / 1000));
  if (atomic_exchange(&self->state, AWAKE) == WOKEN)
    while (read(self->wake_pipe[0], &(char){0}, 1) < 0)
      continue;
}

/* Returns how long the transport and the listener may be left alone. */
static int64_t talk(event_loop *self) {
  int64_t wait = self->transport ? tidegate_transport_run(self->transport) : TIDEGATE_FOREVER;
  if (!self->grpc)
    return wait;
  grpc_listener_write(self->grpc);
  return wait < GRPC_TEND_INTERVAL ? wait : GRPC_TEND_INTERVAL;
}

static void *run(void *context) {
  event_loop *self = context;
  while (!self->must_stop) {
    sleep_for(self, talk(self));
    if (self->must_quiesce && atomic_exchange(&self->must_quiesce, false)) {
      MHD_quiesce_daemon(self->daemon);
      if (self->grpc)
        grpc_listener_quiesce(self->grpc);
    }
    talk(self);
    self->state = AWAKE;
    if (self->grpc)
      grpc_listener_read(self->grpc);
    MHD_run(self->daemon);
  }
  return NULL;
}

event_loop *event_loop_open(tidegate_store *store, grpc_listener *grpc) {
  event_loop *self = calloc(1, sizeof *self);
  if (self &&
      (!tidegate_store_is_remote(store) ||
       (self->transport = tidegate_transport_open(store, NULL, NULL, NULL))) &&
      pipe(self->wake_pipe) == 0) {
    self->grpc = grpc;
    return self;
  }
  tidegate_transport_close(self ? self->transport : NULL);
  free(self);
  return NULL;
}

bool event_loop_start(event_loop *self, struct MHD_Daemon *daemon) {
  self->daemon = daemon;
  if (pthread_create(&self->thread, NULL, run, self))
    self->daemon = NULL;
  return self->daemon;
}

tidegate_transport *event_loop_transport(const event_loop *self) {
  return self ? self->transport : NULL;
}

void event_loop_wake(event_loop *self) {
  if (atomic_exchange(&self->state, WOKEN) == ASLEEP)
    while (write(self->wake_pipe[1], "", 1) < 0)
      continue;
}

void event_loop_quiesce(event_loop *self) {
  self->must_quiesce = true;
  event_loop_wake(self);
}

void event_loop_close(event_loop *self) {
  if (!self)
    return;
  self->must_stop = true;
  event_loop_wake(self);
  if (self->daemon)
    pthread_join(self->thread, NULL);
  tidegate_transport_close(self->transport);
  close(self->wake_pipe[0]);
  close(self->wake_pipe[1]);
  free(self);
}
