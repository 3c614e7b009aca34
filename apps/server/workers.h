/* Threads for calls that may block. They are started as they are needed. */
#ifndef TIDEGATE_SERVER_WORKERS_H
#define TIDEGATE_SERVER_WORKERS_H

#include <stddef.h>

typedef struct workers workers;

typedef struct job {
  struct job *next;
  void *subject;
} job;

/* NULL on failure. */
workers *workers_open(size_t most_threads, void (*work)(void *subject));

/* Jobs start in the order they came. `task` must last until its work starts. */
void workers_submit(workers *self, job *task);

/* Finishes every job first. NULL is allowed. */
void workers_close(workers *self);

#endif
