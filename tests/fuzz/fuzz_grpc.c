/* The bytes are given to a connection as they are, and to another as a call's message, which must
 * be answered. Either way nothing may be left in hand. */
#include <stdlib.h>

#include "server/grpc/grpc.h"

#define MOST_IN_A_FRAME 16000

static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0";
static const char request[] = "\0\0\x43\1\4\0\0\0\1\x83\x86\1\1a\4\x3c"
                              "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

static void require(bool condition) {
  if (!condition)
    abort();
}

static server *open_server(void) {
  static const char text[] =
      "{domain: d, descriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 2}, "
      "descriptors: [{key: remote_address, value: a*b*, share_threshold: true, shadow_mode: true, "
      "rate_limit: {rule: 3/s; 5/1m rolling_window; ban 1s}}]}]}";
  static server owner;
  if (owner.store)
    return &owner;
  config_error error;
  server_settings settings = {.policy = config_empty("", &error),
                              .envoy = envoy_config_parse(text, strlen(text), "", &error)};
  owner.store = tidegate_store_open("memory://?max_memory=1MiB", NULL);
  owner.rules = generation_open(&settings, owner.store, &(tidegate_error){0});
  owner.log = log_open();
  require(settings.envoy && owner.rules && owner.log);
  return &owner;
}

/* Returns whether the first stream was ended. */
static bool converse(const char *start, size_t start_length, const uint8_t *rest, size_t length) {
  grpc_host host = {.server = open_server()};
  grpc_session *session = grpc_session_open(&host, NULL, "");
  bool is_ended = false;
  if (grpc_session_receive(session, (const uint8_t *)preface, sizeof preface - 1) &&
      grpc_session_receive(session, (const uint8_t *)start, start_length) &&
      grpc_session_receive(session, rest, length))
    for (const uint8_t *frame; grpc_session_output(session, &frame);)
      is_ended |= frame[3] == 1 && frame[4] & 1;
  grpc_session_close(session);
  require(!host.calls && !host.bytes && !host.server->deciding);
  return is_ended;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  converse(request, sizeof request - 1, data, size);
  if (size > MOST_IN_A_FRAME)
    return 0;
  uint8_t frame[14 + MOST_IN_A_FRAME] = {
      0, (uint8_t)((size + 5) >> 8), (uint8_t)(size + 5), 0, 1, 0, 0, 0, 1, 0, 0,
      0, (uint8_t)(size >> 8),       (uint8_t)size};
  memcpy(frame + 14, data, size);
  require(converse(request, sizeof request - 1, frame, 14 + size));
  return 0;
}
