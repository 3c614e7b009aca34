/* One HTTP/2 connection's gRPC calls, from bytes to bytes. */
#include "server/grpc/grpc.h"

#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>

#include "envoy/call.h"
#include "server/endpoints/endpoints.h"

#define PREFIX 5 /* of a message: a flag for compression, and its length */
#define RATE_LIMIT_PATH "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
#define HEALTH_PATH "/grpc.health.v1.Health/Check"

#define INVALID_ARGUMENT "3"
#define NOT_FOUND "5"
#define RESOURCE_EXHAUSTED "8"
#define UNIMPLEMENTED "12"
#define INTERNAL "13"

/* For a name and a value that are literals, which nghttp2 need not copy. */
#define HEADER(name, value)                                                                        \
  {                                                                                                \
    (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1,                    \
        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE                               \
  }
#define RESPONSE_HEADERS HEADER(":status", "200"), HEADER("content-type", "application/grpc")

typedef struct stream {
  grpc_session *session;
  struct stream *older, *newer;
  int32_t id;
  enum { UNKNOWN_METHOD, RATE_LIMIT, HEALTH } method;
  enum { RECEIVING, DECIDING, ANSWERED } stage;
  bool is_closed; /* while it was deciding */
  int64_t started;
  uint8_t *message; /* the request, and then the answer */
  size_t length, sent;
  size_t counted; /* in the host's bytes */
  generation *rules;
  envoy_call *call;
  tidegate_task task;
} stream;

struct grpc_session {
  grpc_host *host;
  void *link;
  nghttp2_session *http2;
  stream *oldest, *newest;
  size_t deciding;
  bool has_failed;
  char peer[TIDEGATE_ADDRESS_SIZE];
};

static void end_call(stream *self) {
  envoy_call_close(self->call);
  generation_release(self->rules);
  self->call = NULL;
  self->rules = NULL;
}

static void close_stream(stream *self) {
  grpc_session *session = self->session;
  *(self->older ? &self->older->newer : &session->oldest) = self->newer;
  *(self->newer ? &self->newer->older : &session->newest) = self->older;
  session->host->calls--;
  session->host->bytes -= self->counted;
  end_call(self);
  free(self->message);
  free(self);
}

/* ---- Answering ---- */

static void refuse_stream(grpc_session *session, int32_t id, const char *status,
                          const char *cause) {
  char text[3 * sizeof(tidegate_error)];
  size_t length = (size_t)(envoy_escape(text, envoy_bytes(cause), '\x7f') - text);
  const nghttp2_nv headers[] = {
      RESPONSE_HEADERS,
      {(uint8_t *)"grpc-status", (uint8_t *)status, strlen("grpc-status"), strlen(status), 0},
      {(uint8_t *)"grpc-message", (uint8_t *)text, strlen("grpc-message"), length, 0}};
  session->has_failed |=
      nghttp2_submit_response(session->http2, id, headers, 4, NULL) == NGHTTP2_ERR_NOMEM;
  /* Envoy lets the request through, so the operator must hear of it. */
  log_problem(session->host->server->log, session->peer, cause);
  tidegate_metrics_count_request(session->host->server->counters, TIDEGATE_REQUEST_REFUSED);
}

static void refuse(stream *self, const char *status, const char *cause) {
  self->stage = ANSWERED;
  refuse_stream(self->session, self->id, status, cause);
}

static ssize_t read_answer(nghttp2_session *http2, int32_t id, uint8_t *out, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *context) {
  (void)context;
  static const nghttp2_nv success = HEADER("grpc-status", "0");
  stream *self = source->ptr;
  size_t length = self->length - self->sent < room ? self->length - self->sent : room;
  memcpy(out, self->message + self->sent, length);
  if ((self->sent += length) < self->length)
    return (ssize_t)length;
  *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  return nghttp2_submit_trailer(http2, id, &success, 1) ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE
                                                        : (ssize_t)length;
}

static void answer(stream *self, const ProtobufCMessage *message) {
  static const nghttp2_nv headers[] = {RESPONSE_HEADERS};
  size_t length = protobuf_c_message_get_packed_size(message);
  uint8_t *bytes = realloc(self->message, self->length = PREFIX + length);
  if (!bytes) {
    refuse(self, RESOURCE_EXHAUSTED, "out of memory");
    return;
  }
  self->message = bytes;
  self->stage = ANSWERED;
  for (size_t i = 0; i < PREFIX; i++)
    bytes[i] = (uint8_t)((uint64_t)length >> 8 * (PREFIX - 1 - i));
  protobuf_c_message_pack(message, bytes + PREFIX);
  nghttp2_data_provider body = {.source.ptr = self, .read_callback = read_answer};
  self->session->has_failed |= nghttp2_submit_response(self->session->http2, self->id, headers, 2,
                                                       &body) == NGHTTP2_ERR_NOMEM;
}

/* False while it awaits Redis. */
static bool decide(stream *self) {
  grpc_session *session = self->session;
  server *owner = session->host->server;
  while (envoy_call_next(self->call, &self->task))
    if (server_perform(owner, &self->task))
      return false;
  session->deciding--;
  owner->deciding--;
  envoy_answer made;
  envoy_conclude(owner, self->call, self->started, session->peer, &made);
  if (self->is_closed) {
    close_stream(self);
  } else {
    answer(self, &made.response.base);
    end_call(self);
  }
  return true;
}

static void on_task_done(tidegate_task *task) {
  grpc_session *session = ((stream *)task->context)->session;
  if (decide(task->context))
    session->host->has_output(session->link);
}

static void answer_health(stream *self, const Envoy__HealthRequest *asked) {
  Envoy__HealthResponse response = ENVOY__HEALTH_RESPONSE__INIT;
  response.status = self->session->host->server->phase == SERVER_RUNNING ? 1 : 2;
  if (!*asked->service || strcmp(asked->service, "ratelimit") == 0)
    answer(self, &response.base);
  else
    refuse(self, NOT_FOUND, "the only service to check is \"ratelimit\"");
}

/* ---- Receiving ---- */

static size_t stated_length(const uint8_t *message) {
  return (size_t)message[1] << 24 | (size_t)message[2] << 16 | (size_t)message[3] << 8 | message[4];
}

static void start(stream *self) {
  if (self->length < PREFIX || stated_length(self->message) != self->length - PREFIX) {
    refuse(self, INTERNAL, "the call must have one whole message");
    return;
  }
  if (*self->message) {
    refuse(self, UNIMPLEMENTED, "messages may not be compressed");
    return;
  }
  tidegate_error error;
  const void *asked = envoy_unpack(self->method == HEALTH ? &envoy__health_request__descriptor
                                                          : &envoy__request__descriptor,
                                   self->message + PREFIX, self->length - PREFIX, &error);
  if (asked && self->method == HEALTH) {
    answer_health(self, asked);
    return;
  }
  server *owner = self->session->host->server;
  self->rules = server_retain_rules(owner);
  if (!asked || !(self->call = envoy_call_open(self->rules->envoy, asked, &error))) {
    refuse(self, error.status == TIDEGATE_ERR_MEMORY ? RESOURCE_EXHAUSTED : INVALID_ARGUMENT,
           error.message);
    return;
  }
  self->stage = DECIDING;
  self->session->deciding++;
  owner->deciding++;
  self->task.context = self;
  self->task.done = on_task_done;
  decide(self);
}

static int on_begin_headers(nghttp2_session *http2, const nghttp2_frame *frame, void *context) {
  grpc_session *session = context;
  if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
    return 0;
  stream *self = session->host->calls < GRPC_MAX_CALLS ? malloc(sizeof *self) : NULL;
  if (!self) {
    refuse_stream(session, frame->hd.stream_id, RESOURCE_EXHAUSTED, "too many calls are in hand");
    return 0;
  }
  memset(self, 0, offsetof(stream, task));
  self->session = session;
  self->id = frame->hd.stream_id;
  self->started = tidegate_steady_now();
  self->older = session->newest;
  *(session->newest ? &session->newest->newer : &session->oldest) = self;
  session->newest = self;
  session->host->calls++;
  nghttp2_session_set_stream_user_data(http2, self->id, self);
  return 0;
}

static bool is(const uint8_t *bytes, size_t length, const char *text) {
  return length == strlen(text) && memcmp(bytes, text, length) == 0;
}

static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t length, uint8_t flags,
                     void *context) {
  (void)flags, (void)context;
  stream *self = is(name, name_length, ":path")
                     ? nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id)
                     : NULL;
  if (self)
    self->method = is(value, length, RATE_LIMIT_PATH) ? RATE_LIMIT
                   : is(value, length, HEALTH_PATH)   ? HEALTH
                                                      : UNKNOWN_METHOD;
  return 0;
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *context) {
  (void)flags;
  grpc_host *host = ((grpc_session *)context)->host;
  stream *self = nghttp2_session_get_stream_user_data(http2, id);
  if (!self || self->stage != RECEIVING || !length)
    return 0;
  bool is_too_long = self->length + length > PREFIX + ENVOY_MAX_MESSAGE;
  uint8_t *grown = is_too_long || host->bytes + length > GRPC_MAX_BYTES
                       ? NULL
                       : realloc(self->message, self->length + length);
  if (!grown) {
    refuse(self, RESOURCE_EXHAUSTED,
           is_too_long ? "a message may have 1 MiB" : "too many bytes of messages are in hand");
    return 0;
  }
  memcpy((self->message = grown) + self->length, data, length);
  self->counted = self->length += length;
  host->bytes += length;
  return 0;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *context) {
  (void)context;
  stream *self = frame->hd.type <= NGHTTP2_HEADERS
                     ? nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id)
                     : NULL;
  if (!self || self->stage != RECEIVING)
    return 0;
  if (self->method == UNKNOWN_METHOD)
    refuse(self, UNIMPLEMENTED,
           "the only calls are v3's ShouldRateLimit and the health Check, so rules cannot come by "
           "xDS");
  else if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
    start(self);
  return 0;
}

static int on_stream_close(nghttp2_session *http2, int32_t id, uint32_t code, void *context) {
  (void)code, (void)context;
  stream *self = nghttp2_session_get_stream_user_data(http2, id);
  if (self && self->stage == DECIDING)
    self->is_closed = true;
  else if (self)
    close_stream(self);
  return 0;
}

/* ---- The session ---- */

static nghttp2_session *open_http2(grpc_session *self) {
  nghttp2_session_callbacks *callbacks = NULL;
  nghttp2_option *option = NULL;
  nghttp2_session *http2 = NULL;
  if (!nghttp2_session_callbacks_new(&callbacks) && !nghttp2_option_new(&option)) {
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_option_set_no_closed_streams(option, 1);
    if (nghttp2_session_server_new2(&http2, callbacks, self, option))
      http2 = NULL;
  }
  nghttp2_option_del(option);
  nghttp2_session_callbacks_del(callbacks);
  return http2;
}

grpc_session *grpc_session_open(grpc_host *host, void *link, const char *peer) {
  static const nghttp2_settings_entry settings[] = {
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, GRPC_MAX_STREAMS}};
  grpc_session *self = calloc(1, sizeof *self);
  if (!self)
    return NULL;
  self->host = host;
  self->link = link;
  snprintf(self->peer, sizeof self->peer, "%s", peer);
  if ((self->http2 = open_http2(self)) && !nghttp2_submit_settings(self->http2, 0, settings, 1) &&
      !nghttp2_session_set_local_window_size(self->http2, 0, 0, ENVOY_MAX_MESSAGE))
    return self;
  grpc_session_close(self);
  return NULL;
}

void grpc_session_close(grpc_session *self) {
  nghttp2_session_del(self->http2);
  for (stream *each = self->oldest, *next; each; each = next) {
    next = each->newer;
    close_stream(each);
  }
  free(self);
}

bool grpc_session_receive(grpc_session *self, const uint8_t *bytes, size_t length) {
  return nghttp2_session_mem_recv(self->http2, bytes, length) >= 0;
}

size_t grpc_session_output(grpc_session *self, const uint8_t **bytes) {
  ssize_t length = self->has_failed ? 0 : nghttp2_session_mem_send(self->http2, bytes);
  self->has_failed |= length < 0 || length > GRPC_MAX_OUTPUT;
  return self->has_failed ? 0 : (size_t)length;
}

void grpc_session_go_away(grpc_session *self, bool is_final) {
  if (is_final)
    nghttp2_submit_goaway(self->http2, 0, nghttp2_session_get_last_proc_stream_id(self->http2),
                          NGHTTP2_NO_ERROR, NULL, 0);
  else
    nghttp2_submit_shutdown_notice(self->http2);
}

bool grpc_session_is_deciding(const grpc_session *self) {
  return self->deciding > 0;
}

bool grpc_session_is_over(const grpc_session *self) {
  return self->has_failed ||
         (!nghttp2_session_want_read(self->http2) && !nghttp2_session_want_write(self->http2));
}

bool grpc_session_is_stalled(const grpc_session *self, int64_t now) {
  return self->oldest && self->oldest->stage != DECIDING &&
         now - self->oldest->started > GRPC_PATIENCE;
}
