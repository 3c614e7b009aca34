/* The outcome of a request, for the access log. */
#include "module.h"

enum { OUTCOME, RULES, REMAINING, DELAY, DEGRADED };

static bool is_known(const charge *each) {
  return each->is_decided && each->status == TIDEGATE_OK;
}

static bool denies(const charge *each, size_t item) {
  return each->decision.outcomes[item] == POLICY_DENIED ||
         each->decision.outcomes[item] == POLICY_SHADOW_DENIED;
}

/* The rules that denied it, or would have. */
static u_char *list_rules(const visit *self, u_char *text, u_char *end) {
  u_char *at = text;
  for (const charge *each = self->last; each; each = each->earlier)
    for (size_t i = 0; is_known(each) && i < each->match.count; i++) {
      const config_rule *rule = each->match.rules[i];
      if (denies(each, i))
        at = ngx_slprintf(at, end, at == text ? "%s" : ",%s",
                          rule->title ? rule->title : rule->name);
    }
  return at;
}

static const char *outcome_of(const visit *self, bool has_limits) {
  const tidegate_result *result = &self->last->decision.result;
  u_char first;
  if (!is_known(self->last))
    return self->last->is_decided || self->stage == VISIT_REFUSED ? "error" : "";
  if (!result->allowed)
    return result->blocked ? "blocked" : result->unavailable ? "unavailable" : "denied";
  return list_rules(self, &first, &first + 1) != &first ? "shadow_denied"
         : has_limits                                   ? "allowed"
                                                        : "";
}

static u_char *write_variable(const visit *self, uintptr_t which, u_char *text, u_char *end) {
  bool has_limits = false, is_degraded = false;
  int64_t remaining = INT64_MAX;
  for (const charge *each = self->last; each; each = each->earlier) {
    if (!is_known(each))
      continue;
    has_limits |= each->match.count > 0;
    is_degraded |= each->decision.result.degraded;
    remaining =
        each->match.enforced ? ngx_min(remaining, each->decision.result.remaining) : remaining;
  }
  switch (which) {
  case OUTCOME:
    return ngx_slprintf(text, end, "%s", outcome_of(self, has_limits));
  case RULES:
    return list_rules(self, text, end);
  case REMAINING:
    return remaining == INT64_MAX ? text : ngx_slprintf(text, end, "%L", remaining);
  case DELAY:
    return ngx_slprintf(text, end, "%.3f", (double)self->delay / TIDEGATE_SECOND);
  default:
    return is_degraded ? ngx_slprintf(text, end, "1") : text;
  }
}

static ngx_int_t get_variable(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                              uintptr_t which) {
  const visit *self = visit_of(r);
  u_char text[512];
  ngx_str_t found = {self && self->last
                         ? (size_t)(write_variable(self, which, text, text + sizeof text) - text)
                         : 0,
                     text};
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
