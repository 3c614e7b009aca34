/* A non-blocking socket, with or without TLS, and the replies that come over it. It raises no
 * SIGPIPE and is closed on exec. */
#ifndef TG_REDIS_STREAM_H
#define TG_REDIS_STREAM_H

#include <openssl/ssl.h>
#include <sys/socket.h>
#include <tidegate.h>

#include "os/os.h"

typedef enum tg_progress { TG_DONE, TG_WAITING, TG_FAILED } tg_progress;

typedef struct tg_socket_address {
  struct sockaddr_storage bytes;
  socklen_t length;
} tg_socket_address;

/* What the TLS streams of one store share. */
typedef struct tg_tls {
  bool verify_host;
  SSL_CTX *context;
  BIO_METHOD *method;
} tg_tls;

/* Must not move while it is open. */
typedef struct tg_stream {
  tg_descriptor socket;
  short events; /* what to poll for, after TG_WAITING */
  SSL *tls;
  tidegate_error fault; /* after TG_FAILED */
} tg_stream;

/* Reads the endpoint's certificates. Call tg_tls_close even if it fails. */
tidegate_status tg_tls_open(tg_tls *tls, const tidegate_endpoint *endpoint, tidegate_error *error);
void tg_tls_close(tg_tls *tls);

/* Each of these two is called again for as long as it is waiting. */
tg_progress tg_stream_connect(tg_stream *stream, const tg_socket_address *address);
tg_progress tg_stream_secure(tg_stream *stream, const tg_tls *tls, const char *host);

/* Writes for POLLOUT, and reads for POLLIN. TG_DONE says that `count` bytes, at least one, moved.
 */
tg_progress tg_stream_move(tg_stream *stream, short way, char *bytes, size_t length, size_t *count);

/* Sends nothing, so a child of fork may close its copy. */
void tg_stream_close(tg_stream *stream);

/* Turns bytes into replies, in bounded time and memory. All zeros is a new one. */
typedef struct tg_reader {
  struct redisReader *parser;
  struct redisReply *parsed;
  size_t fed; /* since the last reply */
  tidegate_reply *nodes;
} tg_reader;

void tg_reader_close(tg_reader *reader);

/* False here or from tg_reader_next means that the stream cannot be read any further. */
bool tg_reader_feed(tg_reader *reader, const char *bytes, size_t length);

/* Sets `reply`, which lasts until the next call, or sets it to NULL if more bytes are needed. */
bool tg_reader_next(tg_reader *reader, const tidegate_reply **reply);

/* Whether all that was fed has been given out as replies. */
bool tg_reader_is_empty(const tg_reader *reader);

#endif
