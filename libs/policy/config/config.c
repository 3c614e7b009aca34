#include "policy/config/rules.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT (30 * TIDEGATE_SECOND)
#define MAX_TIMEOUT (3600 * TIDEGATE_SECOND)
#define MAX_HOPS 16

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

/* Leaves `text` NULL for a field that is absent or blank. */
static bool read_optional(reader *in, const yaml_node_t *node, const char *what,
                          const char **text) {
  *text = reader_is_blank(node) ? NULL : reader_text(in, node, what);
  return *text || reader_is_blank(node);
}

static bool read_texts(reader *in, const char *const *names, const yaml_node_t **fields) {
  for (size_t i = 0; i < CONFIG_TEXTS; i++) {
    config_text *field = &in->settings->texts[i];
    *field = (config_text){names[i], NULL, fields[i] ? reader_line(fields[i]) : 0};
    if (!read_optional(in, fields[i], names[i], &field->text))
      return false;
  }
  return true;
}

/* Returns the end of the first ${VARIABLE}, whose value it writes. NULL on failure. */
static const char *expand(reader *in, const config_text *field, const char *at, FILE *out) {
  char name[128];
  size_t length = strspn(at += 2, LETTERS "0123456789_");
  snprintf(name, sizeof name, "%.*s", (int)length, at);
  const char *value = getenv(name);
  if (!length || at[length] != '}')
    reader_fail(in, field->line, "%s has \"${\" with no variable: write one as ${NAME}",
                field->name);
  else if (!value || !*value)
    reader_fail(in, field->line, "%s needs the environment variable %s, which is not set",
                field->name, name);
  else if (fputs(value, out) >= 0)
    return at + length + 1;
  return NULL;
}

bool config_find_text(config *settings, const char *name, config_text *found, config_error *error) {
  *found = (config_text){.name = name};
  for (size_t i = 0; i < CONFIG_TEXTS; i++)
    if (settings->texts[i].text && strcmp(settings->texts[i].name, name) == 0)
      *found = settings->texts[i];
  if (!found->text || !strstr(found->text, "${"))
    return true;
  reader in = {.name = settings->name, .settings = settings, .error = error};
  reader_fail(&in, 0, "out of memory");
  char *expanded = NULL;
  size_t size;
  FILE *out = open_memstream(&expanded, &size);
  const char *at = out ? found->text : NULL;
  while (at && *at)
    at = strncmp(at, "${", 2) == 0 ? expand(&in, found, at, out)
         : fputc(*at, out) < 0     ? NULL
                                   : at + 1;
  found->text = out && fclose(out) == 0 && at ? reader_copy(&in, expanded) : NULL;
  free(expanded);
  return found->text != NULL;
}

static bool read_origins(reader *in, const yaml_node_t *node) {
  config_list *origins = &in->settings->cors_origins;
  if (!reader_texts(in, node, "cors_origins", origins))
    return false;
  for (size_t i = 0; i < origins->count; i++) {
    char *origin = (char *)origins->items[i], *host = strstr(origin, "://");
    if (host && origin[strlen(origin) - 1] == '/')
      origin[strlen(origin) - 1] = '\0';
    for (char *at = origin; *at; at++)
      *at = (char)tolower((unsigned char)*at);
    if (strcmp(origin, "*") != 0 && !(host && host[2] && reader_made_of(host + 3, WORD ".:[]") &&
                                      strspn(origin, WORD "+.") == (size_t)(host - origin)))
      return reader_fail(in, reader_line(reader_item(in, node, i)),
                         "\"%.80s\" is not an origin such as https://app.example, or \"*\"",
                         origin);
  }
  return true;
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
  enum { TRUSTED = CONFIG_TEXTS, EXEMPT, DENY, PREFIX, TIMEOUT, ORIGINS, SHOW_KEYS, RULES, FIELDS };
  static const char *const names[] = {
      "listen",      "store",   "proxy",        "token",     "trusted_proxies", "exempt", "deny",
      "ipv6_prefix", "timeout", "cors_origins", "show_keys", "rules",           NULL};
  const yaml_node_t *fields[FIELDS] = {0}, *root = yaml_document_get_root_node(&in->document);
  config *settings = in->settings;
  return (reader_is_blank(root) || reader_fields(in, root, "the file", names, fields)) &&
         (reader_is_blank(fields[EXEMPT]) ||
          (settings->exempt = read_networks(in, fields[EXEMPT], "exempt"))) &&
         (reader_is_blank(fields[DENY]) ||
          (settings->deny = read_networks(in, fields[DENY], "deny"))) &&
         read_texts(in, names, fields) && read_trusted_proxies(in, fields[TRUSTED]) &&
         read_ipv6_prefix(in, fields[PREFIX]) && read_timeout(in, fields[TIMEOUT]) &&
         read_origins(in, fields[ORIGINS]) &&
         rules_read_showing(in, fields[SHOW_KEYS], &settings->showing) &&
         rules_read(in, fields[RULES]);
}

static bool start(reader *in) {
  in->settings = calloc(1, sizeof *in->settings);
  if (!in->settings)
    return reader_fail(in, 0, "out of memory");
  in->settings->proxies.size = sizeof in->settings->proxies;
  in->settings->timeout = DEFAULT_TIMEOUT;
  return (in->settings->name = reader_copy(in, in->name)) != NULL;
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
  size_t length;
  char *text = reader_read_file(path, CONFIG_MAX_BYTES, &length);
  if (!text)
    reader_fail(&(reader){.name = path, .error = error}, 0, "%s", strerror(errno));
  config *settings = text ? config_parse(text, length, path, error) : NULL;
  free(text);
  return settings;
}

static bool read_line(reader *in, const config_line *line, config_rule *rule) {
  *rule = (config_rule){.name = reader_copy(in, line->name ? line->name : "default"),
                        .name_is_generic = !line->name,
                        .part_count = 1};
  if (line->key)
    *rule->parts = (config_key_part){CONFIG_KEY_GIVEN, reader_copy(in, line->key)};
  in->settings->rules = rule;
  in->settings->rule_count = 1;
  tidegate_error cause;
  if (tidegate_rule_parse(line->limit, TIDEGATE_TOKEN_BUCKET, &rule->limit, &cause) != TIDEGATE_OK)
    return reader_fail(in, 0, "%s", cause.message);
  rule->has_cap = config_has_cap(&rule->limit);
  return rule->name && (!line->key || rule->parts->name) && rules_check_name(in, 0, rule->name) &&
         (!line->failures || rules_add_failures(in, 0, line->failures, rule));
}

config *config_from_line(const config_line *line, const char *name, config_error *error) {
  reader in = {.name = name, .error = error};
  config_rule *rule = start(&in) ? reader_allocate(&in, 1, sizeof *rule) : NULL;
  return finish(&in, rule && read_line(&in, line, rule));
}

config *config_empty(const char *name, config_error *error) {
  reader in = {.name = name, .error = error};
  static config_rule none; /* since even 0 may not be added to a null pointer */
  config *settings = finish(&in, start(&in));
  if (settings)
    settings->rules = &none;
  return settings;
}

void config_free(config *settings) {
  if (!settings)
    return;
  tidegate_networks_close((tidegate_networks *)settings->proxies.trusted);
  tidegate_networks_close(settings->exempt);
  tidegate_networks_close(settings->deny);
  for (size_t i = 0; i < settings->rule_count; i++)
    keys_free(settings->rules[i].keys);
  reader_free_blocks(settings);
  free(settings);
}
