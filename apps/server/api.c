/* /v1/: the limiter's calls as JSON, for programs. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/format.h"
#include "common/keys.h"
#include "endpoints.h"
#include "guard.h"

#define PERMIT_DIGITS 16
#define BAD_REQUEST(...) request_refuse(self, MHD_HTTP_BAD_REQUEST, __VA_ARGS__)

typedef struct operation {
  const char *name;
  tidegate_operation code;
  bool privileged;
  const char *field; /* that it takes besides rule, key and cost */
} operation;

static const operation operations[] = {
    {"acquire", TIDEGATE_ACQUIRE, false, NULL},     {"peek", TIDEGATE_PEEK, false, NULL},
    {"reset", TIDEGATE_RESET, true, NULL},          {"adjust", TIDEGATE_ADJUST, true, "charged_at"},
    {"pause", TIDEGATE_PAUSE, true, "duration"},    {"renew", TIDEGATE_RENEW, false, "permit"},
    {"release", TIDEGATE_RELEASE, false, "permit"}, {0},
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

/* A call meets the block on its own key. An admission checks those on an address or a bare token.
 */
static bool check_blocks(request *self, const char *key, size_t length) {
  policy_item *found = self->match.items;
  char address[TIDEGATE_ADDRESS_SIZE];
  bool is_address = found->rule->part_count == 1 && found->rule->parts->source == CONFIG_KEY_IP &&
                    tidegate_address_key(key, length, 128, address) == TIDEGATE_OK;
  found->is_unlimited = false; /* its calls are made and counted as any other key's */
  if (!is_address && !found->is_authorization)
    return true;
  if (!(self->admission = tidegate_admission_open(self->server->store, NULL, 0, &self->error)))
    return request_fail(self);
  if (is_address && tidegate_networks_contain(self->rules->settings->deny, address))
    tidegate_admission_block(self->admission);
  else if (is_address)
    tidegate_admission_check_address(self->admission, address);
  tidegate_charge_options options = {
      .size = sizeof options, .is_unlimited = true, .is_authorization = true};
  return is_address ||
         tidegate_admission_add(self->admission, found->item.limiter, found->item.key,
                                found->item.key_length, 0, &options, &self->error) == TIDEGATE_OK ||
         request_fail(self);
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
  const policy *rules = self->rules->policy;
  const char *text = key ? json_string_value(key) : "";
  if (policy_match_key(rules, rule, text, json_string_length(key), &self->match, &self->error) !=
      TIDEGATE_OK)
    return request_fail(self);
  self->key_fault =
      self->call.operation == TIDEGATE_PAUSE ? policy_key_fault(rules, rule, text) : NULL;
  return self->call.operation > TIDEGATE_PEEK || check_blocks(self, text, json_string_length(key));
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
  self->match.items->item.cost = (int64_t)cost;
  return true;
}

static bool read_seconds(request *self, const json_t *value, const char *name, int64_t *micros) {
  return (json_is_number(value) && app_microseconds(json_number_value(value), micros)) ||
         BAD_REQUEST("%s must be a number of seconds, and not negative", name);
}

static bool is_for_permit(const request *self) {
  return self->call.operation == TIDEGATE_RENEW || self->call.operation == TIDEGATE_RELEASE;
}

static bool read_permit(request *self, const json_t *value) {
  const char *text = plain_string(value);
  bool is_hex = text && strspn(text, "0123456789abcdef") == PERMIT_DIGITS && !text[PERMIT_DIGITS];
  self->lease.id = is_hex ? strtoull(text, NULL, 16) : 0;
  if (!self->lease.id)
    return BAD_REQUEST("permit must be the one that acquire gave");
  return self->match.items->rule->has_cap || self->call.operation == TIDEGATE_RELEASE ||
         BAD_REQUEST("the rule has no cap");
}

static bool read_call(request *self, const operation *wanted, json_t *body) {
  tidegate_call *call = &self->call;
  *call = (tidegate_call){.size = sizeof *call,
                          .operation = wanted->code,
                          .items = &self->match.items->item,
                          .labels = &self->match.items->label,
                          .count = 1,
                          .charged_at = TIDEGATE_JUST_NOW};
  const json_t *charged_at = field(body, "charged_at");
  return check_fields(self, wanted, body) && read_item(self, body) &&
         read_cost(self, field(body, "cost")) &&
         (!charged_at || read_seconds(self, charged_at, "charged_at", &call->charged_at)) &&
         (!is_for_permit(self) || read_permit(self, field(body, "permit"))) &&
         (wanted->code != TIDEGATE_PAUSE ||
          read_seconds(self, field(body, "duration"), "duration", &call->duration));
}

/* With one rule, or one that is named, a peek or a reset is for that rule's key. */
static bool is_for_operator(const request *self, const json_t *body) {
  return field(body, "id") || (!field(body, "rule") && self->rules->settings->rule_count > 1);
}

static bool read_api(request *self, const request_head *head) {
  const char *name = head->path + strlen(API_PREFIX);
  const struct admin_call *admin = admin_call_named(name);
  const operation *wanted = operations;
  while (wanted->name && strcmp(wanted->name, name) != 0)
    wanted++;
  if (!wanted->name && !admin)
    return request_refuse(self, MHD_HTTP_NOT_FOUND,
                          "the calls are acquire, renew, release, peek, reset, adjust, pause, top, "
                          "rules, block, unblock and blocks");
  if (!guard_api(self, head, !wanted->name || wanted->privileged))
    return false;
  json_error_t error;
  json_t *body = !wanted->name && !self->body
                     ? json_object()
                     : json_loadb(self->body ? self->body : "", self->body_length,
                                  JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  if (!body)
    return BAD_REQUEST("the body is not JSON: %s", self->body ? error.text : "it is empty");
  bool ok = !json_is_object(body) ? BAD_REQUEST("the body must be a JSON object")
            : admin && (!wanted->name || is_for_operator(self, body))
                ? guard_api(self, head, true) && admin_call_read(self, admin, body)
                : read_call(self, wanted, body);
  json_decref(body);
  memcpy(self->client.address, self->peer, sizeof self->peer);
  return ok;
}

static bool is_blocked(const request *self) {
  return self->admission && tidegate_admission_get_state(self->admission)->is_blocked;
}

static bool needs_lease(const request *self) {
  return is_for_permit(self) || self->call.operation == TIDEGATE_ACQUIRE;
}

/* Any checks for blocks come first, and then the call itself. */
static bool next_task(request *self) {
  tidegate_task *task = &self->task;
  if (self->task_kind == OWN_TASK) {
    self->result = task->result;
    self->status = needs_lease(self)
                       ? leases_after(self->server->leases, self->rules, &self->lease, task)
                       : task->status;
    if (self->status != TIDEGATE_OK)
      self->error = task->error;
    return false;
  }
  if (self->task_kind == NO_TASK) {
    self->lease.id = is_for_permit(self) ? self->lease.id : 0;
    self->status = app_check_key(self->call.items, self->key_fault, &self->error);
  }
  if (self->status == TIDEGATE_OK && self->admission) {
    if (request_next_step(self))
      return true;
    tidegate_summary summary;
    tidegate_admission_summarize(self->admission, 0, &summary);
    self->result = summary.result;
  }
  if (self->status != TIDEGATE_OK || is_blocked(self))
    return false;
  if (needs_lease(self))
    leases_before(self->server->leases, &self->call, &self->lease);
  task->call = &self->call;
  self->task_kind = OWN_TASK;
  return true;
}

/* As members of an object, after others. */
static app_members permit_members(const request *self) {
  app_members members = {""};
  if (self->lease.id && self->call.operation != TIDEGATE_RELEASE)
    snprintf(members.text, sizeof members.text, ",\"permit\":\"%016" PRIx64 "\",\"permit_ttl\":%s",
             self->lease.id,
             app_seconds(tidegate_store_permit_ttl(self->server->store), "null").text);
  return members;
}

static void answer_api(request *self) {
  tidegate_result *result = &self->result;
  tidegate_outcome *outcome = self->outcomes;
  *outcome = result->allowed ? TIDEGATE_ALLOWED : TIDEGATE_DENIED;
  if (self->match.items->is_shadow && !is_blocked(self)) {
    *outcome = result->allowed ? TIDEGATE_ALLOWED : TIDEGATE_SHADOW_DENIED;
    result->allowed = true;
    result->retry_after = result->delay = 0;
  }
  if (self->call.operation == TIDEGATE_ACQUIRE)
    request_record(self);
  char body[3 * sizeof(app_members)];
  if (is_for_permit(self))
    snprintf(body, sizeof body, "{\"degraded\":%s%s}\n", result->degraded ? "true" : "false",
             permit_members(self).text);
  else
    snprintf(body, sizeof body, "{%s,\"shadow_denied\":%s%s}\n", app_result_members(result).text,
             *outcome == TIDEGATE_SHADOW_DENIED ? "true" : "false", permit_members(self).text);
  request_reply(self, MHD_HTTP_OK, "application/json", body);
}

const endpoint api_endpoint = {.read = read_api, .next = next_task, .finish = answer_api};
