/* Carries requests from libmicrohttpd to the endpoints, and their answers back. */
#include "server/server.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "server/endpoints/endpoints.h"
#include "server/grpc/grpc.h"
#include "server/loop.h"

#define IDLE_SECONDS 120    /* longer than the proxies keep an idle connection */
#define KEPT_KEY_BYTES 4096 /* between the requests of a connection */
/* A load balancer goes on sending requests until it has seen /healthz fail. */
#define NOTICE_MILLISECONDS 5000
#define DRAIN_TIME (5 * TIDEGATE_SECOND)

/* libmicrohttpd keeps the headers, their index, a second copy of the cookies and the answer's
 * headers in this. It clears it all after each request, so more would cost speed. */
#define CONNECTION_MEMORY (96 << 10)

static void resume(void *subject) {
  request *self = subject;
  event_loop *loop = self->server->loop;
  MHD_resume_connection(self->http);
  if (loop)
    event_loop_wake(loop);
}

static void end_hold(void *subject, bool has_left) {
  ((request *)subject)->has_left = has_left;
  resume(subject);
}

static void work_and_resume(void *subject) {
  request *self = subject;
  self->endpoint->work(self);
  resume(self);
}

/* On a local store, or at the admin address, the tasks are all carried out at once. */
static bool awaits_redis(request *self) {
  while (self->endpoint->next(self))
    if (server_perform(self->server, &self->task))
      return true;
  return false;
}

static void on_task_done(tidegate_task *task) {
  if (!awaits_redis(task->context))
    resume(task->context);
}

/* The path is compared as it was sent, so nothing that Envoy appends can lead out of /check. */
static const endpoint *route(const char *path) {
  size_t length = strlen(CHECK_PREFIX);
  if (strncmp(path, CHECK_PREFIX, length) == 0 && (!path[length] || path[length] == '/'))
    return &check_endpoint;
  if (strncmp(path, API_PREFIX, strlen(API_PREFIX)) == 0)
    return &api_endpoint;
  if (strcmp(path, "/metrics") == 0)
    return &metrics_endpoint;
  if (strcmp(path, "/json") == 0)
    return &envoy_endpoint;
  return strcmp(path, "/healthz") == 0 || strcmp(path, "/healthcheck") == 0 ? &health_endpoint
                                                                            : NULL;
}

static enum MHD_Result collect_header(void *context, enum MHD_ValueKind kind, const char *name,
                                      const char *value) {
  (void)kind;
  request_head *head = context;
  if (head->header_count == REQUEST_MAX_HEADERS)
    return MHD_NO;
  head->headers[head->header_count++] = (tidegate_header){name, value ? value : ""};
  return MHD_YES;
}

static bool read_request(request *self, const char *method, const char *path) {
  server *owner = self->server;
  self->started = tidegate_steady_now();
  if (owner->phase == SERVER_CLOSED)
    return request_refuse(self, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
  self->rules = server_retain_rules(owner);
  self->endpoint = route(path);
  if (!self->endpoint)
    return request_refuse(self, MHD_HTTP_NOT_FOUND,
                          "the endpoints are /check, /v1/, /metrics and /healthz");
  if (self->endpoint == &metrics_endpoint && !owner->answers_operators)
    return request_refuse(self, MHD_HTTP_NOT_FOUND, "/metrics is at the admin address");
  if (self->endpoint == &check_endpoint && owner != owner->front)
    return request_refuse(self, MHD_HTTP_NOT_FOUND,
                          "this is the admin address, which has no /check");
  if (self->endpoint == &check_endpoint && !self->rules->settings->rule_count)
    return request_refuse(self, MHD_HTTP_NOT_FOUND, "/check needs --config or --limit");
  request_head head;
  head.method = method;
  head.path = path;
  head.header_count = 0;
  MHD_get_connection_values(self->http, MHD_HEADER_KIND, collect_header, &head);
  return self->endpoint->read(self, &head);
}

/* From here on, the request will not be suspended. */
static void settle(request *self) {
  if (self->stage == REQUEST_WORKING || self->stage == REQUEST_HELD)
    self->server->deciding--;
  if (self->stage == REQUEST_HELD)
    self->server->held--;
  self->stage = REQUEST_ANSWERED;
}

static enum MHD_Result send_reply(request *self) {
  settle(self);
  if (self->server->phase != SERVER_RUNNING)
    request_reply_header(self, "Connection", "close");
  return self->response ? MHD_queue_response(self->http, self->code, self->response) : MHD_NO;
}

static enum MHD_Result finish_work(request *self) {
  if (self->status == TIDEGATE_OK)
    self->endpoint->finish(self);
  else
    request_fail(self);
  if (self->hold == 0)
    return send_reply(self);
  self->stage = REQUEST_HELD;
  self->server->held++;
  MHD_suspend_connection(self->http);
  delays_add(self->server->delays, tidegate_steady_now() + self->hold, self->link.socket, self);
  return MHD_YES;
}

static enum MHD_Result start_work(request *self, const char *method, const char *path) {
  server *owner = self->server;
  connections_set_busy(&self->link);
  self->stage = REQUEST_WORKING;
  /* Counted before the phase is read, so that a stop either sees this request or is seen by it. */
  owner->deciding++;
  if (!read_request(self, method, path))
    return send_reply(self);
  self->task_kind = NO_TASK;
  if (self->endpoint->next && !awaits_redis(self))
    return finish_work(self);
  MHD_suspend_connection(self->http);
  if (!self->endpoint->next)
    worker_submit(owner->worker, &self->job);
  return MHD_YES;
}

/* libmicrohttpd closes the connection after an answer given this early, so only refusals are. */
static enum MHD_Result receive_head(request *self) {
  self->stage = REQUEST_RECEIVING;
  self->server->in_hand++;
  size_t bytes =
      MHD_get_connection_info(self->http, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
  const char *length = MHD_lookup_connection_value(self->http, MHD_HEADER_KIND, "Content-Length");
  const char *cookies = MHD_lookup_connection_value(self->http, MHD_HEADER_KIND, "Cookie");
  if (bytes + (cookies ? strlen(cookies) : 0) > REQUEST_MAX_HEADER_BYTES ||
      MHD_get_connection_values(self->http, MHD_HEADER_KIND, NULL, NULL) > REQUEST_MAX_HEADERS)
    request_refuse(self, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE,
                   "the limit is %d headers and %d KiB, in which cookies count twice",
                   REQUEST_MAX_HEADERS, REQUEST_MAX_HEADER_BYTES >> 10);
  else if (length && strtoull(length, NULL, 10) > REQUEST_MAX_BODY)
    request_refuse(self, 413, "the limit is %d KiB", REQUEST_MAX_BODY >> 10);
  else
    return MHD_YES;
  return send_reply(self);
}

/* No answer can be sent part way through a body, so one that grows too large is cut off. */
static enum MHD_Result receive_body(request *self, const char *data, size_t *length) {
  size_t total = self->body_length + *length;
  char *body = total <= REQUEST_MAX_BODY ? realloc(self->body, total) : NULL;
  if (!body)
    return MHD_NO;
  memcpy(body + self->body_length, data, *length);
  self->body = body;
  self->body_length = total;
  *length = 0;
  return MHD_YES;
}

/* A connection that is suspended in this call is read in vain when it resumes, and then taken out
 * of epoll's set again for its next request. One that is suspended in the next call is not. */
static enum MHD_Result finish_receiving(request *self, const char *method, const char *path) {
  if (!event_loop_transport(self->server->loop))
    return start_work(self, method, path);
  connections_set_busy(&self->link);
  self->stage = REQUEST_RECEIVED;
  return MHD_YES;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *length, void **slot) {
  (void)context, (void)version;
  if (!*slot)
    *slot = MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  request *self = *slot;
  if (!self || self->link.dropped)
    return MHD_NO;
  switch (self->stage) {
  case REQUEST_NONE:
    return receive_head(self);
  case REQUEST_RECEIVING:
    return *length > 0 ? receive_body(self, data, length) : finish_receiving(self, method, path);
  case REQUEST_RECEIVED:
    return start_work(self, method, path);
  case REQUEST_WORKING:
    return finish_work(self);
  case REQUEST_HELD:
    return self->has_left ? MHD_NO : send_reply(self);
  default:
    return MHD_NO;
  }
}

static void end_request(request *self) {
  if (self->stage == REQUEST_NONE)
    return;
  server *owner = self->server;
  settle(self);
  if (self->response)
    MHD_destroy_response(self->response);
  tidegate_admission_close(self->admission);
  self->admission = NULL;
  envoy_call_close(self->envoy_call);
  self->envoy_call = NULL;
  generation_release(self->rules);
  if (self->match.text_size > KEPT_KEY_BYTES)
    policy_match_release(&self->match);
  free(self->body);
  free(self->metrics);
  self->metrics = NULL;
  json_decref(self->document);
  self->document = NULL;
  self->function = NULL;
  self->stage = REQUEST_NONE;
  self->rules = NULL;
  self->body = NULL;
  self->body_length = 0;
  self->status = TIDEGATE_OK;
  self->response = NULL;
  self->hold = 0;
  connections_set_idle(&owner->connections, &self->link);
  owner->in_hand--;
}

static void on_completed(void *context, struct MHD_Connection *http, void **slot,
                         enum MHD_RequestTerminationCode reason) {
  (void)context, (void)http, (void)reason;
  if (*slot)
    end_request(*slot);
  *slot = NULL;
}

static request *open_connection(server *owner, struct MHD_Connection *http) {
  request *self = calloc(1, sizeof *self);
  if (!self)
    return NULL;
  self->server = owner;
  self->http = http;
  self->job.subject = self->task.context = self;
  self->task.done = on_task_done;
  self->peer_is_local = listener_describe(
      MHD_get_connection_info(http, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr, self->peer);
  connections_add(&owner->connections, &self->link,
                  MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
  return self;
}

static void on_connection(void *context, struct MHD_Connection *http, void **slot,
                          enum MHD_ConnectionNotificationCode event) {
  server *owner = context;
  request *self = *slot;
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    *slot = open_connection(owner, http);
  } else if (self) {
    end_request(self);
    connections_remove(&owner->connections, &self->link);
    policy_match_release(&self->match);
    free(self->target);
    free(self);
  }
}

static enum MHD_Result on_accept(void *context, const struct sockaddr *address, socklen_t length) {
  (void)address, (void)length;
  return connections_make_room(&((server *)context)->connections) ? MHD_YES : MHD_NO;
}

/* libmicrohttpd would index each parameter in the connection's memory, and fall silent when that
 * runs out. It has no setting for that, so the query is taken out of its buffer first. */
static void *take_query(void *context, const char *target, struct MHD_Connection *http) {
  (void)context;
  request *self = MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  char *query = target ? strchr(target, '?') : NULL;
  if (self) {
    free(self->target);
    self->target = query && query[1] ? strdup(target) : NULL;
  }
  if (query && query[1])
    query[1] = '\0';
  return NULL;
}

static size_t keep_escapes(void *context, struct MHD_Connection *http, char *text) {
  (void)context, (void)http;
  return strlen(text);
}

static struct MHD_Daemon *start_daemon(server *owner, unsigned most_connections) {
  /* clang-format off */
  return MHD_start_daemon(
      (owner->loop ? MHD_USE_AUTO : MHD_USE_AUTO_INTERNAL_THREAD) | MHD_ALLOW_SUSPEND_RESUME,
      0, on_accept, owner, on_request, owner,
      MHD_OPTION_LISTEN_SOCKET, owner->listener.socket,
      MHD_OPTION_CONNECTION_LIMIT, most_connections,
      MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
      MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
      MHD_OPTION_NOTIFY_CONNECTION, on_connection, owner,
      MHD_OPTION_NOTIFY_COMPLETED, on_completed, owner,
      MHD_OPTION_URI_LOG_CALLBACK, take_query, owner,
      MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, owner,
      MHD_OPTION_END);
  /* clang-format on */
}

/* Waits for every decision and hold, and a while longer for slow clients to send or read. */
static void wait_for_requests(const server *owner, int64_t patience) {
  int64_t deadline = tidegate_steady_now() + patience;
  do {
    poll(NULL, 0, 10);
    if (owner->deciding > 0)
      deadline = tidegate_steady_now() + patience;
  } while (owner->in_hand > 0 && tidegate_steady_now() < deadline);
}

static void drain(server *owner, struct MHD_Daemon *daemon) {
  owner->phase = SERVER_DRAINING;
  if (owner == owner->front &&
      (!owner->listener.local || (owner->grpc && !owner->grpc_address->local)))
    poll(NULL, 0, NOTICE_MILLISECONDS);
  owner->in_hand += owner->grpc != NULL;
  if (owner->loop)
    event_loop_quiesce(owner->loop);
  else
    MHD_quiesce_daemon(daemon);
  /* The socket may not be closed before the daemon stops, but this turns newcomers away now. */
  shutdown(owner->listener.socket, SHUT_RDWR);
  wait_for_requests(owner, DRAIN_TIME);
  owner->phase = SERVER_CLOSED;
  wait_for_requests(owner, DRAIN_TIME / 50);
}

bool http_serve(server *owner, void (*wait)(void *context), void *context) {
  connections_start(&owner->connections);
  size_t most = owner->connections.limit + CONNECTIONS_SLACK;
  bool needs_loop =
      owner->grpc_address || (owner == owner->front && tidegate_store_is_remote(owner->store));
  owner->grpc = owner->grpc_address ? grpc_listener_open(owner) : NULL;
  if (needs_loop && (owner->grpc || !owner->grpc_address))
    owner->loop = event_loop_open(owner->store, owner->grpc);
  owner->transport = event_loop_transport(owner->loop);
  owner->worker = worker_open(work_and_resume);
  owner->delays = delays_open(most, end_hold);
  owner->log = log_open();
  bool is_whole = owner->worker && owner->delays && owner->log && (owner->loop || !needs_loop);
  struct MHD_Daemon *daemon = is_whole ? start_daemon(owner, (unsigned)most) : NULL;
  bool has_run = daemon && (!owner->loop || event_loop_start(owner->loop, daemon));
  if (has_run) {
    wait(context);
    drain(owner, daemon);
  }
  /* These go first, since either may still be returning from a call into the daemon. */
  worker_close(owner->worker);
  delays_close(owner->delays);
  event_loop_close(owner->loop);
  grpc_listener_close(owner->grpc);
  if (daemon)
    MHD_stop_daemon(daemon);
  log_close(owner->log);
  return has_run;
}
