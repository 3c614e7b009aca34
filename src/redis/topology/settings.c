/* What a Redis URL says. */
#include <limits.h>
#include <strings.h>
#include <sys/un.h>

#include "base/error.h"
#include "redis/topology/topology.h"

enum { REDIS_PORT = 6379, SENTINEL_PORT = 26379 };
#define DEFAULT_CONNECT_TIMEOUT (3 * TIDEGATE_SECOND)

/* A mistyped password can end up in any part of a URL, so these messages quote none. */
#define refuse(error, ...) tg_fail(error, TIDEGATE_ERR_URL, __VA_ARGS__)

static bool skip(const char **text, const char *word) {
  bool found = strncmp(*text, word, strlen(word)) == 0;
  *text += found ? strlen(word) : 0;
  return found;
}

/* The settings' own copy of one of the URL's strings. NULL if it is absent or empty. */
static char *own(tg_settings *settings, const tg_url *url, const char *part) {
  return part && *part ? settings->strings + (part - url->text) : NULL;
}

static tidegate_status read_hosts(tg_settings *settings, const char *hosts, tidegate_error *error) {
  size_t most = settings->layout == TG_SINGLE ? 1 : TG_MAX_SEEDS;
  int port = settings->layout == TG_SENTINEL ? SENTINEL_PORT : REDIS_PORT;
  if (settings->layout == TG_SINGLE && !*hosts)
    hosts = "localhost";
  do {
    if (settings->seed_count == most)
      return most == 1 ? refuse(error, "several hosts need redis+cluster:// or redis+sentinel://")
                       : refuse(error, "the URL has more than %d hosts", TG_MAX_SEEDS);
    size_t length = strcspn(hosts, ",");
    tg_location *seed = &settings->seeds[settings->seed_count++];
    if (!tg_location_parse(seed, hosts, length, port) || (strchr(seed->host, ':') && *hosts != '['))
      return refuse(error, "host %zu of the URL is not HOST, HOST:PORT or [IPv6]:PORT",
                    settings->seed_count);
    hosts += length;
  } while (skip(&hosts, ","));
  return TIDEGATE_OK;
}

static tidegate_status read_socket(tg_settings *settings, const tg_url *url,
                                   tidegate_error *error) {
  size_t length = strlen(url->path);
  if (*url->host || length < 2)
    return refuse(error, "a Unix socket is written redis+unix:///path/to/socket");
  if (length >= sizeof((struct sockaddr_un){0}.sun_path))
    return refuse(error, "the socket's path is too long for this system");
  memcpy(settings->seeds[settings->seed_count++].host, url->path, length + 1);
  return TIDEGATE_OK;
}

/* `path` is what may hold a master's name and a database number. */
static tidegate_status read_path(tg_settings *settings, tg_url *url, const char *path,
                                 tidegate_error *error) {
  skip(&path, "/");
  if (settings->layout == TG_SENTINEL) {
    size_t length = strcspn(path, "/");
    if (length == 0)
      return refuse(error, "the URL needs the master's name: redis+sentinel://HOST:PORT/MASTER");
    char *master = own(settings, url, path);
    master[length] = '\0';
    settings->master = master;
    path += length;
    skip(&path, "/");
  }
  const char *option = tg_url_take(url, "db");
  if (option && *path)
    return refuse(error, "the URL gives the database twice, in its path and as db");
  const char *number = option ? option : *path ? path : "0";
  settings->endpoint.database = tg_number_parse(number, strlen(number), INT_MAX);
  if (settings->endpoint.database < 0)
    return refuse(error, "the URL's database is not a number, as in redis://HOST/0");
  return TIDEGATE_OK;
}

/* The ssl_ names are those of redis-py, so that one URL can serve both. */
static const char *take_either(tg_url *url, const char *name, const char *ssl_name) {
  const char *value = tg_url_take(url, name);
  return value ? value : tg_url_take(url, ssl_name);
}

/* Absent is on. False if the text is neither. */
static bool read_switch(const char *text, bool *on) {
  static const char *const words[][2] = {{"off", "on"},        {"false", "true"},
                                         {"0", "1"},           {"none", "required"},
                                         {"none", "optional"}, {"CERT_NONE", "CERT_REQUIRED"}};
  *on = true;
  for (size_t i = 0; text && i < sizeof words / sizeof *words; i++) {
    *on = strcasecmp(text, words[i][1]) == 0;
    if (*on || strcasecmp(text, words[i][0]) == 0)
      return true;
  }
  return !text;
}

static tidegate_status read_tls(tg_settings *settings, tg_url *url, tidegate_error *error) {
  tidegate_endpoint *endpoint = &settings->endpoint;
  endpoint->tls_ca = own(settings, url, take_either(url, "tls_ca", "ssl_ca_certs"));
  endpoint->tls_cert = own(settings, url, take_either(url, "tls_cert", "ssl_certfile"));
  endpoint->tls_key = own(settings, url, take_either(url, "tls_key", "ssl_keyfile"));
  const char *verify = take_either(url, "tls_verify", "ssl_cert_reqs");
  const char *check_host = tg_url_take(url, "ssl_check_hostname");
  if (!read_switch(verify, &endpoint->tls_verify))
    return refuse(error, "tls_verify must be on or off, and ssl_cert_reqs required or none");
  if (!read_switch(check_host, &endpoint->tls_verify_host))
    return refuse(error, "ssl_check_hostname must be true or false");
  endpoint->tls_verify_host &= endpoint->tls_verify;
  if (!endpoint->tls &&
      (endpoint->tls_ca || endpoint->tls_cert || endpoint->tls_key || verify || check_host))
    return refuse(error, "the tls_ and ssl_ options need a URL that starts with rediss");
  if (endpoint->tls_key && !endpoint->tls_cert)
    return refuse(error, "tls_key needs tls_cert");
  return TIDEGATE_OK;
}

static tidegate_status read_options(tg_settings *settings, tg_url *url, tidegate_error *error) {
  tidegate_endpoint *endpoint = &settings->endpoint;
  endpoint->user = own(settings, url, url->user);
  endpoint->password = own(settings, url, url->password);
  if (settings->layout == TG_SENTINEL) {
    endpoint->sentinel_user = own(settings, url, tg_url_take(url, "sentinel_user"));
    endpoint->sentinel_password = own(settings, url, tg_url_take(url, "sentinel_password"));
  }

  const char *prefix = tg_url_take(url, "prefix");
  settings->prefix = !prefix ? "tidegate:" : *prefix ? own(settings, url, prefix) : "";
  /* Braces would choose the cluster slot, and let one prefix's keys pass for another's. */
  if (strlen(settings->prefix) > TG_MAX_PREFIX || strpbrk(settings->prefix, "{}"))
    return refuse(error, "prefix must be at most %d bytes, with no braces", TG_MAX_PREFIX);

  const char *timeout = tg_url_take(url, "connect_timeout");
  endpoint->connect_timeout = DEFAULT_CONNECT_TIMEOUT;
  if (timeout && (tidegate_duration_parse(timeout, &endpoint->connect_timeout, NULL) ||
                  endpoint->connect_timeout == 0))
    return refuse(error, "connect_timeout must be a duration above 0, such as 3s");
  return TIDEGATE_OK;
}

tidegate_status tg_settings_read(tg_settings *settings, tg_url *url, tidegate_error *error) {
  memset(settings, 0, sizeof *settings);
  memcpy(settings->strings, url->text, sizeof settings->strings);

  const char *scheme = url->scheme;
  bool known = skip(&scheme, "redis") || skip(&scheme, "valkey");
  settings->endpoint.tls = skip(&scheme, "s");
  bool local = !settings->endpoint.tls && strcmp(scheme, "+unix") == 0;
  if (strcmp(scheme, "+cluster") == 0)
    settings->layout = TG_CLUSTER;
  else if (strcmp(scheme, "+sentinel") == 0)
    settings->layout = TG_SENTINEL;
  else if (*scheme && !local)
    known = false;
  if (!known)
    return refuse(error,
                  "\"%.32s\" is not a scheme: try redis, rediss, redis+unix, redis+cluster "
                  "or redis+sentinel",
                  url->scheme);

  tidegate_status status =
      local ? read_socket(settings, url, error) : read_hosts(settings, url->host, error);
  if (status == TIDEGATE_OK)
    status = read_path(settings, url, local ? "" : url->path, error);
  if (status == TIDEGATE_OK)
    status = read_tls(settings, url, error);
  if (status == TIDEGATE_OK)
    status = read_options(settings, url, error);
  return status == TIDEGATE_OK ? tg_url_finish(url, error) : status;
}
