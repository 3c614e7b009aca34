/* One ShouldRateLimit call, from its descriptors to their statuses. It does no I/O. */
#ifndef TIDEGATE_ENVOY_CALL_H
#define TIDEGATE_ENVOY_CALL_H

#include "envoy/limiters.h"

#define ENVOY_MAX_DESCRIPTORS 64

typedef struct envoy_call envoy_call;

/* The request is not kept. NULL on failure, which is ERR_MEMORY if it is past a bound. */
envoy_call *envoy_call_open(envoy_limiters *limiters, const Envoy__Request *request,
                            tidegate_error *error);

/* NULL is allowed. */
void envoy_call_close(envoy_call *self);

/* Takes what the task has given, unless this is the first time, and sets it to the next call or
 * query. False if there is none. */
bool envoy_call_next(envoy_call *self, tidegate_task *task);

/* It points into itself and into the call. */
typedef struct envoy_answer {
  Envoy__Response response;

  /* For the metrics and the log. */
  tidegate_result result;
  const char *address; /* the client's, or "" */
  const char *fault;   /* of the store, for which the call was denied. Or NULL */
  size_t count;        /* of the limits that it met */
  const char *labels[ENVOY_MAX_DESCRIPTORS];
  tidegate_outcome outcomes[ENVOY_MAX_DESCRIPTORS];

  Envoy__Status *statuses[ENVOY_MAX_DESCRIPTORS];
  struct envoy_status {
    Envoy__Status status;
    Envoy__Limit limit;
    Envoy__Number multiplier;
    Envoy__Duration reset;
  } parts[ENVOY_MAX_DESCRIPTORS];
} envoy_answer;

void envoy_call_answer(const envoy_call *self, envoy_answer *answer);

#endif
