/* Takes an admission's steps in nginx's event loop. A local store's calls are made at once, calls
 * to Redis go to a thread, and a delay is a timer. */
#include "module.h"

/* A step that a thread carries out. It outlives the request until the admission has no more. */
typedef struct redis_call {
  work work;
  const main_settings *settings;
  tidegate_admission *admission;
  request_context *context; /* NULL once the request has ended */
  tidegate_status status;
  tidegate_result result;
  tidegate_error error;
  tidegate_admission_step step;
} redis_call;

typedef struct request_timers {
  request_context *context;
  ngx_event_t hold, renewal;
} request_timers;

void steps_fail(request_context *self, const tidegate_error *error) {
  self->failure = error->status;
  /* A key that cannot be used is the client's fault, as a malformed request is. */
  ngx_uint_t level = error->status == TIDEGATE_ERR_KEY ? NGX_LOG_INFO : NGX_LOG_ERR;
  ngx_log_error(level, self->request->connection->log, 0, "tidegate: %s", error->message);
}

/* Takes more steps, and runs the phases of a request that was waiting for them. */
static void carry_on(request_context *self) {
  if (steps_take(self) != NGX_OK || self->stage != REQUEST_DECIDING)
    return;
  ngx_http_request_t *r = self->request;
  ngx_connection_t *connection = r->connection;
  ngx_http_set_log_request(connection->log, r);
  r->read_event_handler = ngx_http_block_reading;
  r->write_event_handler = ngx_http_core_run_phases;
  ngx_http_core_run_phases(r);
  ngx_http_run_posted_requests(connection);
}

/* ---- Timers ---- */

static void on_hold_over(ngx_event_t *timer) {
  carry_on(((request_timers *)((char *)timer - offsetof(request_timers, hold)))->context);
}

static void on_renewal(ngx_event_t *timer) {
  request_context *self =
      ((request_timers *)((char *)timer - offsetof(request_timers, renewal)))->context;
  tidegate_admission_renew(self->admission);
  carry_on(self);
}

/* Few requests need timers. A timer's data is the connection, which nginx's debug log reads. */
static request_timers *timers_of(request_context *self) {
  ngx_connection_t *connection = self->request->connection;
  if (!self->timers && (self->timers = ngx_palloc(self->request->pool, sizeof *self->timers)))
    *self->timers =
        (request_timers){self,
                         {.handler = on_hold_over, .data = connection, .log = connection->log},
                         {.handler = on_renewal, .data = connection, .log = connection->log}};
  if (!self->timers)
    steps_fail(self, &(tidegate_error){TIDEGATE_ERR_MEMORY, "out of memory"});
  return self->timers;
}

static void hold(request_context *self, int64_t delay) {
  if (!timers_of(self))
    return;
  /* A timer counts from the start of this turn of the event loop, in whole milliseconds. */
  ngx_time_update();
  ngx_add_timer(&self->timers->hold, (ngx_msec_t)(delay / 1000 + 2));
}

static bool is_held(const request_context *self) {
  return self && self->timers && self->timers->hold.timer_set;
}

static void keep_permits(request_context *self) {
  if (self->state->holds_permits && timers_of(self) && !self->timers->renewal.timer_set)
    ngx_add_timer(&self->timers->renewal,
                  (ngx_msec_t)(tidegate_store_permit_ttl(self->settings->store) / 3000));
}

/* ---- On Redis ---- */

static void perform_step(work *job) {
  redis_call *call = (redis_call *)job;
  call->status = call->step.call ? tidegate_perform(call->step.call, &call->result, &call->error)
                                 : tidegate_ask(call->step.query, &call->result, &call->error);
}

static void report_step(redis_call *call) {
  if (tidegate_admission_report(call->admission, &call->step, call->status, &call->result) &&
      call->context)
    steps_fail(call->context, &call->error);
}

static void start_step(redis_call *call) {
  while (!call->work.is_busy &&
         (is_held(call->context) ? tidegate_admission_next_for_permits
                                 : tidegate_admission_next)(call->admission, &call->step)) {
    if (call->step.action == TIDEGATE_ACTION_DELAY) {
      hold(call->context, call->step.sleep);
    } else if (work_start(call->settings, &call->work) != NGX_AGAIN) {
      call->error = (tidegate_error){TIDEGATE_ERR_SYSTEM, "nginx's thread pool is full"};
      call->status = call->error.status;
      report_step(call);
    }
  }
}

static void finish_call(redis_call *call) {
  start_step(call);
  if (call->work.is_busy)
    return;
  tidegate_admission_close(call->admission);
  ngx_free(call);
}

static void on_step_done(work *job) {
  redis_call *call = (redis_call *)job;
  report_step(call);
  if (call->context)
    carry_on(call->context);
  else
    finish_call(call);
}

static bool is_asking_redis(request_context *self) {
  if (!self->call) {
    if (!(self->call = ngx_alloc(sizeof *self->call, self->request->connection->log))) {
      steps_fail(self, &(tidegate_error){TIDEGATE_ERR_MEMORY, "out of memory"});
      return false;
    }
    self->call->work = (work){.run = perform_step, .done = on_step_done};
    self->call->settings = self->settings;
    self->call->admission = self->admission;
    self->call->context = self;
  }
  start_step(self->call);
  keep_permits(self);
  return self->call->work.is_busy;
}

/* ---- On any store ---- */

ngx_int_t steps_take(request_context *self) {
  if (self->settings->threads)
    return is_asking_redis(self) || is_held(self) ? NGX_AGAIN : NGX_OK;
  int64_t delay;
  tidegate_error error;
  if (tidegate_admission_perform(self->admission, &delay, &error) != TIDEGATE_OK)
    steps_fail(self, &error);
  if (delay)
    hold(self, delay);
  return is_held(self) ? NGX_AGAIN : NGX_OK;
}

void steps_finish(request_context *self) {
  if (is_held(self))
    ngx_del_timer(&self->timers->hold);
  if (self->timers && self->timers->renewal.timer_set)
    ngx_del_timer(&self->timers->renewal);
  tidegate_admission_end(self->admission);
  if (self->call) {
    self->call->context = NULL;
    finish_call(self->call);
    return;
  }
  if (!self->settings->threads)
    tidegate_admission_perform(self->admission, &(int64_t){0}, NULL);
  tidegate_admission_close(self->admission);
}
