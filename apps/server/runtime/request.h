/* A request on its way through the server. Each connection has one, and reuses it. */
#ifndef TIDEGATE_SERVER_RUNTIME_REQUEST_H
#define TIDEGATE_SERVER_RUNTIME_REQUEST_H

#include <microhttpd.h>

#include "admin/admin.h"
#include "envoy/call.h"
#include "server/runtime/state.h"

#define REQUEST_MAX_HEADER_BYTES (32 << 10)
#define REQUEST_MAX_HEADERS 200
#define REQUEST_MAX_BODY (128 << 10)

typedef struct request request;

/* What the client sent. It lasts only as long as an endpoint's `read`. */
typedef struct request_head {
  const char *method, *path; /* the path is not decoded, and has no query */
  size_t header_count;
  tidegate_header headers[REQUEST_MAX_HEADERS];
} request_head;

typedef struct endpoint {
  /* Either replies, or returns true to go on. */
  bool (*read)(request *self, const request_head *head);
  /* Sets the request's task to its next call or query, or is false. It is asked again when that is
   * done. NULL for an endpoint that has `work` instead. */
  bool (*next)(request *self);
  /* Runs on the worker, so it touches nothing of the server's. */
  void (*work)(request *self);
  /* Replies. Not called if the work left an error in `status`. */
  void (*finish)(request *self);
} endpoint;

typedef enum request_stage {
  REQUEST_NONE,
  REQUEST_RECEIVING,
  REQUEST_RECEIVED,
  REQUEST_WORKING,
  REQUEST_HELD,
  REQUEST_ANSWERED
} request_stage;

struct request {
  /* Of the connection. */
  server *server;
  struct MHD_Connection *http;
  connection link;
  char peer[TIDEGATE_ADDRESS_SIZE]; /* "" for a Unix socket */
  bool peer_is_local;

  request_stage stage;
  generation *rules;
  const endpoint *endpoint;
  char *target; /* with its query, if it has one */
  char *body;
  size_t body_length;
  job job;
  int64_t started;

  /* For the work. */
  tidegate_client client;
  policy_match match;
  tidegate_admission *admission;
  tidegate_admission_step step;
  tidegate_task task;
  enum { NO_TASK, ADMISSION_TASK, OWN_TASK } task_kind; /* of the last */
  tidegate_call call;
  lease_call lease;
  envoy_call *envoy_call;
  const char *key_fault;
  bool has_items; /* it is an acquire of several, which its admission makes */
  admin_function *function;
  admin_request admin;
  json_t *document; /* the body that `admin` points into, and then the answer */

  /* From the work. */
  tidegate_status status;
  tidegate_error error;
  tidegate_result result;
  tidegate_outcome outcomes[TIDEGATE_MAX_CHARGES]; /* of the match's items */
  tidegate_figures figures[TIDEGATE_MAX_LIMITS];   /* of `call` */
  char *metrics;

  /* The reply. If there is no memory for one, the connection is closed instead. */
  struct MHD_Response *response;
  unsigned code;
  int64_t hold;         /* how long to wait before sending it */
  atomic_bool has_left; /* the client hung up meanwhile */
};

/* For `next`: takes the steps of the request's admission, and notes a delay in `hold`. */
bool request_next_step(request *self);

/* The last header of that name, or NULL. */
const char *request_header(const request_head *head, const char *name);

/* `type` may be NULL. The body is copied. */
void request_reply(request *self, unsigned code, const char *type, const char *body);
void request_reply_header(request *self, const char *name, const char *value);

/* These reply with application/problem+json, and return false for `read` to pass on. The second is
 * for a failed library call, described in `error`. It logs what is not the client's fault. */
__attribute__((format(printf, 3, 4))) bool request_refuse(request *self, unsigned code,
                                                          const char *format, ...);
bool request_fail(request *self);

/* Sets `outcomes` from the admission. False if it met no limit. */
bool request_take_outcomes(request *self);

/* Counts and logs the decision. */
void request_record(request *self);

#endif
