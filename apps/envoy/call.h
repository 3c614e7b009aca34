/* One ShouldRateLimit call, from its descriptors to their statuses. It does no I/O. */
#ifndef TIDEGATE_ENVOY_CALL_H
#define TIDEGATE_ENVOY_CALL_H

#include <jansson.h>

#include <tidegate.h>

#include "envoy.pb-c.h"
#include "envoy/config.h"

/* ---- limiters.c ---- */

/* A configuration's limits on a store, and those that calls bring as overrides. */

#define ENVOY_KEPT_OVERRIDES 4096 /* past these, the oldest of a few is closed to make room */

typedef struct envoy_limiter {
  tidegate_limiter *whole;
  tidegate_limiter *refundable; /* without any rolling window. It may be `whole`, or NULL */
  size_t users;                 /* of an override's */
  char terms[];                 /* of an override's: its rule, a space and its name */
} envoy_limiter;

typedef struct envoy_limiters {
  const envoy_config *files;
  tidegate_store *store;
  bool are_shadows; /* all of them */
  envoy_limiter *overrides[ENVOY_KEPT_OVERRIDES];
  envoy_limiter *own[]; /* by a limit's index. NULL for one that is unlimited */
} envoy_limiters;

/* The configuration and the store must outlast them. NULL on failure. */
envoy_limiters *envoy_limiters_open(const envoy_config *files, tidegate_store *store,
                                    bool as_shadows, tidegate_error *error);
/* NULL is allowed. */
void envoy_limiters_close(envoy_limiters *self);

/* See tidegate_limiter_announce. */
void envoy_limiters_announce(const envoy_limiters *self, bool is_in_use);

/* For one thread only. Release what it gives. NULL on failure. */
envoy_limiter *envoy_override_retain(envoy_limiters *self, const char *name, const char *rule,
                                     tidegate_error *error);
/* NULL is allowed. */
void envoy_limiter_release(envoy_limiter *self);

/* ---- call.c ---- */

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

/* ---- messages.c: messages from bytes or from JSON, and to JSON ---- */

#define ENVOY_MAX_MESSAGE (1 << 20)

/* These are for one thread, and what they give lasts until the next call of either. NULL on
 * failure, which is ERR_MEMORY for a message with too many parts. */
void *envoy_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t length,
                   tidegate_error *error);
void *envoy_from_json(const ProtobufCMessageDescriptor *type, json_t *json, tidegate_error *error);

/* NULL if memory runs out. */
json_t *envoy_to_json(const Envoy__Response *response);

#endif
