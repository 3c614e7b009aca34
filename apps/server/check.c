/* /check: a proxy asks whether to let a request through. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "endpoints.h"
#include "guard.h"

/* `joined` has room for all the headers. NULL if there is no such header. */
static const char *join_forwarded_for(const request_head *head, char *joined) {
  char *end = NULL;
  for (size_t i = 0; i < head->header_count; i++)
    if (strcasecmp(head->headers[i].name, "X-Forwarded-For") == 0)
      end = stpcpy(end ? stpcpy(end, ",") : joined, head->headers[i].value);
  return end ? joined : NULL;
}

/* Without what a rule matches on, the rule would let everything through. */
static bool refuse_without(request *self, const char *header) {
  self->error.status = TIDEGATE_ERR_PROXY;
  snprintf(self->error.message, sizeof self->error.message,
           "the rules need %s, which the proxy did not send", header);
  return request_fail(self);
}

static bool read_forwarded(request *self, const request_head *head, policy_request *original) {
  const char *method = request_header(head, "X-Forwarded-Method");
  const char *host = request_header(head, "X-Forwarded-Host");
  const char *target = request_header(head, "X-Forwarded-Uri");
  if (!target && self->rules->settings->reads_paths)
    return refuse_without(self, "X-Forwarded-Uri");
  if (!method && self->rules->settings->reads_methods)
    return refuse_without(self, "X-Forwarded-Method");
  original->method = method;
  original->target = target;
  if (host)
    original->host = host;
  return true;
}

/* Envoy appends the path and keeps the method and host. It also passes on whatever X-Forwarded-Uri
 * its client wrote, so the two styles must never be mixed. */
static bool uses_forwarded(config_proxy proxy, const char *appended) {
  return proxy == CONFIG_PROXY_UNSET ? !*appended : proxy != CONFIG_PROXY_ENVOY;
}

static void pass_unlimited(request *self) {
  metrics *counts = &self->server->metrics;
  ++*(self->match.exempt ? &counts->exempt : &counts->unmatched);
  request_reply(self, MHD_HTTP_OK, NULL, "");
}

static bool read_check(request *self, const request_head *head) {
  const config *settings = self->rules->settings;
  char joined[REQUEST_MAX_HEADER_BYTES];
  const char *forwarded_for = join_forwarded_for(head, joined);
  if (tidegate_client_find(self->peer, forwarded_for, &settings->proxies, &self->client,
                           &self->error) != TIDEGATE_OK)
    return request_fail(self);
  bool trusted = guard_trusts_peer(self);
  if (forwarded_for && !trusted)
    log_problem(self->server->log, self,
                "forwarding headers are ignored, because the peer is not in trusted_proxies");
  if (!guard_check(self, head, trusted && forwarded_for))
    return false;

  policy_request original = {.client = &self->client,
                             .method = head->method,
                             .host = request_header(head, "Host"),
                             .target = head->path + strlen(CHECK_PREFIX),
                             .headers = head->headers,
                             .header_count = head->header_count};
  if (trusted && uses_forwarded(settings->proxy, original.target) &&
      !read_forwarded(self, head, &original))
    return false;
  if (policy_match_request(self->rules->policy, &original, &self->match, &self->error) !=
      TIDEGATE_OK)
    return request_fail(self);

  /* A held request takes up a connection, and some must remain for those that need not wait. */
  const server *owner = self->server;
  bool may_hold = owner->deciding <= owner->connections.limit / 4 * 3;
  policy_begin(&self->decision, &self->match, may_hold ? settings->timeout : 0);
  if (self->match.is_denied || policy_next(&self->decision, &(policy_step){0}))
    return true;
  pass_unlimited(self);
  return false;
}

static void decide(request *self) {
  self->status = policy_run(&self->decision, &self->error);
}

static int64_t after(int64_t duration, int64_t passed) {
  return duration > passed ? duration - passed : 0;
}

/* The answer will be sent after the hold, and should describe that moment. */
static void skip_delay(policy_decision *decision) {
  tidegate_result *result = &decision->result;
  for (size_t i = 0; i < TIDEGATE_MAX_CALL_LIMITS; i++) {
    tidegate_figures *figures = &decision->figures[i];
    figures->reset_after = after(figures->reset_after, result->delay);
    figures->next_after = after(figures->next_after, result->delay);
    figures->remaining += !figures->remaining && !figures->next_after;
  }
  result->next_after = after(result->next_after, result->delay);
  result->remaining += !result->remaining && !result->next_after;
  result->reset_after = after(result->reset_after, result->delay);
  result->now += result->delay;
  result->delay = 0;
}

static void answer_check(request *self) {
  policy_decision *decision = &self->decision;
  if (decision->result.allowed && self->match.count == 0) {
    pass_unlimited(self);
    return;
  }
  request_record(self);
  if (decision->result.allowed && self->match.enforced == 0) {
    request_reply(self, MHD_HTTP_OK, NULL, "");
    return;
  }
  if (decision->result.allowed && decision->result.delay > 0) {
    self->hold = decision->result.delay;
    skip_delay(decision);
  }
  tidegate_answer answer;
  if (tidegate_answer_format(self->match.items, self->match.enforced, &decision->result,
                             decision->figures, &answer) != TIDEGATE_OK)
    return;
  if (decision->result.allowed || self->rules->settings->proxy != CONFIG_PROXY_NGINX) {
    request_reply(self, (unsigned)answer.status, NULL, answer.body);
  } else {
    /* nginx turns a 429 into 500, and cannot read a body. Its recipe rebuilds both from this. */
    request_reply(self, MHD_HTTP_FORBIDDEN, NULL, "");
    request_reply_header(self, "Tidegate-Problem", answer.body);
  }
  for (size_t i = 0; i < answer.header_count; i++)
    request_reply_header(self, answer.headers[i].name, answer.headers[i].value);
}

const endpoint check_endpoint = {.read = read_check, .work = decide, .finish = answer_check};
