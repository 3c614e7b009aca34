/* `tidegate serve`. */
#include "cli/commands.h"
#include "common/options.h"
#include "server/server.h"

static const char help[] =
    "Usage: tidegate serve (--limit RULE | --config FILE) [--listen ADDR] [--proxy NAME]\n"
    "                      [--store URL] [--admin-listen ADDR]\n"
    "       tidegate serve --envoy-config PATH [--grpc-listen ADDR] [OPTION...]\n"
    "\n"
    "Answers rate limit checks over HTTP: /check for a proxy, /v1/ for programs, /metrics and\n"
    "/healthz. SIGHUP reloads the file, and SIGTERM stops after the requests in hand.\n"
    "\n"
    "Options (which outrank the file):\n"
    "  --limit RULE   one rule named 'default', for every request, keyed by client address\n"
    "  --config FILE  rules and settings in YAML\n"
    "  --listen ADDR  IP:PORT, [IPV6]:PORT, PORT or unix:/path (default 127.0.0.1:8429)\n"
    "  --proxy NAME   " SERVER_PROXIES "\n"
    "  --store URL    where usage is kept (default $TIDEGATE_STORE, or a file for this address\n"
    "                 in $STATE_DIRECTORY or ~/.local/state/tidegate)\n"
    "  --admin-listen ADDR\n"
    "                 answer /metrics and an operator's calls there, and only there\n"
    "\n"
    "Options for Envoy's rate limit service:\n"
    "  --envoy-config FILE\n"
    "                 envoyproxy/ratelimit's YAML, in a file or a folder\n"
    "  --grpc-listen ADDR\n"
    "                 where Envoy calls (default 127.0.0.1:8081)\n"
    "  --shadow       count and report, but deny none of Envoy's calls\n"
    "  --tls-cert FILE\n"
    "                 serve gRPC over TLS, with this chain of certificates\n"
    "  --tls-key FILE its private key\n"
    "  --tls-client-ca FILE\n"
    "                 take only clients whose certificates this authority has signed\n"
    "\n"
    "An operator's calls are off until the file has a token, or $TIDEGATE_TOKEN is set.\n"
    "\n"
    "Examples:\n"
    "  tidegate serve --limit 100/minute\n"
    "  tidegate serve --config /etc/tidegate/tidegate.yaml --store redis://cache:6379\n";

int cli_serve(int argc, char **argv) {
  server_options chosen = {0};
  const char *proxy = NULL;
  app_option options[] = {{"limit", .value = &chosen.limit},
                          {"config", .value = &chosen.path},
                          {"listen", .value = &chosen.listen},
                          {"proxy", .value = &proxy},
                          {"store", .value = &chosen.store},
                          {"admin-listen", .value = &chosen.admin_listen},
                          {"envoy-config", .value = &chosen.envoy_path},
                          {"grpc-listen", .value = &chosen.grpc_listen},
                          {"shadow", .flag = &chosen.envoy_shadow},
                          {"tls-cert", .value = &chosen.tls_cert},
                          {"tls-key", .value = &chosen.tls_key},
                          {"tls-client-ca", .value = &chosen.tls_client_ca},
                          {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (operands.count > 0)
    return app_usage_error("serve takes only options: name a file with --config, and quote a rule "
                           "that has spaces");
  if (chosen.limit ? chosen.path != NULL : !chosen.path && !chosen.envoy_path)
    return app_usage_error("give either --limit or --config, or --envoy-config");
  if (!chosen.tls_cert != !chosen.tls_key || (chosen.tls_client_ca && !chosen.tls_cert))
    return app_usage_error("TLS needs both --tls-cert and --tls-key");
  if (!chosen.envoy_path && (chosen.grpc_listen || chosen.tls_cert || chosen.envoy_shadow))
    return app_usage_error("--grpc-listen, --shadow and TLS are for --envoy-config");
  if (proxy && !(chosen.proxy = server_proxy_named(proxy)))
    return app_usage_error("--proxy must be " SERVER_PROXIES ", not '%s'", proxy);
  return server_run(&chosen);
}
