/* /v1/: the limiter's calls as JSON, for programs. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/format.h"
#include "common/keys.h"
#include "server/endpoints/endpoints.h"

#define PERMIT_DIGITS 16
#define BAD_REQUEST(...) request_refuse(self, MHD_HTTP_BAD_REQUEST, __VA_ARGS__)

typedef struct operation {
  const char *name;
  tidegate_operation code;
  bool privileged;
  const char *field; /* that it takes besides rule, key and cost */
} operation;

static const operation operations[] = {
    {"acquire", TIDEGATE_ACQUIRE, false, "items"},  {"peek", TIDEGATE_PEEK, false, NULL},
    {"reset", TIDEGATE_RESET, true, NULL},          {"adjust", TIDEGATE_ADJUST, true, "charged_at"},
    {"pause", TIDEGATE_PAUSE, true, "duration"},    {"renew", TIDEGATE_RENEW, false, "permit"},
    {"release", TIDEGATE_RELEASE, false, "permit"}, {0},
};

static bool check_fields(request *self, const char *what, const char *other, json_t *object) {
  const char *name;
  json_t *value;
  json_object_foreach(object, name, value) {
    if (strcmp(name, "rule") != 0 && strcmp(name, "key") != 0 && strcmp(name, "cost") != 0 &&
        (!other || strcmp(name, other) != 0))
      return BAD_REQUEST("%s takes no field \"%s\"", what, name);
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

static bool open_admission(request *self) {
  if (!self->admission)
    self->admission =
        tidegate_admission_open(self->server->store, NULL, TIDEGATE_FOREVER, &self->error);
  return self->admission || request_fail(self);
}

/* Has the admission check the key for a block, if it is an address. It can check only one. */
static bool check_address(request *self, const char *key, size_t length) {
  const config_rule *rule = self->match.items->rule;
  char address[TIDEGATE_ADDRESS_SIZE];
  if (rule->part_count > 1 || rule->parts->source != CONFIG_KEY_IP ||
      tidegate_address_key(key, length, 128, address) != TIDEGATE_OK)
    return true;
  if (*self->client.address && strcmp(self->client.address, address) != 0)
    return BAD_REQUEST("the items may have only one client's address");
  memcpy(self->client.address, address, sizeof address);
  if (!open_admission(self))
    return false;
  if (tidegate_networks_contain(self->rules->settings->deny, address))
    tidegate_admission_block(self->admission);
  else
    tidegate_admission_check_address(self->admission, address);
  return true;
}

static bool admit(request *self) {
  return open_admission(self) && (policy_admit(&self->match, TIDEGATE_FOREVER, self->admission,
                                               &self->error) == TIDEGATE_OK ||
                                  request_fail(self));
}

/* A call meets the block and the override on its own key. An admission finds those on a bare token
 * or a label, by a charge that costs nothing. */
static bool check_other_names(request *self) {
  policy_item *found = self->match.items;
  found->is_unlimited = true;
  found->item.cost = 0;
  bool is_admitted = (!found->is_authorization && !found->label) || admit(self);
  found->is_unlimited = false; /* its calls are made and counted as any other key's */
  found->item.cost = 1;
  return is_admitted;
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
  return self->call.operation > TIDEGATE_PEEK || check_address(self, text, json_string_length(key));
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

/* They are all or nothing, as a request's rules are. Afterwards the match lists their rules. */
static bool read_items(request *self, json_t *body, const json_t *items) {
  policy_item read[TIDEGATE_MAX_CHARGES];
  size_t count = json_array_size(items), limits = 0;
  if (json_object_size(body) > 1 || !count || count > TIDEGATE_MAX_CHARGES)
    return BAD_REQUEST("items must be the only field, and a list of 1 to %d objects",
                       TIDEGATE_MAX_CHARGES);
  for (size_t i = 0; i < count; i++) {
    json_t *item = json_array_get(items, i);
    if (!json_is_object(item))
      return BAD_REQUEST("each item must be an object with a rule, a key and perhaps a cost");
    if (!check_fields(self, "an item", NULL, item) || !read_item(self, item) ||
        !read_cost(self, field(item, "cost")))
      return false;
    read[i] = *self->match.items;
    if (read[i].rule->has_cap)
      return BAD_REQUEST("the rule \"%s\" has a cap, so acquire it on its own", read[i].rule->name);
    if ((limits += tidegate_limiter_rule(read[i].item.limiter)->count) > TIDEGATE_MAX_CALL_LIMITS)
      return BAD_REQUEST("the items have more than %d limits", TIDEGATE_MAX_CALL_LIMITS);
    if (!admit(self))
      return false;
  }
  memcpy(self->match.items, read, (self->match.count = count) * sizeof *read);
  return true;
}

static bool read_call(request *self, const operation *wanted, json_t *body) {
  tidegate_call *call = &self->call;
  *call = (tidegate_call){.size = sizeof *call,
                          .operation = wanted->code,
                          .items = &self->match.items->item,
                          .labels = &self->match.items->label,
                          .count = 1,
                          .charged_at = TIDEGATE_JUST_NOW,
                          .figures = self->figures};
  const json_t *charged_at = field(body, "charged_at"), *items = field(body, "items");
  *self->client.address = '\0';
  if ((self->has_items = items && wanted->code == TIDEGATE_ACQUIRE))
    return read_items(self, body, items);
  return check_fields(self, wanted->name, wanted->field, body) && read_item(self, body) &&
         (is_for_permit(self) || check_other_names(self)) && read_cost(self, field(body, "cost")) &&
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
                          "rules, block, unblock, blocks, override, remove_override and overrides");
  if (!access_api(self, head, !wanted->name || wanted->privileged))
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
                ? access_api(self, head, true) && admin_call_read(self, admin, body)
                : read_call(self, wanted, body);
  json_decref(body);
  memcpy(self->client.address, self->peer, sizeof self->peer);
  return ok;
}

static bool is_blocked(const request *self) {
  return self->call.operation <= TIDEGATE_PEEK && self->admission &&
         tidegate_admission_get_state(self->admission)->is_blocked;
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
    self->hold = 0; /* the caller waits out any delay */
  }
  if (self->status != TIDEGATE_OK || is_blocked(self) || self->has_items)
    return false;
  const tidegate_charge *checked =
      self->admission ? tidegate_admission_get_charge(self->admission, 0) : NULL;
  if (checked) /* it may have found an override */
    self->match.items->item.limiter = checked->item.limiter;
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

/* What to tell the caller's own client: the status, the headers, and a denial's body. */
static json_t *http_members(const request *self) {
  tidegate_answer answer;
  if (self->has_items || is_blocked(self))
    tidegate_admission_answer(self->admission, &answer);
  else /* A shadow tells the client nothing. */
    tidegate_answer_format(self->call.items, !self->match.items->is_shadow, &self->result,
                           self->figures, &answer);
  json_t *headers = json_object();
  for (size_t i = 0; i < answer.header_count; i++)
    json_object_set_new(headers, answer.headers[i].name, json_string(answer.headers[i].value));
  return json_pack("{si so ss}", "status", answer.status, "headers", headers, "body", answer.body);
}

static bool take_outcomes(request *self) {
  tidegate_result *result = &self->result;
  if (self->has_items)
    request_take_outcomes(self);
  else
    *self->outcomes = result->allowed ? TIDEGATE_ALLOWED : TIDEGATE_DENIED;
  if (!self->has_items && self->match.items->is_shadow && !is_blocked(self)) {
    *self->outcomes = result->allowed ? TIDEGATE_ALLOWED : TIDEGATE_SHADOW_DENIED;
    result->allowed = true;
    result->retry_after = result->delay = 0;
  }
  bool is_shadow_denied = false;
  for (size_t i = 0; i < self->match.count; i++)
    is_shadow_denied |= self->outcomes[i] == TIDEGATE_SHADOW_DENIED;
  return is_shadow_denied;
}

static void answer_api(request *self) {
  bool is_shadow_denied = take_outcomes(self), acquires = self->call.operation == TIDEGATE_ACQUIRE;
  if (acquires)
    request_record(self);
  char body[3 * sizeof(app_members) + 2 * sizeof(tidegate_answer)];
  size_t length =
      (size_t)(is_for_permit(self)
                   ? snprintf(body, sizeof body, "{\"degraded\":%s%s",
                              self->result.degraded ? "true" : "false", permit_members(self).text)
                   : snprintf(body, sizeof body, "{%s,\"shadow_denied\":%s%s%s",
                              app_result_members(&self->result).text,
                              is_shadow_denied ? "true" : "false", permit_members(self).text,
                              acquires ? "," : ""));
  json_t *http = acquires ? http_members(self) : NULL;
  if (acquires && !http)
    return;
  if (http)
    length += json_dumpb(http, body + length, sizeof body - length, JSON_COMPACT | JSON_EMBED);
  json_decref(http);
  memcpy(body + length, "}\n", 3);
  request_reply(self, MHD_HTTP_OK, "application/json", body);
}

const endpoint api_endpoint = {.read = read_api, .next = next_task, .finish = answer_api};
