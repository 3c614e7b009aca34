/* /json: Envoy's call over plain HTTP, as envoyproxy/ratelimit takes it. */
#include <stdlib.h>

#include "envoy/call.h"
#include "server/endpoints/endpoints.h"

void envoy_conclude(server *owner, const envoy_call *call, int64_t started, const char *peer,
                    envoy_answer *answer) {
  envoy_call_answer(call, answer);
  if (answer->fault)
    log_problem(owner->log, peer, answer->fault);
  if (answer->count || !answer->result.allowed)
    server_record(owner, &answer->result, started, answer->address, answer->labels,
                  answer->outcomes, answer->count);
  else
    tidegate_metrics_count_request(owner->counters, TIDEGATE_REQUEST_UNMATCHED);
}

static bool read_call(request *self, const request_head *head) {
  if (!self->server->grpc)
    return request_refuse(self, MHD_HTTP_NOT_FOUND,
                          "/json needs --envoy-config, and is not at the admin address");
  /* It is as open as gRPC is, so it must be no way around client certificates. */
  if (!(self->rules->server.checks_clients ? access_api(self, head, false)
                                           : access_post(self, head)))
    return false;
  json_error_t fault;
  json_t *body = json_loadb(self->body ? self->body : "", self->body_length,
                            JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
  if (!body)
    return request_refuse(self, MHD_HTTP_BAD_REQUEST, "the body is not valid JSON, at byte %d",
                          fault.position);
  const Envoy__Request *asked = envoy_from_json(&envoy__request__descriptor, body, &self->error);
  self->envoy_call = asked ? envoy_call_open(self->rules->envoy, asked, &self->error) : NULL;
  json_decref(body);
  return self->envoy_call || request_refuse(self, MHD_HTTP_BAD_REQUEST, "%s", self->error.message);
}

static bool next_task(request *self) {
  return envoy_call_next(self->envoy_call, &self->task);
}

static void answer_call(request *self) {
  envoy_answer answer;
  envoy_conclude(self->server, self->envoy_call, self->started, self->peer, &answer);
  json_t *json = envoy_to_json(&answer.response);
  char *text = json_dumps(json, JSON_COMPACT);
  if (text)
    request_reply(self, answer.result.allowed ? MHD_HTTP_OK : MHD_HTTP_TOO_MANY_REQUESTS,
                  "application/json", text);
  free(text);
  json_decref(json);
}

const endpoint envoy_endpoint = {.read = read_call, .next = next_task, .finish = answer_call};
