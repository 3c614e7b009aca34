#include "server/runtime/request.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *request_header(const request_head *head, const char *name) {
  for (size_t i = head->header_count; i-- > 0;)
    if (strcasecmp(head->headers[i].name, name) == 0)
      return head->headers[i].value;
  return NULL;
}

bool request_next_step(request *self) {
  tidegate_task *task = &self->task;
  if (self->task_kind == ADMISSION_TASK &&
      tidegate_admission_report(self->admission, &self->step, task->status, &task->result) &&
      self->status == TIDEGATE_OK) {
    self->status = task->status;
    self->error = task->error;
  }
  self->task_kind = NO_TASK;
  while (!self->task_kind && tidegate_admission_next(self->admission, &self->step)) {
    if (self->step.action == TIDEGATE_ACTION_DELAY)
      self->hold += self->step.sleep;
    else
      self->task_kind = ADMISSION_TASK;
  }
  task->call = self->step.call;
  task->query = self->step.query;
  return self->task_kind;
}

void request_reply(request *self, unsigned code, const char *type, const char *body) {
  self->code = code;
  self->response = MHD_create_response_from_buffer(
      strlen(body), (void *)body, *body ? MHD_RESPMEM_MUST_COPY : MHD_RESPMEM_PERSISTENT);
  if (type)
    request_reply_header(self, "Content-Type", type);
}

void request_reply_header(request *self, const char *name, const char *value) {
  if (self->response && MHD_add_response_header(self->response, name, value) != MHD_YES) {
    MHD_destroy_response(self->response);
    self->response = NULL;
  }
}

bool request_refuse(request *self, unsigned code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  json_t *detail = json_vsprintf(format, arguments);
  va_end(arguments);
  json_t *problem = json_pack("{ss si so*}", "title", MHD_get_reason_phrase_for(code), "status",
                              (int)code, "detail", detail);
  char *body = json_dumps(problem, JSON_COMPACT | JSON_ENSURE_ASCII);
  request_reply(self, code, "application/problem+json", body ? body : "");
  free(body);
  json_decref(problem);
  tidegate_metrics_count_request(self->server->counters, TIDEGATE_REQUEST_REFUSED);
  return false;
}

static unsigned code_for(tidegate_status status) {
  switch (status) {
  case TIDEGATE_ERR_ARGUMENT:
  case TIDEGATE_ERR_KEY:
  case TIDEGATE_ERR_COST:
  case TIDEGATE_ERR_DURATION:
  case TIDEGATE_ERR_INSTANT:
  case TIDEGATE_ERR_NO_BUCKET:
  case TIDEGATE_ERR_REFUND:
  case TIDEGATE_ERR_ADDRESS:
    return MHD_HTTP_BAD_REQUEST;
  case TIDEGATE_ERR_MISSING:
    return MHD_HTTP_NOT_FOUND;
  case TIDEGATE_ERR_UNAVAILABLE:
  case TIDEGATE_ERR_CONFIGURATION:
    return MHD_HTTP_SERVICE_UNAVAILABLE;
  default:
    return MHD_HTTP_INTERNAL_SERVER_ERROR;
  }
}

bool request_fail(request *self) {
  bool is_bad_override = self->function && self->error.status == TIDEGATE_ERR_RULE;
  unsigned code = is_bad_override ? MHD_HTTP_BAD_REQUEST : code_for(self->error.status);
  if (code >= MHD_HTTP_INTERNAL_SERVER_ERROR)
    log_problem(self->server->log, self->peer, self->error.message);
  /* Proxies relay this to the public, who should not learn where the store is. */
  bool about_store = !self->function && (code == MHD_HTTP_SERVICE_UNAVAILABLE ||
                                         self->error.status == TIDEGATE_ERR_SYSTEM);
  return request_refuse(self, code, "%s",
                        about_store ? tidegate_status_message(self->error.status)
                                    : self->error.message);
}

bool request_take_outcomes(request *self) {
  bool meets_limit = false;
  for (size_t i = 0; i < self->match.count; i++) {
    const tidegate_charge *charge = tidegate_admission_get_charge(self->admission, i);
    self->outcomes[i] = charge->outcome;
    self->result.degraded |= charge->result.degraded;
    meets_limit |= !self->match.items[i].is_unlimited || charge->outcome != TIDEGATE_UNCHARGED;
  }
  return meets_limit;
}

void request_record(request *self) {
  const char *names[TIDEGATE_MAX_CHARGES];
  tidegate_outcome outcomes[TIDEGATE_MAX_CHARGES];
  size_t count = 0;
  for (size_t i = 0; i < self->match.count; i++)
    if (!self->match.items[i].is_unlimited || self->outcomes[i] != TIDEGATE_UNCHARGED) {
      names[count] = self->match.items[i].rule->name;
      outcomes[count++] = self->outcomes[i];
    }
  server_record(self->server, &self->result, self->started, self->client.address, names, outcomes,
                count);
}

void server_record(server *owner, const tidegate_result *result, int64_t started,
                   const char *client, const char *const *names, const tidegate_outcome *outcomes,
                   size_t count) {
  const char *deniers[TIDEGATE_MAX_CHARGES];
  size_t denials = 0;
  for (size_t i = 0; i < count; i++) {
    tidegate_metrics_count_decision(owner->counters, names[i], outcomes[i], result->degraded);
    if (outcomes[i] == TIDEGATE_DENIED || outcomes[i] == TIDEGATE_SHADOW_DENIED)
      deniers[denials++] = names[i];
  }
  tidegate_metrics_count_result(owner->counters, result, tidegate_steady_now() - started);
  if (denials)
    log_denial(owner->log, result, client, deniers, denials);
}

generation *server_retain_rules(server *owner) {
  if (owner->reloaded) {
    generation_release(owner->rules);
    owner->rules = atomic_exchange(&owner->reloaded, NULL);
  }
  return generation_retain(owner->rules);
}
