/* A decision's dealings with the store, one at a time: deciding, renewing, and settling. */
#include "module.h"

/* One is kept for the next request, since a charge is too large for malloc to be quick with. */
static charge *spare;

static void run_steps(work *job) {
  charge *self = (charge *)job;
  tidegate_error later;
  tidegate_status status = policy_run(&self->decision, self->is_decided ? &later : &self->error);
  self->status = self->is_decided ? self->status : status;
}

static ngx_int_t start_steps(charge *self) {
  return policy_is_done(&self->decision) ? NGX_OK : work_start(self->settings, &self->work);
}

static void resume(ngx_http_request_t *r) {
  ngx_connection_t *connection = r->connection;
  ngx_http_set_log_request(connection->log, r);
  r->read_event_handler = ngx_http_block_reading;
  r->write_event_handler = ngx_http_core_run_phases;
  ngx_http_core_run_phases(r);
  ngx_http_run_posted_requests(connection);
}

static void on_hold_over(ngx_event_t *timer);
static void on_renewal(ngx_event_t *timer);

/* Few requests need the timers, so the rest do not touch their memory. A timer's data is the
 * connection, which nginx's debug log reads. */
static void set_timer(charge *self, ngx_event_t *timer, int64_t milliseconds) {
  if (!self->has_timers) {
    ngx_connection_t *connection = self->request->connection;
    self->hold = (ngx_event_t){.handler = on_hold_over, .data = connection, .log = connection->log};
    self->renewal = self->hold;
    self->renewal.handler = on_renewal;
    self->has_timers = true;
  }
  if (!timer->timer_set)
    ngx_add_timer(timer, (ngx_msec_t)milliseconds);
}

/* Does what was asked of it meanwhile, and frees it if that is all. */
static void carry_on(charge *self) {
  self->is_decided = true;
  while (!self->work.is_busy && self->next != TO_DO_NOTHING) {
    if (self->next == TO_RENEW)
      policy_renew(&self->decision);
    else if (self->next == TO_UNDO)
      policy_undo(&self->decision);
    else
      policy_end(&self->decision, self->statuses, self->status_count);
    self->next = TO_DO_NOTHING;
    start_steps(self);
  }
  if (self->work.is_busy)
    return;
  if (!self->request) {
    if (spare)
      policy_match_release(&spare->match);
    ngx_free(spare);
    spare = self;
  } else if (self->settings->threads && self->decision.holds_permits && !self->is_settled) {
    set_timer(self, &self->renewal, tidegate_store_permit_ttl(self->settings->store) / 3000);
  }
}

static void on_steps_done(work *job) {
  charge *self = (charge *)job;
  ngx_http_request_t *waiting = self->is_decided ? NULL : self->request;
  carry_on(self);
  if (waiting)
    resume(waiting);
}

static void on_renewal(ngx_event_t *timer) {
  charge *self = (charge *)((char *)timer - offsetof(charge, renewal));
  self->next = TO_RENEW;
  carry_on(self);
}

static void on_hold_over(ngx_event_t *timer) {
  resume(((charge *)((char *)timer - offsetof(charge, hold)))->request);
}

charge *charge_open(const main_settings *settings, ngx_http_request_t *r) {
  charge *self = spare ? spare : ngx_alloc(sizeof *self, r->connection->log);
  if (!self)
    return NULL;
  self->match.text = spare ? spare->match.text : NULL;
  spare = NULL;
  self->work.is_busy = false;
  self->work.run = run_steps;
  self->work.done = on_steps_done;
  self->settings = settings;
  self->request = r;
  self->next = TO_DO_NOTHING;
  self->is_decided = false;
  self->is_settled = true; /* until there is a decision */
  self->has_timers = false;
  self->status = TIDEGATE_OK;
  return self;
}

ngx_int_t charge_decide(charge *self, int64_t timeout) {
  policy_begin(&self->decision, &self->match, timeout);
  self->is_settled = false;
  ngx_int_t status = start_steps(self);
  if (status != NGX_AGAIN)
    carry_on(self);
  return status;
}

void charge_hold(charge *self, int64_t delay) {
  /* A timer counts from the start of this turn of the event loop, in whole milliseconds. */
  ngx_time_update();
  set_timer(self, &self->hold, delay / 1000 + 2);
}

static void settle(charge *self, bool is_undone) {
  if (self->has_timers && self->hold.timer_set)
    ngx_del_timer(&self->hold);
  if (self->has_timers && self->renewal.timer_set)
    ngx_del_timer(&self->renewal);
  if (!self->is_settled)
    self->next = is_undone ? TO_UNDO : TO_END;
  self->is_settled = true;
  if (!self->work.is_busy)
    carry_on(self);
}

void charge_undo(charge *self) {
  settle(self, true);
}

void charge_close(charge *self, const int *statuses, size_t count) {
  for (size_t i = 0; i < count; i++)
    self->statuses[i] = statuses[i];
  self->status_count = count;
  self->request = NULL;
  settle(self, false);
}
