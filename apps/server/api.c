/* /v1/: the limiter's calls as JSON, for programs. */
#include <jansson.h>
#include <string.h>

#include "common/format.h"
#include "endpoints.h"
#include "guard.h"

#define MAX_SECONDS 1e11 /* past every bound of the library, and safe to turn into microseconds */
#define BAD_REQUEST(...) request_refuse(self, MHD_HTTP_BAD_REQUEST, __VA_ARGS__)

typedef struct operation {
  const char *name;
  tidegate_operation code;
  bool privileged;
  const char *field; /* that it takes besides rule, key and cost */
} operation;

static const operation operations[] = {
    {"acquire", TIDEGATE_ACQUIRE, false, NULL},  {"peek", TIDEGATE_PEEK, false, NULL},
    {"reset", TIDEGATE_RESET, true, NULL},       {"adjust", TIDEGATE_ADJUST, true, "charged_at"},
    {"pause", TIDEGATE_PAUSE, true, "duration"}, {0},
};

static bool check_fields(request *self, const operation *wanted, json_t *body) {
  const char *name;
  json_t *value;
  json_object_foreach(body, name, value) {
    if (strcmp(name, "rule") != 0 && strcmp(name, "key") != 0 && strcmp(name, "cost") != 0 &&
        (!wanted->field || strcmp(name, wanted->field) != 0))
      return BAD_REQUEST("%s takes no field \"%s\"", wanted->name, name);
  }
  return true;
}

/* Many encoders write null for a field that was left unset. */
static json_t *field(const json_t *body, const char *name) {
  json_t *value = json_object_get(body, name);
  return json_is_null(value) ? NULL : value;
}

/* NULL unless it is a string with no NUL. */
static const char *plain_string(const json_t *value) {
  const char *text = json_string_value(value);
  return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static bool read_item(request *self, const json_t *body) {
  const config *settings = self->rules->settings;
  const json_t *name = field(body, "rule"), *key = field(body, "key");
  const config_rule *rule = settings->rules;
  if (name || settings->rule_count > 1) {
    if (!plain_string(name))
      return BAD_REQUEST("rule must be the name of a rule");
    rule = config_find_rule(settings, plain_string(name));
    if (!rule)
      return request_refuse(self, MHD_HTTP_NOT_FOUND, "there is no rule \"%s\"",
                            plain_string(name));
  }
  if (key ? !json_is_string(key) : rule->parts[0].source != CONFIG_KEY_GLOBAL)
    return BAD_REQUEST("key must be a string");
  return policy_match_key(self->rules->policy, rule, key ? json_string_value(key) : "",
                          json_string_length(key), &self->match, &self->error) == TIDEGATE_OK ||
         request_fail(self);
}

static bool read_cost(request *self, const json_t *value) {
  bool adjusts = self->call.operation == TIDEGATE_ADJUST;
  if (!value && !adjusts)
    return true;
  double cost = json_number_value(value);
  if (!json_is_number(value) || cost < (adjusts ? -0x1p53 : 0) || cost > 0x1p53 ||
      cost != (double)(int64_t)cost)
    return BAD_REQUEST("cost must be a whole number%s",
                       adjusts ? ": more units to charge, or negative for a refund"
                               : " from 0 to 2^53");
  self->match.items[0].cost = (int64_t)cost;
  return true;
}

static bool read_seconds(request *self, const json_t *value, const char *name, int64_t *micros) {
  double seconds = json_number_value(value);
  if (!json_is_number(value) || seconds < 0 || seconds > MAX_SECONDS)
    return BAD_REQUEST("%s must be a number of seconds, and not negative", name);
  int64_t whole = (int64_t)seconds;
  *micros = whole * TIDEGATE_SECOND + (int64_t)((seconds - (double)whole) * 1e6 + 0.5);
  return true;
}

static bool read_call(request *self, const operation *wanted, json_t *body) {
  if (!json_is_object(body))
    return BAD_REQUEST("the body must be a JSON object");
  tidegate_call *call = &self->call;
  *call = (tidegate_call){.size = sizeof *call,
                          .operation = wanted->code,
                          .items = self->match.items,
                          .count = 1,
                          .charged_at = TIDEGATE_JUST_NOW};
  const json_t *charged_at = field(body, "charged_at");
  return check_fields(self, wanted, body) && read_item(self, body) &&
         read_cost(self, field(body, "cost")) &&
         (!charged_at || read_seconds(self, charged_at, "charged_at", &call->charged_at)) &&
         (wanted->code != TIDEGATE_PAUSE ||
          read_seconds(self, field(body, "duration"), "duration", &call->duration));
}

static bool read_api(request *self, const request_head *head) {
  const operation *wanted = operations;
  while (wanted->name && strcmp(wanted->name, head->path + strlen(API_PREFIX)) != 0)
    wanted++;
  if (!wanted->name)
    return request_refuse(self, MHD_HTTP_NOT_FOUND,
                          "the calls are acquire, peek, reset, adjust and pause");
  if (!guard_api(self, head, wanted->privileged))
    return false;
  json_error_t error;
  json_t *body = json_loadb(self->body ? self->body : "", self->body_length,
                            JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  if (!body)
    return BAD_REQUEST("the body is not JSON: %s", error.text);
  bool ok = read_call(self, wanted, body);
  json_decref(body);
  memcpy(self->client.address, self->peer, sizeof self->peer);
  return ok;
}

static void perform(request *self) {
  self->status = tidegate_perform(&self->call, &self->decision.result, &self->error);
}

static void answer_api(request *self) {
  tidegate_result *result = &self->decision.result;
  policy_outcome *outcome = &self->decision.outcomes[0];
  *outcome = result->allowed ? POLICY_ALLOWED : POLICY_DENIED;
  if (self->rules->settings->rules[self->match.rules[0]].shadow) {
    *outcome = result->allowed ? POLICY_ALLOWED : POLICY_SHADOW_DENIED;
    result->allowed = true;
    result->retry_after = result->delay = 0;
  }
  if (self->call.operation == TIDEGATE_ACQUIRE)
    request_record(self);
  char body[2 * sizeof(app_members)];
  snprintf(body, sizeof body, "{%s,\"charged_at\":%s,\"shadow_denied\":%s}\n",
           app_result_members(result).text, app_seconds(result->charged_at, "null").text,
           *outcome == POLICY_SHADOW_DENIED ? "true" : "false");
  request_reply(self, MHD_HTTP_OK, "application/json", body);
}

const endpoint api_endpoint = {.read = read_api, .work = perform, .finish = answer_api};
