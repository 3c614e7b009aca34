/* The certificates of the gRPC service. */
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "server/settings.h"

/* Envoy offers no protocol unless it is set up to, and then this is not called. */
static int choose_http2(SSL *tls, const unsigned char **chosen, unsigned char *length,
                        const unsigned char *offered, unsigned offered_length, void *context) {
  (void)tls, (void)context;
  int outcome = SSL_select_next_proto((unsigned char **)chosen, length,
                                      (const unsigned char *)"\2h2", 3, offered, offered_length);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *server_tls_open(const server_options *options, config_error *error) {
  SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
  if (tls)
    SSL_CTX_set_default_passwd_cb_userdata(tls, ""); /* or it would ask at the terminal */
  const char *client_ca = options->tls_client_ca;
  const char *bad = !tls || !SSL_CTX_use_certificate_chain_file(tls, options->tls_cert)
                        ? options->tls_cert
                    : !SSL_CTX_use_PrivateKey_file(tls, options->tls_key, SSL_FILETYPE_PEM) ||
                            !SSL_CTX_check_private_key(tls)
                        ? options->tls_key
                    : client_ca && !SSL_CTX_load_verify_file(tls, client_ca) ? client_ca
                                                                             : NULL;
  if (bad) {
    unsigned long code = ERR_peek_error();
    const char *cause =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    snprintf(error->message, sizeof error->message,
             "%.400s: cannot use it for TLS, which needs PEM with no password: %s", bad,
             cause ? cause : "it is empty");
    ERR_clear_error();
    SSL_CTX_free(tls);
    return NULL;
  }
  SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
  SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_session_id_context(tls, (const unsigned char *)"grpc", 4);
  SSL_CTX_set_alpn_select_cb(tls, choose_http2, NULL);
  if (client_ca)
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  return tls;
}
