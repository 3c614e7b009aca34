/* The least that a gRPC server on nghttp2 can do: it answers every call with the same bytes.
 * Usage: bench_grpc_sketch PORT. It serves one connection at a time. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEADER(name, value)                                                                        \
  {                                                                                                \
    (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1,                    \
        NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE                               \
  }

static ssize_t read_answer(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *context) {
  (void)source, (void)context;
  static const uint8_t answer[] = {0, 0, 0, 0, 6, 8, 1, 18, 2, 8, 1};
  static const nghttp2_nv success = HEADER("grpc-status", "0");
  if (room < sizeof answer)
    return NGHTTP2_ERR_CALLBACK_FAILURE;
  memcpy(out, answer, sizeof answer);
  *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  nghttp2_submit_trailer(session, id, &success, 1);
  return sizeof answer;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
  (void)context;
  static const nghttp2_nv headers[] = {HEADER(":status", "200"),
                                       HEADER("content-type", "application/grpc")};
  if (frame->hd.type == NGHTTP2_DATA && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
    nghttp2_submit_response(session, frame->hd.stream_id, headers, 2,
                            &(nghttp2_data_provider){.read_callback = read_answer});
  return 0;
}

static void serve(int client, nghttp2_session *session) {
  static uint8_t input[1 << 16], output[1 << 20];
  nghttp2_submit_settings(session, 0, NULL, 0);
  for (ssize_t length; (length = read(client, input, sizeof input)) > 0 &&
                       nghttp2_session_mem_recv(session, input, (size_t)length) >= 0;) {
    size_t used = 0;
    for (const uint8_t *bytes;
         used < sizeof output / 2 && (length = nghttp2_session_mem_send(session, &bytes)) > 0;
         used += (size_t)length)
      memcpy(output + used, bytes, (size_t)length);
    if (used && send(client, output, used, MSG_NOSIGNAL) < 0)
      return;
  }
}

int main(int argc, char **argv) {
  struct sockaddr_in address = {.sin_family = AF_INET,
                                .sin_port =
                                    htons(argc == 2 ? (uint16_t)strtoul(argv[1], NULL, 10) : 0),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  nghttp2_session_callbacks *callbacks;
  nghttp2_option *option;
  if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) ||
      listen(listener, 8) || nghttp2_session_callbacks_new(&callbacks) ||
      nghttp2_option_new(&option))
    return 1;
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
  nghttp2_option_set_no_closed_streams(option, 1);
  nghttp2_session *session;
  for (int client; (client = accept(listener, NULL, NULL)) >= 0 &&
                   !nghttp2_session_server_new2(&session, callbacks, NULL, option);
       close(client)) {
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    serve(client, session);
    nghttp2_session_del(session);
  }
  return 1;
}
