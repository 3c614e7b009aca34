#include "redis/transport/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "os/fork.h"

static bool must_wait(void) {
  return errno == EAGAIN || errno == EWOULDBLOCK || errno == EINTR;
}

static tg_progress wait_for(tg_stream *stream, short events) {
  stream->events = events;
  return TG_WAITING;
}

/* `number` is an errno, or 0 for the end of the stream. */
static tg_progress fail_with(tg_stream *stream, int number) {
  tg_error_set(&stream->fault, TIDEGATE_ERR_UNAVAILABLE, "%s",
               number ? strerror(number) : "it closed the connection");
  return TG_FAILED;
}

/* ---- TLS ------------------------------------------------------------------------------------- */

/* OpenSSL's own socket BIO only reads, since its write() raises SIGPIPE. */
static int bio_write(BIO *bio, const char *bytes, int length) {
  tg_stream *stream = BIO_get_data(bio);
  ssize_t count = send(stream->socket.number, bytes, (size_t)length, MSG_NOSIGNAL);
  BIO_clear_retry_flags(bio);
  if (count < 0 && must_wait())
    BIO_set_retry_write(bio);
  return (int)count;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

static const char *tls_reason(unsigned long code) {
  const char *reason =
      ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
  return reason ? reason : "no reason given";
}

static tidegate_status refuse_file(tidegate_error *error, const char *option, const char *path) {
  tg_error_set(error, TIDEGATE_ERR_CONFIGURATION, "cannot use %s \"%.150s\": %s", option, path,
               tls_reason(ERR_peek_error()));
  ERR_clear_error();
  return TIDEGATE_ERR_CONFIGURATION;
}

/* Ends with tg_fork_allow. */
static void enter_openssl(void) {
  tg_fork_hold_off();
  ERR_clear_error();
  errno = 0;
}

static tidegate_status set_up_tls(tg_tls *tls, const tidegate_endpoint *endpoint,
                                  tidegate_error *error) {
  SSL_CTX *context = tls->context = SSL_CTX_new(TLS_client_method());
  tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tidegate socket");
  if (!context || !tls->method)
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  tls->verify_host = endpoint->tls_verify_host;
  BIO_meth_set_write(tls->method, bio_write);
  BIO_meth_set_ctrl(tls->method, bio_control);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF); /* a reply shows its own end */
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_verify(context, endpoint->tls_verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
  /* With no passphrase at all, OpenSSL would ask for one on the terminal. */
  SSL_CTX_set_default_passwd_cb_userdata(context, "");

  if (endpoint->tls_ca && !SSL_CTX_load_verify_file(context, endpoint->tls_ca))
    return refuse_file(error, "tls_ca", endpoint->tls_ca);
  if (!endpoint->tls_ca && endpoint->tls_verify && !SSL_CTX_set_default_verify_paths(context))
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  if (!endpoint->tls_cert)
    return TIDEGATE_OK;
  if (!SSL_CTX_use_certificate_chain_file(context, endpoint->tls_cert))
    return refuse_file(error, "tls_cert", endpoint->tls_cert);
  const char *key = endpoint->tls_key ? endpoint->tls_key : endpoint->tls_cert;
  if (!SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) ||
      !SSL_CTX_check_private_key(context))
    return refuse_file(error, "the key in", key);
  return TIDEGATE_OK;
}

tidegate_status tg_tls_open(tg_tls *tls, const tidegate_endpoint *endpoint, tidegate_error *error) {
  enter_openssl();
  tidegate_status status = set_up_tls(tls, endpoint, error);
  tg_fork_allow();
  return status;
}

void tg_tls_close(tg_tls *tls) {
  tg_fork_hold_off();
  SSL_CTX_free(tls->context);
  BIO_meth_free(tls->method);
  tg_fork_allow();
}

/* Whether the two sides cannot agree, as opposed to the connection having broken. An alert from the
 * server says so unless it is about a fault of its own, or damage on the way. */
static bool is_refusal(int reason) {
  int alert = reason - SSL_AD_REASON_OFFSET;
  return reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_UNSUPPORTED_PROTOCOL ||
         (alert >= SSL_AD_HANDSHAKE_FAILURE && alert <= SSL_AD_CERTIFICATE_REQUIRED &&
          alert != SSL_AD_DECODE_ERROR && alert != SSL_AD_INTERNAL_ERROR &&
          alert != SSL_AD_USER_CANCELLED);
}

/* `result` is from an OpenSSL call that began with an empty error queue. */
static tg_progress tls_progress(tg_stream *stream, int result) {
  int number = errno, outcome = SSL_get_error(stream->tls, result);
  if (outcome == SSL_ERROR_NONE)
    return TG_DONE;
  if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE)
    return wait_for(stream, outcome == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT);
  unsigned long code = ERR_peek_last_error();
  ERR_clear_error();
  if (outcome != SSL_ERROR_SSL)
    return fail_with(stream, number);
  if (ERR_GET_REASON(code) == SSL_R_CERTIFICATE_VERIFY_FAILED)
    tg_error_set(&stream->fault, TIDEGATE_ERR_CONFIGURATION, "its certificate is not trusted: %s",
                 X509_verify_cert_error_string(SSL_get_verify_result(stream->tls)));
  else
    tg_error_set(&stream->fault,
                 is_refusal(ERR_GET_REASON(code)) ? TIDEGATE_ERR_CONFIGURATION
                                                  : TIDEGATE_ERR_UNAVAILABLE,
                 "TLS failed: %s", tls_reason(code));
  return TG_FAILED;
}

static bool start_tls(tg_stream *stream, const tg_tls *tls, const char *host) {
  stream->tls = SSL_new(tls->context);
  BIO *bio = stream->tls ? BIO_new(tls->method) : NULL;
  if (!bio)
    return false;
  BIO_set_data(bio, stream);
  BIO_set_init(bio, 1);
  SSL_set0_wbio(stream->tls, bio);
  X509_VERIFY_PARAM *checks = SSL_get0_param(stream->tls);
  bool named = X509_VERIFY_PARAM_set1_ip_asc(checks, host) ||
               (SSL_set1_host(stream->tls, host) && SSL_set_tlsext_host_name(stream->tls, host));
  return named && SSL_set_rfd(stream->tls, stream->socket.number) &&
         (tls->verify_host ||
          (X509_VERIFY_PARAM_set1_ip(checks, NULL, 0) && SSL_set1_host(stream->tls, NULL)));
}

tg_progress tg_stream_secure(tg_stream *stream, const tg_tls *tls, const char *host) {
  enter_openssl();
  tg_progress progress = stream->tls || start_tls(stream, tls, host)
                             ? tls_progress(stream, SSL_connect(stream->tls))
                             : fail_with(stream, ENOMEM);
  tg_fork_allow();
  return progress;
}

/* ---- The socket ------------------------------------------------------------------------------ */

static int open_socket(int family) {
#ifdef TIDEGATE_PORTABLE
  int opened = socket(family, SOCK_STREAM, 0);
  if (opened >= 0 && (fcntl(opened, F_SETFD, FD_CLOEXEC) || fcntl(opened, F_SETFL, O_NONBLOCK))) {
    close(opened);
    return -1;
  }
  return opened;
#else
  return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
#endif
}

tg_progress tg_stream_connect(tg_stream *stream, const tg_socket_address *address) {
  if (stream->socket.number < 0) {
    int opened = open_socket(address->bytes.ss_family);
    if (opened < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)) {
      tg_error_set(&stream->fault, TIDEGATE_ERR_SYSTEM,
                   "calls are left to on_failure while there is no socket for Redis: %s",
                   strerror(errno));
      return TG_FAILED;
    }
    if (opened < 0 || !tg_descriptor_keep(&stream->socket, opened))
      return fail_with(stream, errno);
    if (address->bytes.ss_family != AF_UNIX) {
      int on = 1;
      setsockopt(stream->socket.number, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
      setsockopt(stream->socket.number, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    }
    if (connect(stream->socket.number, (const struct sockaddr *)&address->bytes, address->length) ==
        0)
      return TG_DONE;
    if (errno == EACCES && address->bytes.ss_family == AF_UNIX) {
      tg_error_set(&stream->fault, TIDEGATE_ERR_CONFIGURATION, "this user may not use the socket");
      return TG_FAILED;
    }
    if (errno != EINPROGRESS && errno != EINTR)
      return fail_with(stream, errno);
  }
  stream->events = POLLOUT;
  if (poll(&(struct pollfd){.fd = stream->socket.number, .events = POLLOUT}, 1, 0) <= 0)
    return TG_WAITING;
  int number = 0;
  socklen_t length = sizeof number;
  if (getsockopt(stream->socket.number, SOL_SOCKET, SO_ERROR, &number, &length) != 0)
    number = errno;
  return number ? fail_with(stream, number) : TG_DONE;
}

tg_progress tg_stream_move(tg_stream *stream, short way, char *bytes, size_t length,
                           size_t *count) {
  if (stream->tls) {
    enter_openssl();
    tg_progress progress =
        tls_progress(stream, way == POLLOUT ? SSL_write_ex(stream->tls, bytes, length, count)
                                            : SSL_read_ex(stream->tls, bytes, length, count));
    tg_fork_allow();
    return progress;
  }
  ssize_t moved = way == POLLOUT ? send(stream->socket.number, bytes, length, MSG_NOSIGNAL)
                                 : recv(stream->socket.number, bytes, length, 0);
  *count = (size_t)moved;
  if (moved < 0 && must_wait())
    return wait_for(stream, way);
  return moved > 0 ? TG_DONE : fail_with(stream, moved < 0 ? errno : 0);
}

void tg_stream_close(tg_stream *stream) {
  tg_fork_hold_off();
  SSL_free(stream->tls);
  tg_fork_allow();
  stream->tls = NULL;
  tg_descriptor_close(&stream->socket);
}
