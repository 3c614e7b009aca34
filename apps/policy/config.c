#include "config.h"

#include "listen.h"
#include "rules.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_TIMEOUT (30 * TIDEGATE_SECOND)
#define MAX_TIMEOUT (3600 * TIDEGATE_SECOND)
#define MAX_HOPS 16

config_proxy config_proxy_named(const char *name) {
  static const char *const names[] = {[CONFIG_PROXY_NGINX] = "nginx",
                                      [CONFIG_PROXY_CADDY] = "caddy",
                                      [CONFIG_PROXY_TRAEFIK] = "traefik",
                                      [CONFIG_PROXY_ENVOY] = "envoy"};
  for (config_proxy proxy = CONFIG_PROXY_NGINX; proxy <= CONFIG_PROXY_ENVOY; proxy++)
    if (strcasecmp(name, names[proxy]) == 0)
      return proxy;
  return CONFIG_PROXY_UNSET;
}

const char *config_source_name(config_source source) {
  static const char *const sources[] = {
      [CONFIG_KEY_IP] = "ip",          [CONFIG_KEY_GLOBAL] = "global",  [CONFIG_KEY_PATH] = "path",
      [CONFIG_KEY_HEADER] = "header:", [CONFIG_KEY_COOKIE] = "cookie:",
  };
  return sources[source];
}

bool config_has_match(const config_rule *rule) {
  return rule->methods.count || rule->hosts.count || rule->paths.count || rule->header_count;
}

void config_key_kind(const config_rule *rule, char kind[CONFIG_KEY_KIND_SIZE]) {
  /* Programs that call a rule by name may give it any key. */
  bool takes_any =
      rule->never_matches && rule->part_count == 1 && rule->parts->source == CONFIG_KEY_IP;
  snprintf(kind, CONFIG_KEY_KIND_SIZE, "%s", takes_any ? "any" : "");
  for (size_t i = 0, used = 0; !takes_any && i < rule->part_count; i++, used = strlen(kind))
    snprintf(kind + used, CONFIG_KEY_KIND_SIZE - used, "%s%s%s", i ? "," : "",
             config_source_name(rule->parts[i].source),
             rule->parts[i].name ? rule->parts[i].name : "");
}

void config_describe_user(const char *program, const char *path, char user[CONFIG_USER_SIZE]) {
  char *whole = path ? realpath(path, NULL) : NULL;
  snprintf(user, CONFIG_USER_SIZE, "%s%s%s", program, whole ? " with " : "", whole ? whole : "");
  free(whole);
}

bool config_token_is_valid(const char *token) {
  size_t length = 0;
  while (token[length] > ' ' && token[length] < 0x7f)
    length++;
  return !token[length] && length >= 16;
}

const config_rule *config_find_rule(const config *settings, const char *name) {
  for (size_t i = 0; i < settings->rule_count; i++)
    if (strcmp(settings->rules[i].name, name) == 0)
      return &settings->rules[i];
  return NULL;
}

static int compare_override(const void *key, const void *entry) {
  return strcmp(key, ((const config_override *)entry)->key);
}

const config_override *config_find_override(const config_rule *rule, const char *key) {
  if (rule->override_count == 0)
    return NULL;
  return bsearch(key, rule->overrides, rule->override_count, sizeof *rule->overrides,
                 compare_override);
}

/* Leaves `text` NULL for a field that is absent or blank. */
static bool read_optional(reader *in, const yaml_node_t *node, const char *what,
                          const char **text) {
  *text = reader_is_blank(node) ? NULL : reader_text(in, node, what);
  return *text || reader_is_blank(node);
}

static bool read_listen(reader *in, const yaml_node_t *node) {
  listen_address address;
  const char **text = &in->settings->listen;
  return read_optional(in, node, "listen", text) &&
         (!*text || listen_parse(*text, &address) ||
          reader_fail(in, reader_line(node), "listen must be " LISTEN_FORMS ", not \"%.120s\"",
                      *text));
}

static bool read_token(reader *in, const yaml_node_t *node) {
  const char **text = &in->settings->token;
  return read_optional(in, node, "token", text) &&
         (!*text || config_token_is_valid(*text) ||
          reader_fail(in, reader_line(node), "token must be " CONFIG_TOKEN_FORM));
}

static bool read_proxy(reader *in, const yaml_node_t *node) {
  const char *text;
  if (!read_optional(in, node, "proxy", &text))
    return false;
  in->settings->proxy = text ? config_proxy_named(text) : CONFIG_PROXY_UNSET;
  return !text || in->settings->proxy != CONFIG_PROXY_UNSET ||
         reader_fail(in, reader_line(node), "proxy must be " CONFIG_PROXIES ", not \"%.80s\"",
                     text);
}

static bool read_timeout(reader *in, const yaml_node_t *node) {
  const char *text;
  int64_t *timeout = &in->settings->timeout;
  return read_optional(in, node, "timeout", &text) &&
         (!text ||
          (tidegate_duration_parse(text, timeout, NULL) == TIDEGATE_OK &&
           *timeout <= MAX_TIMEOUT) ||
          reader_fail(in, reader_line(node),
                      "timeout must be a duration such as 30s, up to 1h, not \"%.80s\"", text));
}

/* -1 unless the node is digits alone. */
static long whole_number(const yaml_node_t *node) {
  if (!node || node->type != YAML_SCALAR_NODE)
    return -1;
  const char *text = (const char *)node->data.scalar.value;
  return *text && !text[strspn(text, "0123456789")] ? strtol(text, NULL, 10) : -1;
}

static bool read_ipv6_prefix(reader *in, const yaml_node_t *node) {
  if (reader_is_blank(node))
    return true;
  long bits = whole_number(node);
  if (bits < 1 || bits > 128)
    return reader_fail(in, reader_line(node), "ipv6_prefix must be a number from 1 to 128");
  in->settings->proxies.ipv6_prefix = (int)bits;
  return true;
}

static tidegate_networks *read_networks(reader *in, const yaml_node_t *node, const char *what) {
  config_list ranges;
  if (!reader_texts(in, node, what, &ranges))
    return NULL;
  tidegate_error error;
  tidegate_networks *networks = tidegate_networks_open(ranges.items, ranges.count, &error);
  /* The library names the range at fault, and trying each alone finds its line. */
  size_t line = reader_line(node);
  for (size_t i = 0; !networks && i < ranges.count; i++) {
    tidegate_networks *one = tidegate_networks_open(&ranges.items[i], 1, &error);
    if (!one) {
      line = reader_line(reader_item(in, node, i));
      break;
    }
    tidegate_networks_close(one);
  }
  if (!networks)
    reader_fail(in, line, "%s: %s", what, error.message);
  return networks;
}

static bool read_trusted_proxies(reader *in, const yaml_node_t *node) {
  if (reader_is_blank(node))
    return true;
  tidegate_proxy_options *proxies = &in->settings->proxies;
  long hops = whole_number(node);
  if (hops == 0 || hops > MAX_HOPS)
    return reader_fail(in, reader_line(node),
                       "trusted_proxies must be a list of ranges, [] for none, or 1 to %d hops",
                       MAX_HOPS);
  if (hops > 0)
    proxies->hops = (int)hops;
  else
    proxies->trusted = read_networks(in, node, "trusted_proxies");
  return hops > 0 || proxies->trusted;
}

static bool read_settings(reader *in) {
  enum {
    LISTEN,
    STORE,
    PROXY,
    TRUSTED,
    EXEMPT,
    PREFIX,
    TIMEOUT,
    TOKEN,
    DENY,
    SHOW_KEYS,
    RULES,
    FIELDS
  };
  static const char *const names[] = {"listen", "store",       "proxy",   "trusted_proxies",
                                      "exempt", "ipv6_prefix", "timeout", "token",
                                      "deny",   "show_keys",   "rules",   NULL};
  const yaml_node_t *fields[FIELDS] = {0}, *root = yaml_document_get_root_node(&in->document);
  config *settings = in->settings;
  if (!reader_is_blank(root) && !reader_fields(in, root, "the file", names, fields))
    return false;
  settings->store_line = fields[STORE] ? reader_line(fields[STORE]) : 0;
  if (!reader_is_blank(fields[EXEMPT]) &&
      !(settings->exempt = read_networks(in, fields[EXEMPT], "exempt")))
    return false;
  if (!reader_is_blank(fields[DENY]) && !(settings->deny = read_networks(in, fields[DENY], "deny")))
    return false;
  return rules_read_showing(in, fields[SHOW_KEYS], &settings->showing) &&
         read_listen(in, fields[LISTEN]) &&
         read_optional(in, fields[STORE], "store", &settings->store) &&
         read_proxy(in, fields[PROXY]) && read_trusted_proxies(in, fields[TRUSTED]) &&
         read_ipv6_prefix(in, fields[PREFIX]) && read_timeout(in, fields[TIMEOUT]) &&
         read_token(in, fields[TOKEN]) && rules_read(in, fields[RULES]);
}

static bool start(reader *in) {
  in->settings = calloc(1, sizeof *in->settings);
  if (!in->settings)
    return reader_fail(in, 0, "out of memory");
  in->settings->proxies.size = sizeof in->settings->proxies;
  in->settings->timeout = DEFAULT_TIMEOUT;
  return true;
}

static config *finish(reader *in, bool ok) {
  if (ok)
    return in->settings;
  config_free(in->settings);
  return NULL;
}

config *config_parse(const char *text, size_t length, const char *name, config_error *error) {
  reader in = {.name = name, .text = text, .length = length, .error = error};
  if (length > CONFIG_MAX_BYTES)
    return finish(&in, reader_fail(&in, 0, "larger than %d MiB", CONFIG_MAX_BYTES >> 20));
  if (!start(&in) || !reader_load(&in))
    return finish(&in, false);
  bool ok = read_settings(&in);
  yaml_document_delete(&in.document);
  return finish(&in, ok);
}

config *config_read(const char *path, config_error *error) {
  config *settings = NULL;
  char *text = malloc(CONFIG_MAX_BYTES + 1);
  FILE *file = text ? fopen(path, "rb") : NULL;
  size_t length = file ? fread(text, 1, CONFIG_MAX_BYTES + 1, file) : 0;
  if (file && !ferror(file))
    settings = config_parse(text, length, path, error);
  else
    reader_fail(&(reader){.name = path, .error = error}, 0, "%s", strerror(errno));
  if (file)
    fclose(file);
  free(text);
  return settings;
}

config *config_from_limit(const char *limit, config_error *error) {
  reader in = {.name = "--limit", .error = error};
  config_rule *rule = start(&in) ? reader_allocate(&in, 1, sizeof *rule) : NULL;
  if (!rule)
    return finish(&in, false);
  *rule = (config_rule){.name = "default",
                        .name_is_generic = true,
                        .part_count = 1,
                        .parts = {{CONFIG_KEY_IP, NULL}}};
  in.settings->rules = rule;
  in.settings->rule_count = 1;
  tidegate_error cause;
  tidegate_status status = tidegate_rule_parse(limit, TIDEGATE_TOKEN_BUCKET, &rule->limit, &cause);
  rule->has_cap = status == TIDEGATE_OK && config_has_cap(&rule->limit);
  return finish(&in, status == TIDEGATE_OK || reader_fail(&in, 0, "%s", cause.message));
}

bool config_check_store(const config *settings, const char *name, config_error *error) {
  if (!settings->store)
    return true;
  tidegate_error cause;
  /* Opening a shared store would create it, and an isolated Redis store cleans up on the server. */
  bool shared = strncasecmp(settings->store, "shared:", 7) == 0;
  tidegate_store_options options = {.size = sizeof options, .one_shot = true, .isolated = shared};
  tidegate_store *store = tidegate_store_open_with(settings->store, &options, &cause);
  tidegate_store_close(store);
  return store || reader_fail(&(reader){.name = name, .error = error}, settings->store_line, "%s",
                              cause.message);
}

bool config_check_for_server(const config *settings, const char *name, config_error *error) {
  reader in = {.name = name, .error = error};
  for (const config_rule *rule = settings->rules; rule < settings->rules + settings->rule_count;
       rule++)
    if (rule->has_cap && !rule->never_matches)
      return reader_fail(&in, rule->line,
                         "the rule \"%s\" has a cap, but /check never sees a request end. For the "
                         "JSON calls alone, give it \"match: never\" in a file",
                         rule->name);
  return true;
}

void config_free(config *settings) {
  if (!settings)
    return;
  tidegate_networks_close((tidegate_networks *)settings->proxies.trusted);
  tidegate_networks_close(settings->exempt);
  tidegate_networks_close(settings->deny);
  reader_free_blocks(settings);
  free(settings);
}
