/* A policy file's fields that are for `serve`, and what the command line says in their place. */
#ifndef TIDEGATE_SERVER_RUNTIME_SETTINGS_H
#define TIDEGATE_SERVER_RUNTIME_SETTINGS_H

#include "envoy/config.h"

#define SERVER_PROXIES "nginx, caddy, traefik, envoy, haproxy or ingress-nginx"

typedef struct server_proxy {
  const char *name;
  /* Where it gives the original request. If it appends the path, it keeps the method and host. */
  enum { PROXY_FORWARDS, PROXY_APPENDS, PROXY_GIVES_URL } style;
  bool denies_by_403;
  int64_t longest_hold; /* before it gives up, or 0 */
} server_proxy;

/* NULL if there is none of that name. */
const server_proxy *server_proxy_named(const char *name);

/* Each is NULL where nothing is said. */
typedef struct server_options {
  const char *path, *limit; /* at most one of the two */
  const char *envoy_path, *grpc_listen, *tls_cert, *tls_key, *tls_client_ca;
  bool envoy_shadow;
  const char *listen, *admin_listen, *store;
  const server_proxy *proxy;
} server_options;

typedef struct server_settings {
  config *policy;
  const char *listen, *token;
  config_text store; /* "" for the default */
  const server_proxy *proxy;
  envoy_config *envoy;    /* or NULL */
  struct ssl_ctx_st *tls; /* for gRPC, or NULL */
  bool checks_clients, envoy_shadow;
} server_settings;

/* On success, free them. The store's URL is left unchecked. */
bool server_settings_read(const server_options *options, server_settings *settings,
                          config_error *error);

void server_settings_free(const server_settings *settings);

/* NULL on failure. */
struct ssl_ctx_st *server_tls_open(const server_options *options, config_error *error);

/* Connects to nothing. */
bool server_check_store(const server_settings *settings, config_error *error);

#endif
