#include "server/runtime/worker.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct worker {
  void (*work)(void *subject);
  pthread_mutex_t lock;
  pthread_cond_t arrived;
  job *first, **end;
  bool closing;
  pthread_t thread;
};

static void *run(void *context) {
  worker *self = context;
  pthread_mutex_lock(&self->lock);
  while (self->first || !self->closing) {
    job *task = self->first;
    if (!task) {
      pthread_cond_wait(&self->arrived, &self->lock);
      continue;
    }
    self->first = task->next;
    if (!self->first)
      self->end = &self->first;
    pthread_mutex_unlock(&self->lock);
    self->work(task->subject);
    pthread_mutex_lock(&self->lock);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

worker *worker_open(void (*work)(void *subject)) {
  worker *self = malloc(sizeof *self);
  if (!self)
    return NULL;
  *self = (worker){work, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .end = &self->first};
  if (pthread_create(&self->thread, NULL, run, self) == 0)
    return self;
  free(self);
  return NULL;
}

void worker_submit(worker *self, job *task) {
  task->next = NULL;
  pthread_mutex_lock(&self->lock);
  *self->end = task;
  self->end = &task->next;
  pthread_mutex_unlock(&self->lock);
  pthread_cond_signal(&self->arrived);
}

void worker_close(worker *self) {
  if (!self)
    return;
  pthread_mutex_lock(&self->lock);
  self->closing = true;
  pthread_cond_signal(&self->arrived);
  pthread_mutex_unlock(&self->lock);
  pthread_join(self->thread, NULL);
  free(self);
}
