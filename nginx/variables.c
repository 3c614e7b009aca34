/* The outcome of a request, for the access log. */
#include "module.h"

enum { OUTCOME, RULES, REMAINING, DELAY, DEGRADED };

/* The rules that denied it, or would have. */
static u_char *list_rules(const request_context *self, u_char *text, u_char *end) {
  u_char *at = text;
  for (size_t i = 0; i < self->state->count; i++) {
    const tidegate_charge *charge = tidegate_admission_get_charge(self->admission, i);
    const config_rule *rule = charge->context;
    if (charge->outcome == TIDEGATE_DENIED || charge->outcome == TIDEGATE_SHADOW_DENIED)
      at = ngx_slprintf(at, end, at == text ? "%s" : ",%s", rule->title ? rule->title : rule->name);
  }
  return at;
}

static const char *outcome_of(const request_context *self, const tidegate_result *result,
                              bool has_limits) {
  if (self->failure || self->stage == REQUEST_DECIDING)
    return self->failure ? "error" : "";
  if (!result->allowed)
    return result->blocked ? "blocked" : result->unavailable ? "unavailable" : "denied";
  return self->state->has_denials ? "shadow_denied" : has_limits ? "allowed" : "";
}

static u_char *write_variable(const request_context *self, uintptr_t which, u_char *text,
                              u_char *end) {
  tidegate_summary shown, all;
  tidegate_admission_summarize(self->admission, 0, &shown);
  tidegate_admission_summarize(self->admission, TIDEGATE_EVERY_CHARGE, &all);
  switch (which) {
  case OUTCOME:
    return ngx_slprintf(text, end, "%s", outcome_of(self, &shown.result, all.count));
  case RULES:
    return list_rules(self, text, end);
  case REMAINING:
    return shown.count ? ngx_slprintf(text, end, "%L", shown.result.remaining) : text;
  case DELAY:
    return ngx_slprintf(text, end, "%.3f", (double)self->state->waited / TIDEGATE_SECOND);
  default:
    return all.result.degraded ? ngx_slprintf(text, end, "1") : text;
  }
}

static ngx_int_t get_variable(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                              uintptr_t which) {
  const request_context *self = context_of(r->main);
  self = self && self->denied_subrequest ? self->denied_subrequest : self;
  u_char text[512];
  ngx_str_t found = {
      self ? (size_t)(write_variable(self, which, text, text + sizeof text) - text) : 0, text};
  *value = (ngx_http_variable_value_t){.len = found.len & 0xfff,
                                       .valid = 1,
                                       .not_found = !found.len,
                                       .data = ngx_pstrdup(r->pool, &found)};
  return value->data ? NGX_OK : NGX_ERROR;
}

ngx_int_t variables_add(ngx_conf_t *cf) {
  static ngx_str_t names[] = {[OUTCOME] = ngx_string("tidegate_outcome"),
                              [RULES] = ngx_string("tidegate_rules"),
                              [REMAINING] = ngx_string("tidegate_remaining"),
                              [DELAY] = ngx_string("tidegate_delay"),
                              [DEGRADED] = ngx_string("tidegate_degraded")};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    ngx_http_variable_t *variable = ngx_http_add_variable(cf, &names[i], NGX_HTTP_VAR_NOCACHEABLE);
    if (!variable)
      return NGX_ERROR;
    variable->get_handler = get_variable;
    variable->data = i;
  }
  return NGX_OK;
}
