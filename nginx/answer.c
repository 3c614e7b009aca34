/* A decision's headers, and a denial's response. */
#include "module.h"

static size_t offset_of(const tidegate_answer *answer, const tidegate_header *header) {
  return (uintptr_t)header->value - (uintptr_t)answer->storage;
}

/* nginx's list of headers cannot shrink, but leaves out those with a hash of 0. */
static bool set_headers(request_context *self, const tidegate_answer *answer) {
  ngx_http_request_t *r = self->request;
  while (self->header_count)
    self->headers[--self->header_count]->hash = 0;
  const tidegate_header *end = answer->headers + answer->header_count;
  /* The values in the answer's storage are copied at once. Any other outlasts the request. */
  size_t size = 0;
  for (const tidegate_header *each = end; !size && each > answer->headers;)
    if (offset_of(answer, --each) < sizeof answer->storage)
      size = offset_of(answer, each) + strlen(each->value);
  u_char *copy = ngx_pnalloc(r->pool, size);
  if (!copy)
    return false;
  memcpy(copy, answer->storage, size);
  for (const tidegate_header *each = answer->headers; each < end; each++) {
    if (answer->status != NGX_HTTP_OK && strcmp(each->name, "Content-Type") == 0)
      continue;
    ngx_str_t value = {strlen(each->value), (u_char *)each->value};
    if (offset_of(answer, each) < size)
      value.data = copy + offset_of(answer, each);
    ngx_table_elt_t *header = ngx_list_push(&r->headers_out.headers);
    if (!header)
      return false;
    *header = (ngx_table_elt_t){
        .hash = 1, .key = {strlen(each->name), (u_char *)each->name}, .value = value};
    self->headers[self->header_count++] = header;
  }
  return true;
}

static bool has_error_page(ngx_http_request_t *r, int status) {
  const ngx_http_core_loc_conf_t *location = ngx_http_get_module_loc_conf(r, ngx_http_core_module);
  for (ngx_uint_t i = 0;
       !r->error_page && location->error_pages && i < location->error_pages->nelts; i++)
    if (((ngx_http_err_page_t *)location->error_pages->elts)[i].status == status)
      return true;
  return false;
}

static ngx_int_t deny(ngx_http_request_t *r, const tidegate_answer *answer) {
  if (r != r->main || has_error_page(r, answer->status))
    return answer->status;
  static ngx_str_t type = ngx_string("application/problem+json");
  ngx_http_complex_value_t body = {.value = {strlen(answer->body), (u_char *)answer->body}};
  if (!(body.value.data = ngx_pstrdup(r->pool, &body.value)))
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  r->err_status = 0;
  /* Discarding the body would first ask the client to send it. One that is never asked cannot be
   * told from the next request. */
  if (r->headers_in.expect && !r->expect_tested) {
    r->expect_tested = 1;
    r->keepalive = 0;
  }
  ngx_http_finalize_request(r, ngx_http_send_response(r, (ngx_uint_t)answer->status, &type, &body));
  return NGX_DONE;
}

static ngx_int_t status_for(tidegate_status failure) {
  return failure == TIDEGATE_ERR_KEY ? NGX_HTTP_BAD_REQUEST
         : failure == TIDEGATE_ERR_CONFIGURATION || failure == TIDEGATE_ERR_UNAVAILABLE
             ? NGX_HTTP_SERVICE_UNAVAILABLE
             : NGX_HTTP_INTERNAL_SERVER_ERROR;
}

ngx_int_t answer_request(request_context *self, const request_context *decided) {
  ngx_http_request_t *r = self->request;
  const location_settings *here = ngx_http_get_module_loc_conf(r, ngx_http_tidegate_module);
  bool is_denied = decided->state->is_denied;
  if (decided->failure)
    return status_for(decided->failure);
  if (!is_denied && !(here->headers && r == r->main))
    return NGX_DECLINED;
  tidegate_answer answer;
  tidegate_admission_answer(decided->admission, &answer);
  policy_allow_origin(decided->standing.origin, &answer);
  if (!set_headers(self, &answer))
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  return is_denied ? deny(r, &answer) : NGX_DECLINED;
}
