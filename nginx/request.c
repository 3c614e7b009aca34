/* A request's way through its limits. */
#include "module.h"

#define DEFAULT_TIMEOUT (30 * TIDEGATE_SECOND)

/* An upstream's own status counts too, since error_page may have put another in its place. */
static size_t list_statuses(const ngx_http_request_t *r, int statuses[MOST_STATUSES]) {
  ngx_uint_t status = r->err_status ? r->err_status : r->headers_out.status;
  if (!r->header_sent || status == NGX_HTTP_CLIENT_CLOSED_REQUEST)
    return 0;
  size_t count = 0;
  statuses[count++] = (int)status;
  for (ngx_uint_t i = 0;
       r->upstream_states && i < r->upstream_states->nelts && count < MOST_STATUSES; i++)
    statuses[count++] = (int)((ngx_http_upstream_state_t *)r->upstream_states->elts)[i].status;
  return count;
}

static void end_visit(void *data) {
  visit *self = data;
  int statuses[MOST_STATUSES];
  size_t count = list_statuses(self->request, statuses);
  for (charge *each = self->last, *earlier; each; each = earlier) {
    earlier = each->earlier;
    charge_close(each, statuses, count);
  }
}

/* A redirect clears a module's context, but not the pool's cleanups. */
visit *visit_of(ngx_http_request_t *r) {
  for (const ngx_pool_cleanup_t *cleanup = r->pool->cleanup; cleanup; cleanup = cleanup->next)
    if (cleanup->handler == end_visit)
      return cleanup->data;
  return NULL;
}

static visit *open_visit(ngx_http_request_t *r) {
  ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, sizeof(visit));
  if (!cleanup)
    return NULL;
  visit *self = cleanup->data;
  *self = (visit){.request = r};
  cleanup->handler = end_visit;
  return ngx_array_init(&self->met, r->pool, 4, sizeof(directive *)) == NGX_OK ? self : NULL;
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
  policy_header *headers = ngx_palloc(r->pool, (count + 1) * sizeof *headers);
  for (const ngx_list_part_t *part = &r->headers_in.headers.part; headers && part;
       part = part->next)
    for (ngx_uint_t i = 0; i < part->nelts; i++) {
      const ngx_table_elt_t *each = (ngx_table_elt_t *)part->elts + i;
      headers[request->header_count++] =
          (policy_header){(const char *)each->key.data, (const char *)each->value.data};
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

static bool has_met(const visit *self, const directive *wanted) {
  for (ngx_uint_t i = 0; i < self->met.nelts; i++) {
    const directive *met = ((directive **)self->met.elts)[i];
    if (met == wanted || (!met->is_file && !wanted->is_file && self->met_before > i &&
                          !strcmp(met->settings->rules->name, wanted->settings->rules->name)))
      return true;
  }
  return false;
}

/* Appends the location's directives that are new to the request. */
static bool find_new(visit *self, const location_settings *here) {
  self->met_before = self->met.nelts;
  for (ngx_uint_t i = 0; i <= (here->limits ? here->limits->nelts : 0); i++) {
    directive *each = i ? ((directive **)here->limits->elts)[i - 1] : here->file, **place;
    if (!each || has_met(self, each))
      continue;
    if (!(place = ngx_array_push(&self->met)))
      return false;
    *place = each;
  }
  return true;
}

/* nginx's own text of an IPv4 address is already its key. */
static tidegate_status find_client(const ngx_connection_t *connection, charge *last) {
  char peer[NGX_SOCKADDR_STRLEN + 1];
  ngx_cpystrn((u_char *)peer, connection->addr_text.data,
              ngx_min(connection->addr_text.len + 1, sizeof peer));
  if (connection->sockaddr->sa_family == AF_INET) {
    memcpy(last->client.address, peer, NGX_INET_ADDRSTRLEN + 1);
    memcpy(last->client.key, peer, NGX_INET_ADDRSTRLEN + 1);
    return TIDEGATE_OK;
  }
  tidegate_proxy_options options = {.size = sizeof options,
                                    .ipv6_prefix = (int)last->settings->ipv6_prefix};
  return tidegate_client_find(peer, NULL, &options, &last->client, &last->error);
}

static bool fill_match(visit *self, const location_settings *here) {
  ngx_http_request_t *r = self->request;
  charge *last = self->last;
  policy_request request = {.client = &last->client};
  last->status = find_client(r->connection, last);
  if (last->status != TIDEGATE_OK ||
      ((here->file || r->method == NGX_HTTP_OPTIONS) && !describe(r, &request)))
    return false;
  policy_match_begin(&last->match, last->settings->store, &request);
  for (ngx_uint_t i = self->met_before; i < self->met.nelts; i++) {
    const directive *each = ((directive **)self->met.elts)[i];
    ngx_str_t key = {0};
    if (each->key && ngx_http_complex_value(r, each->key, &key) != NGX_OK)
      return false;
    request.given = (const char *)key.data;
    request.given_length = key.len;
    policy_match_add(&last->match, each->policies[here->shadow], &request);
  }
  policy_match_follow(&last->match, last->earlier ? &last->earlier->match : NULL);
  last->status = policy_match_end(&last->match, &last->error);
  return last->status == TIDEGATE_OK;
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

/* All or nothing holds across redirects too. */
static void refuse(visit *self) {
  self->stage = VISIT_REFUSED;
  for (charge *each = self->last->earlier; each; each = each->earlier)
    charge_undo(each);
}

static ngx_int_t fail(visit *self) {
  const charge *last = self->last;
  refuse(self);
  if (last->status != TIDEGATE_OK)
    ngx_log_error(NGX_LOG_ERR, self->request->connection->log, 0, "tidegate: %s",
                  last->error.message);
  return last->status == TIDEGATE_ERR_KEY ? NGX_HTTP_BAD_REQUEST
         : last->status == TIDEGATE_ERR_CONFIGURATION || last->status == TIDEGATE_ERR_UNAVAILABLE
             ? NGX_HTTP_SERVICE_UNAVAILABLE
             : NGX_HTTP_INTERNAL_SERVER_ERROR;
}

static ngx_int_t take_decision(visit *self) {
  const tidegate_result *result = &self->last->decision.result;
  if (self->last->status != TIDEGATE_OK)
    return fail(self);
  if (result->delay && self->stage != VISIT_HELD) {
    self->stage = VISIT_HELD;
    self->delay += result->delay;
    charge_hold(self->last, result->delay);
    return suspend(self->request);
  }
  self->stage = VISIT_GOES_ON;
  if (!result->allowed)
    refuse(self);
  return answer_request(self);
}

static int64_t longest_hold(const visit *self, const location_settings *here) {
  int64_t timeout = here->timeout != NGX_CONF_UNSET_MSEC ? (int64_t)here->timeout * 1000
                    : here->file                         ? here->file->settings->timeout
                                                         : DEFAULT_TIMEOUT;
  return ngx_max(timeout - self->delay, 0);
}

ngx_int_t request_handle(ngx_http_request_t *r) {
  const main_settings *settings = ngx_http_get_module_main_conf(r, ngx_http_tidegate_module);
  const location_settings *here = ngx_http_get_module_loc_conf(r, ngx_http_tidegate_module);
  if (r != r->main)
    return NGX_DECLINED;
  visit *self = visit_of(r);
  if (self && self->stage != VISIT_GOES_ON)
    return self->stage == VISIT_REFUSED ? NGX_DECLINED : take_decision(self);
  if (!here->file && !here->limits && (self || !tidegate_store_may_block(settings->store)))
    return NGX_DECLINED;
  if ((!self && !(self = open_visit(r))) || !find_new(self, here))
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  if (self->last && self->met.nelts == self->met_before)
    return NGX_DECLINED;

  charge *next = charge_open(settings, r);
  if (!next)
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  next->earlier = self->last;
  self->last = next;
  ngx_int_t status =
      fill_match(self, here) ? charge_decide(next, longest_hold(self, here)) : NGX_ERROR;
  self->stage = VISIT_DECIDING;
  return status == NGX_OK ? take_decision(self) : status == NGX_AGAIN ? suspend(r) : fail(self);
}
