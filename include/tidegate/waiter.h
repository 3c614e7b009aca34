/* Waiting in an event loop, or with a way to give up. Include <tidegate.h> for this. */
#ifndef TIDEGATE_WAITER_H
#define TIDEGATE_WAITER_H

/* Takes the items if they fit now, on a local store, and nobody in the process is waiting. That
 * spares most calls a waiter. False says that nothing was taken, and that a waiter must decide.
 * `figures` is as in tidegate_call. */
TIDEGATE_API bool tidegate_acquire_if_free(const tidegate_item *items, size_t count,
                                           tidegate_figures *figures, tidegate_result *result);

/* A place in the process's line for a key, which never blocks and does no I/O. Its owner asks for
 * the next step and carries it out until the step is DONE. One thread at a time may use it. */
typedef struct tidegate_waiter tidegate_waiter;

typedef struct tidegate_waiter_options {
  size_t size;
  int64_t timeout;
  /* Cuts short the present or next SLEEP. It is called from inside other waiters' functions, on
   * their threads, with the line locked, so it must only send a signal. Required. */
  void (*wake)(void *context);
  void *context;
  /* The event loop that drives this waiter, or NULL for a thread of its own. The waiters of a loop
   * that has stopped for a second are passed by those of other loops and threads. */
  const void *loop;
  tidegate_figures *figures; /* as in tidegate_call, for the final result */
  tidegate_permit *permit;   /* for rules with a cap. It is held if the final result is allowed */
  int priority;              /* it goes ahead of the process's waiters that have a lower one */
} tidegate_waiter_options;

typedef enum tidegate_step_kind {
  TIDEGATE_STEP_CALL,  /* perform `call`, then tell tidegate_waiter_report */
  TIDEGATE_STEP_SLEEP, /* for `sleep`, which may be TIDEGATE_FOREVER, or until woken */
  TIDEGATE_STEP_DONE   /* `result` is the answer, unless the waiter gave up */
} tidegate_step_kind;

/* The pointers are valid until the waiter is next used. */
typedef struct tidegate_step {
  tidegate_step_kind kind;
  const tidegate_call *call;
  int64_t sleep;
  const tidegate_result *result;
} tidegate_step;

/* The clock to give waiters as `now`. It is steady, and its origin is arbitrary. */
TIDEGATE_API int64_t tidegate_steady_now(void);

/* Joins the line. The items and their keys are copied. NULL on failure. */
TIDEGATE_API tidegate_waiter *tidegate_waiter_open(const tidegate_item *items, size_t count,
                                                   const tidegate_waiter_options *options,
                                                   int64_t now, tidegate_error *error);
TIDEGATE_API tidegate_step tidegate_waiter_next(tidegate_waiter *waiter, int64_t now);

/* Reports the outcome of a CALL step. NULL says that the call failed, and gives up. */
TIDEGATE_API void tidegate_waiter_report(tidegate_waiter *waiter, const tidegate_result *result,
                                         int64_t now);

/* The waiter's turn passes to the next in line or is handed back, so go on to DONE: there may be
 * a CALL step, but no SLEEP. A call under way must still be reported. */
TIDEGATE_API void tidegate_waiter_give_up(tidegate_waiter *waiter);

/* Allowed at any step. Before DONE, a turn that cannot be passed on lapses. NULL is allowed. */
TIDEGATE_API void tidegate_waiter_close(tidegate_waiter *waiter);

#endif
