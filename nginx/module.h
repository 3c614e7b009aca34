/* What the files of the nginx module share. */
#ifndef NGINX_MODULE_H
#define NGINX_MODULE_H

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>
#if (NGX_THREADS)
#include <ngx_thread_pool.h>
#endif

#include "policy/policy.h"

extern ngx_module_t ngx_http_tidegate_module;

/* A tidegate_policy or a tidegate_limit. */
typedef struct directive {
  struct directive *next; /* in the whole configuration */
  config *settings;
  bool is_file;
  ngx_http_complex_value_t *key; /* or NULL */
  /* Where it stands, if it has no name. `server` is NULL in the http block. */
  const ngx_http_core_srv_conf_t *server;
  const ngx_http_core_loc_conf_t *location;
  bool is_used[2];     /* as it is, and as a shadow */
  policy *policies[2]; /* likewise */
} directive;

typedef struct main_settings {
  ngx_str_t url;
  ngx_int_t ipv6_prefix;
  directive *directives;
  tidegate_store *store; /* NULL if the module is not in use */
  void *threads;         /* nginx's pool, for Redis */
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

/* Starts a worker's timer. */
ngx_int_t store_start_tending(ngx_cycle_t *cycle);

/* ---- work.c ---- */

/* Something that may wait for Redis. All zeros is idle. */
typedef struct work {
  bool is_busy;
  void (*run)(struct work *self);  /* on any thread */
  void (*done)(struct work *self); /* on the worker's own, unless `run` was at once */
#if (NGX_THREADS)
  ngx_thread_task_t task;
#endif
} work;

/* NGX_OK if it was run at once, NGX_AGAIN if a thread has it, or NGX_ERROR. */
ngx_int_t work_start(const main_settings *settings, work *self);

ngx_int_t work_prepare(ngx_conf_t *cf, main_settings *settings);

/* ---- charge.c ---- */

#define MOST_STATUSES 8

/* The limits that a request met in one location. It outlives the request until it is settled. */
typedef struct charge {
  work work;
  const main_settings *settings;
  struct charge *earlier;
  ngx_http_request_t *request; /* NULL once that has ended */
  enum { TO_DO_NOTHING, TO_RENEW, TO_END, TO_UNDO } next;
  bool is_decided, is_settled, has_timers;
  size_t status_count;
  int statuses[MOST_STATUSES];
  tidegate_status status;
  tidegate_client client;
  policy_match match;
  policy_decision decision;
  tidegate_error error;
  ngx_event_t hold, renewal;
} charge;

/* NULL if memory runs out. */
charge *charge_open(const main_settings *settings, ngx_http_request_t *r);

/* Decides the match. After NGX_AGAIN, the request's phases are run again once it has. */
ngx_int_t charge_decide(charge *self, int64_t timeout);

/* Runs the request's phases again after that long. */
void charge_hold(charge *self, int64_t delay);

/* Refunds and releases all that it took. */
void charge_undo(charge *self);

/* For the end of the request, which had these statuses. It frees itself. */
void charge_close(charge *self, const int *statuses, size_t count);

/* ---- request.c ---- */

/* What the module knows of a request, through all its internal redirects. */
typedef struct visit {
  ngx_http_request_t *request;
  charge *last;
  const charge *shown; /* whose headers the response has */
  ngx_table_elt_t *headers[12];
  size_t header_count;
  ngx_array_t met;       /* of pointers to directives */
  ngx_uint_t met_before; /* the present location */
  enum { VISIT_GOES_ON, VISIT_DECIDING, VISIT_HELD, VISIT_REFUSED } stage;
  int64_t delay;
} visit;

/* NULL if the request has not come to the module. */
visit *visit_of(ngx_http_request_t *r);

ngx_int_t request_handle(ngx_http_request_t *r);

/* ---- answer.c, variables.c ---- */

/* Gives the response the last charge's headers if it is allowed, and otherwise denies the request.
 * Returns what the phase's handler should. */
ngx_int_t answer_request(visit *self);

ngx_int_t variables_add(ngx_conf_t *cf);

#endif
