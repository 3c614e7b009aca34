#include "server/runtime/settings.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <strings.h>

#include "common/store.h"
#include "server/runtime/listener.h"

#define TOKEN_FORM "at least 16 ASCII characters, with no space"

const server_proxy *server_proxy_named(const char *name) {
  static const server_proxy proxies[] = {
      {"nginx", PROXY_FORWARDS, true, 59 * TIDEGATE_SECOND},
      {"caddy", PROXY_FORWARDS, false, 0},
      {"traefik", PROXY_FORWARDS, false, 29 * TIDEGATE_SECOND},
      {"envoy", PROXY_APPENDS, false, 0},
      {"haproxy", PROXY_FORWARDS, false, 0},
      {"ingress-nginx", PROXY_GIVES_URL, true, 59 * TIDEGATE_SECOND},
  };
  for (size_t i = 0; i < sizeof proxies / sizeof *proxies; i++)
    if (strcasecmp(name, proxies[i].name) == 0)
      return &proxies[i];
  return NULL;
}

static bool is_token(const char *token) {
  size_t length = 0;
  while (token[length] > ' ' && token[length] < 0x7f)
    length++;
  return !token[length] && length >= 16;
}

static bool read_token(server_settings *self, config_error *error) {
  config_text token;
  if (!config_find_text(self->policy, "token", &token, error))
    return false;
  self->token = token.text ? token.text : getenv("TIDEGATE_TOKEN");
  self->token = self->token && *self->token ? self->token : NULL;
  if (!self->token || is_token(self->token))
    return true;
  *error = (config_error){"TIDEGATE_TOKEN must be " TOKEN_FORM};
  return token.text && config_fail(self->policy, token.line, error, "token must be " TOKEN_FORM);
}

static bool read_texts(const server_options *options, server_settings *self, config_error *error) {
  config *file = self->policy;
  config_text listen = {0}, proxy = {0};
  if ((!options->listen && !config_find_text(file, "listen", &listen, error)) ||
      (!options->store && !config_find_text(file, "store", &self->store, error)) ||
      !config_find_text(file, "proxy", &proxy, error))
    return false;
  if (listen.text && !listen_parse(listen.text, &(listen_address){0}))
    return config_fail(file, listen.line, error, "listen must be " LISTEN_FORMS ", not \"%.120s\"",
                       listen.text);
  if (proxy.text && !(self->proxy = server_proxy_named(proxy.text)))
    return config_fail(file, proxy.line, error, "proxy must be " SERVER_PROXIES ", not \"%.80s\"",
                       proxy.text);
  self->proxy = options->proxy ? options->proxy : self->proxy;
  self->listen = options->listen ? options->listen : listen.text ? listen.text : LISTEN_DEFAULT;
  app_store_warn_of_conflict(options->path, self->store.text);
  if (!self->store.text)
    self->store = (config_text){.text = app_store_url(options->store, "")};
  return read_token(self, error);
}

/* `serve` never sees a request end. */
static bool check_rules(const config *file, config_error *error) {
  for (const config_rule *rule = file->rules; rule < file->rules + file->rule_count; rule++) {
    if (rule->failures)
      return config_fail(file, rule->line, error,
                         "the rule \"%s\" counts only failures, but serve never sees a response. "
                         "The nginx module does",
                         rule->name);
    if (rule->has_cap && !rule->never_matches)
      return config_fail(file, rule->line, error,
                         "the rule \"%s\" has a cap, but /check never sees a request end. For the "
                         "JSON calls alone, give it \"match: never\" in a file",
                         rule->name);
  }
  return true;
}

/* To pass over these in silence would deny requests, or split a limit between the replicas. */
static bool check_ratelimits_variables(const server_settings *self, config_error *error) {
  const char *shadow = getenv("SHADOW_MODE"), *redis = getenv("REDIS_URL");
  if (shadow && *shadow && strchr("1tT", *shadow) && !self->envoy_shadow)
    *error = (config_error){
        "SHADOW_MODE is set, but tidegate does not read it: give --shadow, or unset it"};
  else if (redis && *redis && !*self->store.text)
    *error = (config_error){"REDIS_URL is set, but tidegate does not read it: give --store "
                            "redis://HOST:PORT or set TIDEGATE_STORE, or unset it"};
  else
    return true;
  return false;
}

static bool read_envoy(const server_options *options, server_settings *self, config_error *error) {
  self->envoy_shadow = options->envoy_shadow;
  self->checks_clients = options->tls_client_ca;
  return check_ratelimits_variables(self, error) &&
         (self->envoy = envoy_config_read(options->envoy_path, error)) &&
         (!options->tls_cert || (self->tls = server_tls_open(options, error)));
}

bool server_settings_read(const server_options *options, server_settings *self,
                          config_error *error) {
  *self = (server_settings){
      .policy = options->path ? config_read(options->path, error)
                : options->limit
                    ? config_from_line(&(config_line){.limit = options->limit}, "--limit", error)
                    : config_empty("", error)};
  if (self->policy && read_texts(options, self, error) && check_rules(self->policy, error) &&
      config_read_keys(self->policy, error) &&
      (!options->envoy_path || read_envoy(options, self, error)))
    return true;
  server_settings_free(self);
  return false;
}

void server_settings_free(const server_settings *self) {
  config_free(self->policy);
  envoy_config_free(self->envoy);
  SSL_CTX_free(self->tls);
}

bool server_check_store(const server_settings *self, config_error *error) {
  tidegate_error cause;
  return !*self->store.text || app_store_check(self->store.text, &cause) ||
         config_fail(self->policy, self->store.line, error, "%s", cause.message);
}

/* ---- The certificates of the gRPC service ---- */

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
