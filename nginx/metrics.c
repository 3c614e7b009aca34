/* tidegate_metrics, and counting the requests that it reports. */
#include "module.h"

#define CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* The master opens it once and never closes it, so all its workers share it through reloads. */
static tidegate_store *counters;

ngx_int_t metrics_open(ngx_conf_t *cf, const main_settings *settings) {
  tidegate_store_options options = {
      .size = sizeof options, .isolated = true, .max_memory = 16 << 20, .one_shot = true};
  tidegate_error error;
  if (!counters && !(counters = tidegate_store_open_with("shared://metrics", &options, &error))) {
    ngx_log_error(NGX_LOG_EMERG, cf->log, 0, "tidegate: %s", error.message);
    return NGX_ERROR;
  }
  for (const directive *each = settings->directives; each; each = each->next)
    for (size_t i = 0; i < each->settings->rule_count; i++)
      tidegate_metrics_declare(counters, policy_rule_title(&each->settings->rules[i]));
  return NGX_OK;
}

void metrics_count(const request_context *self) {
  if (!self->settings->has_metrics)
    return;
  tidegate_summary summary;
  bool is_decided = tidegate_admission_summarize(self->admission, 0, &summary);
  for (size_t i = 0; i < self->state->count; i++) {
    const tidegate_charge *charge = tidegate_admission_get_charge(self->admission, i);
    if (!charge->result.now) /* it is unlimited, or never came to be decided */
      continue;
    is_decided = true;
    summary.result.degraded |= charge->result.degraded;
    tidegate_metrics_count_decision(counters, policy_rule_title(charge->context), charge->outcome,
                                    charge->result.degraded);
  }
  if (is_decided && !self->failure)
    tidegate_metrics_count_result(counters, &summary.result,
                                  ngx_max(self->time_deciding - self->state->waited, 0));
  else if (self->failure || self->met.nelts)
    tidegate_metrics_count_request(counters, self->failure ? TIDEGATE_REQUEST_REFUSED
                                             : self->standing.is_exempt || self->state->count
                                                 ? TIDEGATE_REQUEST_EXEMPT
                                                 : TIDEGATE_REQUEST_UNMATCHED);
}

static ngx_int_t send_metrics(ngx_http_request_t *r) {
  static ngx_str_t type = ngx_string(CONTENT_TYPE);
  const main_settings *settings = ngx_http_get_module_main_conf(r, ngx_http_tidegate_module);
  if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD)))
    return NGX_HTTP_NOT_ALLOWED;
  ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, 0);
  if (!cleanup || !(cleanup->data = tidegate_metrics_format(counters, &settings->store, 1)))
    return NGX_HTTP_INTERNAL_SERVER_ERROR;
  cleanup->handler = free;
  ngx_http_complex_value_t body = {.value = {strlen(cleanup->data), cleanup->data}};
  return ngx_http_send_response(r, NGX_HTTP_OK, &type, &body);
}

char *metrics_set_handler(ngx_conf_t *cf, ngx_command_t *command, void *data) {
  (void)command;
  ngx_http_core_loc_conf_t *location = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
  location->handler = send_metrics;
  ((main_settings *)data)->has_metrics = true;
  return NGX_CONF_OK;
}
