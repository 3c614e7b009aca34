/* What the files of the nginx module share. */
#ifndef NGINX_MODULE_H
#define NGINX_MODULE_H

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#include "policy/policy.h"

extern ngx_module_t ngx_http_tidegate_module;

/* A tidegate_policy or a tidegate_limit. */
typedef struct directive {
  struct directive *next; /* in the whole configuration */
  config *settings;
  bool is_file, is_after_auth;
  ngx_http_complex_value_t *key; /* or NULL */
  /* Where it stands, if it has no name. `server` is NULL in the http block. */
  const ngx_http_core_srv_conf_t *server;
  const ngx_http_core_loc_conf_t *location;
  bool is_used[2];     /* as it is, and as a shadow */
  policy *policies[2]; /* likewise */
} directive;

#define MOST_WATCHED 16

typedef struct main_settings {
  ngx_str_t url;
  ngx_int_t ipv6_prefix;
  directive *directives;
  tidegate_store *store; /* NULL if the module is not in use */
  bool is_remote, has_metrics;
  ngx_http_handler_pt watched[MOST_WATCHED]; /* other modules' handlers: see response.c */
} main_settings;

typedef struct location_settings {
  directive *file;     /* or NULL */
  ngx_array_t *limits; /* of pointers to directives, or NULL */
  ngx_flag_t shadow, headers;
  ngx_msec_t timeout;
} location_settings;

/* ---- store.c ---- */

/* Opens the store and each directive's policies. The master does, so that workers need no rights.
 */
ngx_int_t store_open(ngx_conf_t *cf, main_settings *settings);

/* Starts a worker's timer, and its transport if the store is Redis. */
ngx_int_t store_start_tending(ngx_cycle_t *cycle);

/* ---- redis.c ---- */

ngx_int_t redis_start(tidegate_store *store, ngx_log_t *log);
void redis_stop(ngx_cycle_t *cycle);

/* The task is done in a later event. */
void redis_submit(tidegate_task *task);

/* ---- request.c ---- */

#define MOST_STATUSES 8

/* What the module knows of a request or subrequest, through all its internal redirects. */
typedef struct request_context {
  ngx_http_request_t *request;
  const main_settings *settings;
  tidegate_client client;
  tidegate_admission *admission;
  const tidegate_admission_state *state;
  enum { REQUEST_GOES_ON, REQUEST_DECIDING, REQUEST_REFUSED } stage;
  tidegate_status failure;
  policy_standing standing;
  int64_t began_deciding, time_deciding; /* only if there are metrics */
  ngx_array_t met; /* of pointers to directives. The main request has its subrequests' too */
  struct request_context *denied_subrequest; /* of its authentication */

  /* For answer.c. */
  ngx_table_elt_t *headers[12];
  size_t header_count;

  /* For response.c. */
  bool is_authenticating, has_run, was_challenged, has_other_error;
  ngx_uint_t upstreams_noted;
  size_t status_count;
  int statuses[MOST_STATUSES]; /* from authentication, which may yet pass under `satisfy any` */

  /* For steps.c. */
  struct redis_call *call;
  struct request_timer *hold;
} request_context;

/* The handlers of the phases before and after authentication. */
ngx_int_t request_limit(ngx_http_request_t *r);
ngx_int_t request_limit_after_auth(ngx_http_request_t *r);

/* ---- steps.c ---- */

/* Takes the admission's steps. After NGX_AGAIN, a request that is being decided has its phases run
 * again once it is. */
ngx_int_t steps_take(request_context *self);

/* For the end of the request. It takes the last steps, and closes the admission. */
void steps_finish(request_context *self);

/* Logs why the request cannot be decided, and sets its `failure`. */
void steps_fail(request_context *self, const tidegate_error *error);

/* ---- response.c ---- */

/* Starts to follow how requests are answered. */
void response_watch(ngx_conf_t *cf, main_settings *settings);

/* Tells the admission what became of the request in the location that it has left. */
void response_note_statuses(request_context *self);

/* Tells it of the response. `status` is 0 if there is none. */
void response_report(request_context *self, int status);

/* The cleanup of the request's pool, which ends its admission. */
void context_close(void *data);

/* NULL if the request has met no limit. */
request_context *context_of(const ngx_http_request_t *r);

/* ---- metrics.c ---- */

char *metrics_set_handler(ngx_conf_t *cf, ngx_command_t *command, void *data);
ngx_int_t metrics_open(ngx_conf_t *cf, const main_settings *settings);

/* For the end of a request. */
void metrics_count(const request_context *self);

/* ---- answer.c, variables.c ---- */

/* Gives the response the headers of what `decided` has decided, and denies the request if that is a
 * denial. Returns what the phase's handler should. */
ngx_int_t answer_request(request_context *self, const request_context *decided);

ngx_int_t variables_add(ngx_conf_t *cf);

#endif
