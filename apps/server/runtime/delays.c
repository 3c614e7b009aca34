#include "server/runtime/delays.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <tidegate.h>
#include <unistd.h>

#define LOOK_INTERVAL (TIDEGATE_SECOND / 4)

typedef struct hold {
  int64_t until; /* 0 once its client has left */
  int socket;
  void *subject;
} hold;

struct delays {
  void (*wake)(void *subject, bool has_left);
  pthread_t thread;
  pthread_mutex_t lock;
  int wake_pipe[2]; /* a pipe, since not every system can time a condition by a steady clock */
  int64_t next_look;
  size_t count;
  hold heap[]; /* the soonest first */
};

static void *take_soonest(delays *self) {
  hold *heap = self->heap, last = heap[--self->count];
  void *subject = heap[0].subject;
  size_t at = 0;
  for (size_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
    child += child + 1 < self->count && heap[child + 1].until < heap[child].until;
    if (last.until <= heap[child].until)
      break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return subject;
}

static void put(delays *self, size_t at, hold one) {
  for (; at > 0 && self->heap[(at - 1) / 2].until > one.until; at = (at - 1) / 2)
    self->heap[at] = self->heap[(at - 1) / 2];
  self->heap[at] = one;
}

/* libmicrohttpd does not watch a suspended connection. */
static void look_for_departed(delays *self) {
  for (size_t at = 0; at < self->count; at++) {
    hold one = self->heap[at];
    ssize_t waiting = recv(one.socket, &(char){0}, 1, MSG_PEEK);
    if (waiting == 0 || (waiting < 0 && errno != EAGAIN && errno != EINTR))
      put(self, at, (hold){0, one.socket, one.subject});
  }
}

/* Returns the milliseconds until the next is due, or -1. */
static int wake_due(delays *self) {
  pthread_mutex_lock(&self->lock);
  int64_t now = tidegate_steady_now();
  if (now >= self->next_look) {
    look_for_departed(self);
    self->next_look = now + LOOK_INTERVAL;
  }
  while (self->count > 0 && self->heap[0].until <= now) {
    bool has_left = !self->heap[0].until;
    self->wake(take_soonest(self), has_left);
  }
  int64_t next =
      self->count && self->heap[0].until < self->next_look ? self->heap[0].until : self->next_look;
  int wait = self->count > 0 ? (int)((next - now + 999) / 1000) : -1;
  pthread_mutex_unlock(&self->lock);
  return wait;
}

static void *run(void *context) {
  delays *self = context;
  struct pollfd wake_pipe = {.fd = self->wake_pipe[0], .events = POLLIN};
  char bytes[64];
  while (poll(&wake_pipe, 1, wake_due(self)) <= 0 || read(wake_pipe.fd, bytes, sizeof bytes) != 0) {
  }
  return NULL;
}

delays *delays_open(size_t capacity, void (*wake)(void *subject, bool has_left)) {
  delays *self = malloc(sizeof *self + capacity * sizeof(hold));
  if (!self)
    return NULL;
  *self = (delays){.wake = wake, .lock = PTHREAD_MUTEX_INITIALIZER};
  if (pipe(self->wake_pipe) == 0) {
    fcntl(self->wake_pipe[1], F_SETFL, O_NONBLOCK);
    if (pthread_create(&self->thread, NULL, run, self) == 0)
      return self;
    close(self->wake_pipe[0]);
    close(self->wake_pipe[1]);
  }
  free(self);
  return NULL;
}

void delays_add(delays *self, int64_t until, int socket, void *subject) {
  pthread_mutex_lock(&self->lock);
  put(self, self->count++, (hold){until, socket, subject});
  bool is_soonest = self->heap[0].subject == subject;
  pthread_mutex_unlock(&self->lock);
  if (is_soonest) {
    /* This fails only if the pipe is full, and then the thread is about to wake. */
    ssize_t written = write(self->wake_pipe[1], "", 1);
    (void)written;
  }
}

void delays_close(delays *self) {
  if (!self)
    return;
  close(self->wake_pipe[1]);
  pthread_join(self->thread, NULL);
  close(self->wake_pipe[0]);
  free(self);
}
