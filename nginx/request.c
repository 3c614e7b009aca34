/* A request's way through its limits. */
#include "module.h"

#define DEFAULT_TIMEOUT (30 * TIDEGATE_SECOND)

/* One match serves each request in turn, since an admission copies what it needs. */
static policy_match match;

/* nginx's own text of an IPv4 address is already its key. */
static tidegate_status find_client(request_context *self, tidegate_error *error) {
  const ngx_connection_t *connection = self->request->connection;
  char peer[NGX_SOCKADDR_STRLEN + 1];
  ngx_cpystrn((u_char *)peer, connection->addr_text.data,
              ngx_min(connection->addr_text.len + 1, sizeof peer));
  if (connection->sockaddr->sa_family == AF_INET) {
    memcpy(self->client.address, peer, NGX_INET_ADDRSTRLEN + 1);
    memcpy(self->client.key, peer, NGX_INET_ADDRSTRLEN + 1);
    return TIDEGATE_OK;
  }
  tidegate_proxy_options options = {.size = sizeof options,
                                    .ipv6_prefix = (int)self->settings->ipv6_prefix};
  return tidegate_client_find(peer, NULL, &options, &self->client, error);
}

static request_context *open_context(ngx_http_request_t *r, const main_settings *settings) {
  ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, sizeof(request_context));
  if (!cleanup)
    return NULL;
  request_context *self = cleanup->data;
  *self = (request_context){.request = r, .settings = settings};
  if (ngx_array_init(&self->met, r->pool, 4, sizeof(directive *)) != NGX_OK ||
      !(self->admission = tidegate_admission_open(settings->store, NULL, 0, NULL)))
    return NULL;
  self->state = tidegate_admission_get_state(self->admission);
  cleanup->handler = context_close;
  return self;
}

/* ---- Matching ---- */

static const char *terminated(ngx_pool_t *pool, const ngx_str_t *text) {
  u_char *copy = ngx_pnalloc(pool, text->len + 1);
  if (copy)
    *ngx_cpymem(copy, text->data ? text->data : copy, text->len) = '\0';
  return (const char *)copy;
}

/* error_page makes any request a GET, so after a redirect the method is read from the request line.
 * That has no terminator, and is missing if nginx could not parse it. */
static ngx_str_t original_method(const ngx_http_request_t *r) {
  const ngx_str_t *line = &r->request_line;
  const u_char *space = r->internal && line->len ? memchr(line->data, ' ', line->len) : NULL;
  return space ? (ngx_str_t){(size_t)(space - line->data), line->data} : r->method_name;
}

/* An error page runs for a request that was never parsed, so any of its fields may be empty. */
static bool describe(ngx_http_request_t *r, policy_request *request) {
  size_t count = 0;
  for (const ngx_list_part_t *part = &r->headers_in.headers.part; part; part = part->next)
    count += part->nelts;
  tidegate_header *headers = ngx_palloc(r->pool, (count + 1) * sizeof *headers);
  for (const ngx_list_part_t *part = &r->headers_in.headers.part; headers && part;
       part = part->next)
    for (ngx_uint_t i = 0; i < part->nelts; i++) {
      const ngx_table_elt_t *each = (ngx_table_elt_t *)part->elts + i;
      headers[request->header_count++] =
          (tidegate_header){(const char *)each->key.data, (const char *)each->value.data};
    }
  const ngx_http_core_srv_conf_t *server = ngx_http_get_module_srv_conf(r, ngx_http_core_module);
  ngx_str_t method = original_method(r);
  request->headers = headers;
  request->method = terminated(r->pool, &method);
  request->host =
      terminated(r->pool, r->headers_in.server.len ? &r->headers_in.server : &server->server_name);
  request->target = terminated(r->pool, &r->unparsed_uri);
  return headers && request->method && request->host && request->target;
}

/* `earlier` is how many of those were met before the present location. */
static bool has_met(const ngx_array_t *met, ngx_uint_t earlier, const directive *wanted) {
  for (ngx_uint_t i = 0; i < met->nelts; i++) {
    const directive *each = ((directive **)met->elts)[i];
    if (each == wanted || (!each->is_file && !wanted->is_file && i < earlier &&
                           each->is_after_auth == wanted->is_after_auth &&
                           !strcmp(each->settings->rules->name, wanted->settings->rules->name)))
      return true;
  }
  return false;
}

/* Gives the location's next directive for this phase, from `*index` on, or NULL. */
static directive *next_directive(const location_settings *here, bool is_after_auth,
                                 ngx_uint_t *index) {
  while (*index <= (here->limits ? here->limits->nelts : 0)) {
    directive *each = *index ? ((directive **)here->limits->elts)[*index - 1] : here->file;
    ++*index;
    if (each && each->is_after_auth == is_after_auth)
      return each;
  }
  return NULL;
}

/* Appends the directives that are new to the request. */
static bool add_new(ngx_array_t *met, const location_settings *here, bool is_after_auth) {
  ngx_uint_t index = 0, earlier = met->nelts;
  for (directive *each, **place; (each = next_directive(here, is_after_auth, &index));) {
    if (has_met(met, earlier, each))
      continue;
    if (!(place = ngx_array_push(met)))
      return false;
    *place = each;
  }
  return true;
}

static bool needs_description(const ngx_http_request_t *r, directive *const *directives,
                              size_t count) {
  for (size_t i = 0; i < count; i++)
    if (directives[i]->is_file || directives[i]->settings->rules->input_count)
      return true;
  return r->main->method == NGX_HTTP_OPTIONS;
}

static int64_t longest_hold(const location_settings *here) {
  return here->timeout != NGX_CONF_UNSET_MSEC ? (int64_t)here->timeout * 1000
         : here->file                         ? here->file->settings->timeout
                                              : DEFAULT_TIMEOUT;
}

/* Adds to the admission what the request meets under these directives. A key's variables are read
 * before the match begins, since reading one can run any module's code. */
static tidegate_status admit(request_context *self, const location_settings *here,
                             directive *const *directives, size_t count, tidegate_error *error) {
  ngx_http_request_t *r = self->request;
  policy_request request = {.client = &self->client};
  ngx_str_t *keys = ngx_pcalloc(r->pool, (count + 1) * sizeof *keys);
  bool is_read = keys && (!needs_description(r, directives, count) || describe(r, &request));
  for (size_t i = 0; is_read && i < count; i++)
    is_read =
        !directives[i]->key || ngx_http_complex_value(r, directives[i]->key, &keys[i]) == NGX_OK;
  if (!is_read) {
    *error = (tidegate_error){TIDEGATE_ERR_MEMORY, "the request's key cannot be read"};
    return error->status;
  }
  tidegate_status status = find_client(self, error);
  if (status != TIDEGATE_OK)
    return status;
  policy_match_begin(&match, &request, &self->standing);
  for (size_t i = 0; i < count; i++) {
    request.given = (const char *)keys[i].data;
    request.given_length = keys[i].len;
    policy_match_add(&match, directives[i]->policies[here->shadow], &request);
  }
  status = policy_match_end(&match, error);
  self->standing = match.standing;
  tidegate_admission_check_address(self->admission, self->client.address);
  return status == TIDEGATE_OK ? policy_admit(&match, longest_hold(here), self->admission, error)
                               : status;
}

/* ---- Deciding ---- */

/* Until its phases are run again, the request only watches for its client to hang up. */
static ngx_int_t suspend(ngx_http_request_t *r) {
  if (r->connection->read->ready) {
    ngx_post_event(r->connection->read, &ngx_posted_events);
  } else if (ngx_handle_read_event(r->connection->read, 0) != NGX_OK) {
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  }
  r->read_event_handler = ngx_http_test_reading;
  r->write_event_handler = ngx_http_request_empty_handler;
  return NGX_AGAIN;
}

static ngx_int_t take_decision(request_context *self, bool is_after_auth) {
  ngx_http_request_t *r = self->request;
  if (self->began_deciding)
    self->time_deciding += tidegate_steady_now() - self->began_deciding;
  if (!self->failure && !self->state->is_denied) {
    self->stage = REQUEST_GOES_ON;
    self->is_authenticating = !is_after_auth && r == r->main;
    return answer_request(self, self);
  }
  self->stage = REQUEST_REFUSED;
  if (self->failure) {
    tidegate_admission_refund(self->admission);
    steps_take(self);
  }
  /* auth_request would turn the denial into a 500, so response.c answers for it. */
  request_context *parent = r->parent ? context_of(r->parent) : NULL;
  if (parent && parent->is_authenticating)
    parent->denied_subrequest = self;
  return answer_request(self, self);
}

/* A subrequest's limits are recorded with its main request's, so that each is charged once. */
static request_context *main_context(ngx_http_request_t *r, const main_settings *settings) {
  request_context *found = context_of(r->main);
  if (!found && (found = open_context(r->main, settings)) && r != r->main) {
    const ngx_http_core_main_conf_t *core = ngx_http_get_module_main_conf(r, ngx_http_core_module);
    found->is_authenticating =
        core->phase_engine.handlers[r->main->phase_handler].checker == ngx_http_core_access_phase;
  }
  return found;
}

static ngx_int_t limit(ngx_http_request_t *r, request_context *self, bool is_after_auth) {
  const main_settings *settings = ngx_http_get_module_main_conf(r, ngx_http_tidegate_module);
  const location_settings *here = ngx_http_get_module_loc_conf(r, ngx_http_tidegate_module);
  bool may_be_blocked = !self && !is_after_auth && r == r->main;
  if (!next_directive(here, is_after_auth, &(ngx_uint_t){0}) &&
      !(may_be_blocked && tidegate_store_may_block(settings->store)))
    return NGX_DECLINED;
  request_context *main = self && r == r->main ? self : main_context(r, settings);
  ngx_uint_t earlier = main ? main->met.nelts : 0;
  if (!main || !add_new(&main->met, here, is_after_auth))
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  if (main->met.nelts == earlier && !may_be_blocked)
    return NGX_DECLINED;
  if (!self && !(self = r == r->main ? main : open_context(r, settings)))
    return NGX_HTTP_INTERNAL_SERVER_ERROR;

  self->standing = main->standing;
  self->stage = REQUEST_DECIDING;
  self->began_deciding = settings->has_metrics ? tidegate_steady_now() : 0;
  tidegate_error error;
  if (admit(self, here, (directive **)main->met.elts + earlier, main->met.nelts - earlier,
            &error) != TIDEGATE_OK)
    steps_fail(self, &error);
  else if (steps_take(self) == NGX_AGAIN)
    return suspend(r);
  return take_decision(self, is_after_auth);
}

static ngx_int_t handle(ngx_http_request_t *r, bool is_after_auth) {
  request_context *self = context_of(r);
  if (self && self->stage != REQUEST_GOES_ON)
    return self->stage == REQUEST_REFUSED ? NGX_DECLINED : take_decision(self, is_after_auth);
  if (self && is_after_auth)
    self->status_count = 0;
  else if (self)
    response_note_statuses(self);
  if (self)
    self->is_authenticating = !is_after_auth && r == r->main;
  return limit(r, self, is_after_auth);
}

ngx_int_t request_limit(ngx_http_request_t *r) {
  return handle(r, false);
}

ngx_int_t request_limit_after_auth(ngx_http_request_t *r) {
  return handle(r, true);
}
