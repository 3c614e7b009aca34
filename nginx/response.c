/* Tells a request's admission how it was answered: by authentication, by an upstream, and in the
 * end. An error page can replace any of those statuses, and nginx does not keep the one replaced.
 */
#include "module.h"

static ngx_http_output_header_filter_pt next_header_filter;

static void note(request_context *self, int status, bool is_from_authentication) {
  self->has_other_error |= status >= NGX_HTTP_BAD_REQUEST;
  tidegate_admission_note_status(self->admission, status, is_from_authentication && !self->has_run);
  self->has_run |= !is_from_authentication;
}

void response_note_statuses(request_context *self) {
  const ngx_array_t *upstreams = self->request->upstream_states;
  for (; upstreams && self->upstreams_noted < upstreams->nelts; self->upstreams_noted++)
    note(self, (int)((ngx_http_upstream_state_t *)upstreams->elts)[self->upstreams_noted].status,
         false);
  for (size_t i = 0; i < self->status_count; i++)
    note(self, self->statuses[i], true);
  self->status_count = 0;
}

void response_report(request_context *self, int status) {
  if (!self->state->needs_response)
    return;
  response_note_statuses(self);
  if (self->was_challenged && !self->has_other_error)
    tidegate_admission_judge(self->admission, TIDEGATE_EVERY_CHARGE, TIDEGATE_SUCCESS);
  bool is_early = self->is_authenticating || self->stage == REQUEST_DECIDING;
  tidegate_admission_respond(
      self->admission, &(tidegate_response){.size = sizeof(tidegate_response),
                                            .status = status,
                                            .is_before_endpoint = is_early && !self->has_run});
}

/* Whether auth_basic has asked for a password that the client had not sent, so that nothing was
 * guessed. Under `satisfy any`, another handler may have been given a guess. */
static bool is_challenge(const request_context *self, int status) {
  const ngx_http_request_t *r = self->request;
  const ngx_http_core_loc_conf_t *location = ngx_http_get_module_loc_conf(r, ngx_http_core_module);
  const ngx_table_elt_t *asks = r->headers_out.www_authenticate;
  return status == NGX_HTTP_UNAUTHORIZED && !self->status_count && !r->headers_in.authorization &&
         location->satisfy == NGX_HTTP_SATISFY_ALL && asks && asks->value.len >= strlen("Basic") &&
         ngx_strncmp(asks->value.data, "Basic", strlen("Basic")) == 0;
}

static void note_own_status(request_context *self, int status) {
  if (!self->is_authenticating) {
    note(self, status, false);
  } else if (is_challenge(self, status)) {
    self->was_challenged = true;
    note(self, 0, true);
  } else if (self->status_count < MOST_STATUSES) {
    self->statuses[self->status_count++] = status;
  }
}

static void note_subrequest_status(const ngx_http_request_t *r, int status) {
  request_context *parent = r->parent ? context_of(r->parent) : NULL;
  if (parent && parent->is_authenticating && !parent->denied_subrequest &&
      parent->status_count < MOST_STATUSES)
    parent->statuses[parent->status_count++] = status;
}

static ngx_int_t filter_header(ngx_http_request_t *r) {
  note_subrequest_status(r, (int)r->headers_out.status);
  request_context *self = context_of(r);
  if (self && self->state->needs_response) {
    response_report(self, (int)r->headers_out.status);
    steps_take(self);
  }
  return next_header_filter(r);
}

/* ---- The statuses that other modules' handlers return ---- */

static ngx_int_t refuse_for_subrequest(request_context *self) {
  self->stage = REQUEST_REFUSED;
  response_note_statuses(self);
  tidegate_admission_refund(self->admission);
  steps_take(self);
  return answer_request(self, self->denied_subrequest);
}

static ngx_int_t watch(ngx_http_request_t *r, size_t number) {
  const main_settings *settings = ngx_http_get_module_main_conf(r, ngx_http_tidegate_module);
  ngx_int_t status = settings->watched[number](r);
  /* After the others, the request goes on, or may be gone. */
  if (status != NGX_OK && status < NGX_HTTP_BAD_REQUEST)
    return status;
  request_context *self = context_of(r);
  if (self && self->stage == REQUEST_GOES_ON && self->denied_subrequest)
    return refuse_for_subrequest(self);
  if (status != NGX_OK && self && self->stage == REQUEST_GOES_ON)
    note_own_status(self, (int)status);
  if (status != NGX_OK)
    note_subrequest_status(r, (int)status);
  return status;
}

/* Each handler gets a function of its own, since some modules reorder handlers as they run. */
#define WATCHERS(X)                                                                                \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE_WATCHER(number)                                                                     \
  static ngx_int_t watch_##number(ngx_http_request_t *r) {                                         \
    return watch(r, number);                                                                       \
  }
#define NAME_WATCHER(number) watch_##number,
WATCHERS(DEFINE_WATCHER)

void response_watch(ngx_conf_t *cf, main_settings *settings) {
  static const ngx_http_handler_pt watchers[MOST_WATCHED] = {WATCHERS(NAME_WATCHER)};
  static const ngx_http_phases phases[] = {NGX_HTTP_ACCESS_PHASE, NGX_HTTP_PRECONTENT_PHASE,
                                           NGX_HTTP_REWRITE_PHASE, NGX_HTTP_CONTENT_PHASE};
  ngx_http_core_main_conf_t *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
  size_t count = 0;
  for (size_t i = 0; i < sizeof phases / sizeof *phases; i++) {
    const ngx_array_t *handlers = &core->phases[phases[i]].handlers;
    for (size_t j = 0; j < handlers->nelts && count < MOST_WATCHED; j++, count++) {
      ngx_http_handler_pt *handler = (ngx_http_handler_pt *)handlers->elts + j;
      settings->watched[count] = *handler;
      *handler = watchers[count];
    }
  }
  next_header_filter = ngx_http_top_header_filter;
  ngx_http_top_header_filter = filter_header;
}

void context_close(void *data) {
  request_context *self = data;
  metrics_count(self);
  response_report(self, 0);
  steps_finish(self);
}

/* A redirect clears a module's context, but not the pool's cleanups. */
request_context *context_of(const ngx_http_request_t *r) {
  for (const ngx_pool_cleanup_t *cleanup = r->pool->cleanup; cleanup; cleanup = cleanup->next)
    if (cleanup->handler == context_close && ((request_context *)cleanup->data)->request == r)
      return cleanup->data;
  return NULL;
}
