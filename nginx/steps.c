/* Takes an admission's steps in nginx's event loop. A local store's calls are made at once, calls
 * to Redis go to the worker's transport, and a delay is a timer. */
#include "module.h"

/* A step that Redis has. It outlives the request until the admission has no more. */
typedef struct redis_call {
  tidegate_task task;
  bool is_busy;
  tidegate_admission *admission;
  request_context *context; /* NULL once the request has ended */
  tidegate_admission_step step;
} redis_call;

typedef struct request_timer {
  ngx_event_t event;
  request_context *context;
} request_timer;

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

/* ---- A delay ---- */

static void on_hold_over(ngx_event_t *event) {
  carry_on(((request_timer *)event)->context);
}

/* Few requests need a timer. Its data is the connection, which nginx's debug log reads. */
static void hold(request_context *self, int64_t delay) {
  ngx_connection_t *connection = self->request->connection;
  if (!self->hold && !(self->hold = ngx_palloc(self->request->pool, sizeof *self->hold))) {
    steps_fail(self, &(tidegate_error){TIDEGATE_ERR_MEMORY, "out of memory"});
    return;
  }
  *self->hold =
      (request_timer){{.handler = on_hold_over, .data = connection, .log = connection->log}, self};
  /* A timer counts from the start of this turn of the event loop, in whole milliseconds. */
  ngx_time_update();
  ngx_add_timer(&self->hold->event, (ngx_msec_t)(delay / 1000 + 2));
}

static bool is_held(const request_context *self) {
  return self && self->hold && self->hold->event.timer_set;
}

/* ---- On Redis ---- */

static void start_step(redis_call *call) {
  while (!call->is_busy && !is_held(call->context) &&
         tidegate_admission_next(call->admission, &call->step)) {
    if (call->step.action == TIDEGATE_ACTION_DELAY) {
      hold(call->context, call->step.sleep);
    } else {
      call->task.call = call->step.call;
      call->task.query = call->step.query;
      call->is_busy = true;
      redis_submit(&call->task);
    }
  }
}

static void finish_call(redis_call *call) {
  start_step(call);
  if (call->is_busy)
    return;
  tidegate_admission_close(call->admission);
  ngx_free(call);
}

static void on_step_done(tidegate_task *task) {
  redis_call *call = (redis_call *)task;
  call->is_busy = false;
  if (tidegate_admission_report(call->admission, &call->step, task->status, &task->result) &&
      call->context)
    steps_fail(call->context, &task->error);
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
    self->call->task.done = on_step_done;
    self->call->is_busy = false;
    self->call->admission = self->admission;
    self->call->context = self;
  }
  start_step(self->call);
  return self->call->is_busy;
}

/* ---- On any store ---- */

ngx_int_t steps_take(request_context *self) {
  if (self->settings->is_remote)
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
    ngx_del_timer(&self->hold->event);
  tidegate_admission_end(self->admission);
  if (self->call) {
    self->call->context = NULL;
    finish_call(self->call);
    return;
  }
  if (!self->settings->is_remote)
    tidegate_admission_perform(self->admission, &(int64_t){0}, NULL);
  tidegate_admission_close(self->admission);
}
