#include "workers.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct workers {
  void (*work)(void *subject);
  pthread_mutex_t lock;
  pthread_cond_t arrived;
  job *first, **end;
  size_t unfinished; /* jobs that wait or run */
  bool closing;
  size_t thread_count, most_threads;
  pthread_t threads[];
};

static void *run(void *context) {
  workers *self = context;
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
    self->unfinished--;
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

static void add_thread(workers *self) {
  self->thread_count += pthread_create(&self->threads[self->thread_count], NULL, run, self) == 0;
}

workers *workers_open(size_t most_threads, void (*work)(void *subject)) {
  workers *self = malloc(sizeof *self + most_threads * sizeof(pthread_t));
  if (!self)
    return NULL;
  *self = (workers){.work = work,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .arrived = PTHREAD_COND_INITIALIZER,
                    .end = &self->first,
                    .most_threads = most_threads};
  /* With this one, every job gets done even if no more can be started. */
  add_thread(self);
  if (self->thread_count > 0)
    return self;
  free(self);
  return NULL;
}

void workers_submit(workers *self, job *task) {
  task->next = NULL;
  pthread_mutex_lock(&self->lock);
  *self->end = task;
  self->end = &task->next;
  if (++self->unfinished > self->thread_count && self->thread_count < self->most_threads)
    add_thread(self);
  pthread_mutex_unlock(&self->lock);
  pthread_cond_signal(&self->arrived);
}

void workers_close(workers *self) {
  if (!self)
    return;
  pthread_mutex_lock(&self->lock);
  self->closing = true;
  pthread_cond_broadcast(&self->arrived);
  pthread_mutex_unlock(&self->lock);
  for (size_t i = 0; i < self->thread_count; i++)
    pthread_join(self->threads[i], NULL);
  free(self);
}
