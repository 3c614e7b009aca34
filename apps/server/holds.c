#include "holds.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <tidegate.h>
#include <unistd.h>

typedef struct hold {
  int64_t until;
  void *subject;
} hold;

struct holds {
  void (*wake)(void *subject);
  pthread_t thread;
  pthread_mutex_t lock;
  int bell[2]; /* a pipe, since not every system can time a condition by a steady clock */
  size_t count;
  hold heap[]; /* the soonest first */
};

static void *take_soonest(holds *self) {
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

/* Returns the milliseconds until the next is due, or -1. */
static int wake_due(holds *self) {
  pthread_mutex_lock(&self->lock);
  int64_t now = tidegate_steady_now();
  while (self->count > 0 && self->heap[0].until <= now)
    self->wake(take_soonest(self));
  int wait = self->count > 0 ? (int)((self->heap[0].until - now + 999) / 1000) : -1;
  pthread_mutex_unlock(&self->lock);
  return wait;
}

static void *run(void *context) {
  holds *self = context;
  struct pollfd bell = {.fd = self->bell[0], .events = POLLIN};
  char rings[64];
  while (poll(&bell, 1, wake_due(self)) <= 0 || read(bell.fd, rings, sizeof rings) != 0) {
  }
  return NULL;
}

holds *holds_open(size_t capacity, void (*wake)(void *subject)) {
  holds *self = malloc(sizeof *self + capacity * sizeof(hold));
  if (!self)
    return NULL;
  *self = (holds){.wake = wake, .lock = PTHREAD_MUTEX_INITIALIZER};
  if (pipe(self->bell) == 0) {
    fcntl(self->bell[1], F_SETFL, O_NONBLOCK);
    if (pthread_create(&self->thread, NULL, run, self) == 0)
      return self;
    close(self->bell[0]);
    close(self->bell[1]);
  }
  free(self);
  return NULL;
}

void holds_add(holds *self, int64_t until, void *subject) {
  pthread_mutex_lock(&self->lock);
  size_t at = self->count++;
  for (; at > 0 && self->heap[(at - 1) / 2].until > until; at = (at - 1) / 2)
    self->heap[at] = self->heap[(at - 1) / 2];
  self->heap[at] = (hold){until, subject};
  pthread_mutex_unlock(&self->lock);
  if (at == 0) {
    /* This fails only if the pipe is full, and then the bell is ringing already. */
    ssize_t written = write(self->bell[1], "", 1);
    (void)written;
  }
}

void holds_close(holds *self) {
  if (!self)
    return;
  close(self->bell[1]);
  pthread_join(self->thread, NULL);
  close(self->bell[0]);
  free(self);
}
