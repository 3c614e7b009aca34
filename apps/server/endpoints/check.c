/* /check: a proxy asks whether to let a request through. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "server/endpoints/endpoints.h"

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

static bool read_forwarded(request *self, const request_head *head, policy_request *original,
                           bool is_url) {
  const char *method_header = is_url ? "X-Original-Method" : "X-Forwarded-Method";
  const char *target_header = is_url ? "X-Original-URL" : "X-Forwarded-Uri";
  const char *host = is_url ? NULL : request_header(head, "X-Forwarded-Host");
  original->method = request_header(head, method_header);
  original->target = request_header(head, target_header);
  if (!original->target && self->rules->settings->reads_paths)
    return refuse_without(self, target_header);
  if (!original->method && self->rules->settings->reads_methods)
    return refuse_without(self, method_header);
  original->host = host ? host : original->host;
  return true;
}

/* The host is as its client wrote it, and may hold anything but a slash. */
static void split_url(policy_request *original, char *host) {
  const char *start = original->target ? strstr(original->target, "://") : NULL;
  if (!start)
    return;
  size_t length = strcspn(start += strlen("://"), "/");
  host[length] = '\0';
  original->host = memcpy(host, start, length);
  original->target = start + length;
}

/* Envoy passes on whatever X-Forwarded-Uri its client wrote, so styles must never be mixed. */
static int style_of(const server_proxy *proxy, const char *appended) {
  return proxy ? (int)proxy->style : *appended == '/' ? PROXY_APPENDS : PROXY_FORWARDS;
}

static int64_t shorter(int64_t timeout, int64_t bound) {
  return bound && bound < timeout ? bound : timeout;
}

/* A request that the proxy would give up on is denied instead, and not charged. */
static int64_t longest_hold(const request *self, const request_head *head) {
  const server *owner = self->server;
  /* A held request takes up a connection, and some must remain for those that need not wait. */
  if (owner->deciding > owner->connections.limit / 4 * 3)
    return 0;
  const server_proxy *proxy = self->rules->server.proxy;
  const char *stated = request_header(head, "Tidegate-Longest-Hold");
  int64_t bound = proxy ? proxy->longest_hold : 0;
  if (stated)
    tidegate_duration_parse(stated, &bound, NULL);
  return shorter(self->rules->settings->timeout, bound);
}

static bool needs_address(const policy_match *match) {
  for (size_t i = 0; i < match->count; i++)
    if (match->items[i].is_by_address)
      return true;
  return false;
}

static void pass_unlimited(request *self) {
  bool is_exempt = self->match.standing.is_exempt || self->match.count;
  tidegate_metrics_count_request(self->server->counters,
                                 is_exempt ? TIDEGATE_REQUEST_EXEMPT : TIDEGATE_REQUEST_UNMATCHED);
  request_reply(self, MHD_HTTP_OK, NULL, "");
}

/* nginx turns any other status into 500, and cannot read a body. Its recipe rebuilds both from
 * this. */
static bool refuse_by_403(request *self, const char *problem) {
  const server_proxy *proxy = self->rules->server.proxy;
  if (!proxy || !proxy->denies_by_403)
    return false;
  request_reply(self, MHD_HTTP_FORBIDDEN, NULL, "");
  request_reply_header(self, "Tidegate-Problem", problem);
  return true;
}

static bool refuse_match(request *self) {
  if (self->error.status != TIDEGATE_ERR_KEY ||
      !refuse_by_403(self, "{\"title\":\"Bad Request\",\"status\":400}"))
    return request_fail(self);
  tidegate_metrics_count_request(self->server->counters, TIDEGATE_REQUEST_REFUSED);
  return false;
}

static bool read_check(request *self, const request_head *head) {
  const config *settings = self->rules->settings;
  char joined[REQUEST_MAX_HEADER_BYTES];
  const char *forwarded_for = join_forwarded_for(head, joined);
  if (tidegate_client_find(self->peer, forwarded_for, &settings->proxies, &self->client,
                           &self->error) != TIDEGATE_OK)
    return request_fail(self);
  bool trusted = access_trusts_peer(self);
  if (forwarded_for && !trusted)
    log_problem(self->server->log, self->peer,
                "forwarding headers are ignored, because the peer is not in trusted_proxies");
  if (!access_check(self, head, trusted && forwarded_for))
    return false;

  policy_request original = {.client = &self->client,
                             .method = head->method,
                             .host = request_header(head, "Host"),
                             .target =
                                 (self->target ? self->target : head->path) + strlen(CHECK_PREFIX),
                             .headers = head->headers,
                             .header_count = head->header_count};
  int style = trusted ? style_of(self->rules->server.proxy, original.target) : PROXY_APPENDS;
  if (style != PROXY_APPENDS && !read_forwarded(self, head, &original, style == PROXY_GIVES_URL))
    return false;
  if (style == PROXY_GIVES_URL)
    split_url(&original, joined);
  if (policy_match_request(self->rules->policy, &original, &self->match, &self->error) !=
      TIDEGATE_OK)
    return refuse_match(self);

  /* Every client would have the proxy's address, and so share one allowance. */
  if (self->rules->server.proxy && !forwarded_for && needs_address(&self->match))
    return refuse_without(self, "X-Forwarded-For");

  tidegate_store *store = self->server->store;
  if (!self->match.count && !self->match.is_denied && !tidegate_store_may_block(store)) {
    pass_unlimited(self);
    return false;
  }
  int64_t timeout = longest_hold(self, head);
  self->admission = tidegate_admission_open(store, &self->client, timeout, &self->error);
  return (self->admission &&
          policy_admit(&self->match, timeout, self->admission, &self->error) == TIDEGATE_OK) ||
         request_fail(self);
}

/* The answer is made as if any delay were over, and is then held for that long. */
static void answer_check(request *self) {
  tidegate_summary summary;
  tidegate_admission_summarize(self->admission, 0, &summary);
  self->result = summary.result;
  if (!request_take_outcomes(self) && self->result.allowed) {
    pass_unlimited(self);
    return;
  }
  request_record(self);
  tidegate_answer answer;
  tidegate_answer_format(summary.items, summary.count, &summary.result, summary.figures, &answer);
  policy_allow_origin(self->match.standing.origin, &answer);
  if (self->result.allowed || !refuse_by_403(self, answer.body))
    request_reply(self, (unsigned)answer.status, NULL, answer.body);
  for (size_t i = 0; i < answer.header_count; i++)
    request_reply_header(self, answer.headers[i].name, answer.headers[i].value);
}

const endpoint check_endpoint = {
    .read = read_check, .next = request_next_step, .finish = answer_check};
