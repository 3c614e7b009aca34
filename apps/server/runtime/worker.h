/* One thread for the work that may take long, such as an operator's calls. */
#ifndef TIDEGATE_SERVER_RUNTIME_WORKER_H
#define TIDEGATE_SERVER_RUNTIME_WORKER_H

typedef struct worker worker;

typedef struct job {
  struct job *next;
  void *subject;
} job;

/* NULL on failure. */
worker *worker_open(void (*work)(void *subject));

/* Jobs are done in the order they came. `task` must last until its work starts. */
void worker_submit(worker *self, job *task);

/* Finishes every job first. NULL is allowed. */
void worker_close(worker *self);

#endif
