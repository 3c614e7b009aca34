#include "rules.h"

#include "key.h"
#include "match.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_NAME 64
#define MAX_ALTERNATIVES 256
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define WORD LETTERS "0123456789_-"
#define HTTP_TOKEN WORD "!#$%&'*+.^`|~"

static bool made_of(const char *text, const char *characters) {
  return *text && !text[strspn(text, characters)];
}

/* Each of these checks one alternative of a match, and gives the form to keep, or NULL. */

static const char *check_method(reader *in, size_t line, const char *method) {
  if (made_of(method, LETTERS "_-"))
    return method;
  reader_fail(in, line, "\"%.80s\" is not a method: write one, or a list such as [GET, POST]",
              method);
  return NULL;
}

static const char *check_host(reader *in, size_t line, const char *host) {
  size_t length = strlen(host);
  bool literal = host[0] == '[' && host[length - 1] == ']';
  if (!literal && !made_of(host + (strncmp(host, "*.", 2) == 0 ? 2 : 0), WORD ".")) {
    reader_fail(in, line,
                "\"%.80s\" is not a host: write example.com or \"*.example.com\", in ASCII and "
                "with no scheme or port",
                host);
    return NULL;
  }
  char *name = reader_copy(in, host);
  while (name && length > 1 && name[length - 1] == '.')
    name[--length] = '\0';
  return name;
}

static const char *check_path(reader *in, size_t line, const char *path) {
  const char *star = strchr(path, '*'), *problem = NULL;
  if (path[0] != '/')
    problem = "must start with /";
  else if (star && (star[-1] != '/' || star[1]))
    problem = "may have * only at its end, as /*";
  else if (strpbrk(path, "?#;"))
    problem = "must have no query, fragment or parameter";
  else if (strpbrk(path, "{}<>") || strstr(path, "/:"))
    problem = "has a placeholder, which would match only itself: end the path in /* instead";
  else if (strstr(path, " /") || strstr(path, ",/"))
    problem = "looks like several: write a list such as [/a, /b]";
  if (problem) {
    reader_fail(in, line, "the path \"%.80s\" %s", path, problem);
    return NULL;
  }
  char *space = reader_allocate(in, PATH_SPACE(strlen(path)), 1);
  return space ? path_read(path, space).resolved : NULL;
}

static bool check_count(reader *in, const yaml_node_t *node, const char *what, size_t count,
                        size_t most) {
  if (count == 0)
    return reader_fail(in, reader_line(node), "%s has no value", what);
  return count <= most ||
         reader_fail(in, reader_line(node), "%s has more than %zu entries", what, most);
}

static bool read_alternatives(reader *in, const yaml_node_t *node, const char *what,
                              const char *(*check)(reader *, size_t, const char *),
                              config_list *list) {
  if (!node)
    return true;
  if (!check_count(in, node, what, reader_count(node), MAX_ALTERNATIVES) ||
      !reader_texts(in, node, what, list))
    return false;
  for (size_t i = 0; i < list->count; i++) {
    list->items[i] = check(in, reader_line(reader_item(in, node, i)), list->items[i]);
    if (!list->items[i])
      return false;
  }
  return true;
}

/* `value` is NULL where the header is one text: "NAME" or "NAME: VALUE". */
static bool read_header(reader *in, const yaml_node_t *name, const yaml_node_t *value,
                        config_header *header) {
  char *text = reader_text(in, name, "header");
  if (!text)
    return false;
  char *colon = value ? NULL : strchr(text, ':');
  if (colon) {
    *colon++ = '\0';
    header->value = colon + strspn(colon, " ");
  }
  header->name = text;
  if (!made_of(text, HTTP_TOKEN))
    return reader_fail(in, reader_line(name), "header must be NAME or {NAME: VALUE}");
  if (!reader_is_blank(value) && !(header->value = reader_text(in, value, "a header's value")))
    return false;
  if (header->value && (!*header->value || strcmp(header->value, "*") == 0))
    header->value = NULL;
  return true;
}

static bool read_headers(reader *in, const yaml_node_t *node, config_rule *rule) {
  if (!node)
    return true;
  bool pairs = node->type == YAML_MAPPING_NODE;
  rule->header_count = pairs ? reader_pair_count(node) : reader_count(node);
  if (!check_count(in, node, "header", rule->header_count, CONFIG_MAX_HEADERS) ||
      !(rule->headers = reader_allocate(in, rule->header_count, sizeof *rule->headers)))
    return false;
  for (size_t i = 0; i < rule->header_count; i++) {
    const yaml_node_t *name = pairs ? reader_key(in, node, i) : reader_item(in, node, i);
    if (!read_header(in, name, pairs ? reader_value(in, node, i) : NULL, &rule->headers[i]))
      return false;
    for (size_t j = 0; j < i; j++)
      if (match_header_name(rule->headers[j].name, rule->headers[i].name))
        return reader_fail(in, reader_line(name), "the header %.80s is given twice",
                           rule->headers[i].name);
  }
  return true;
}

static bool read_match(reader *in, const yaml_node_t *node, config_rule *rule) {
  enum { METHOD, HOST, PATH, HEADER, FIELDS };
  static const char *const names[] = {"method", "host", "path", "header", NULL};
  const yaml_node_t *fields[FIELDS] = {0};
  rule->never_matches = node && node->type == YAML_SCALAR_NODE &&
                        strcasecmp((const char *)node->data.scalar.value, "never") == 0;
  return reader_is_blank(node) || rule->never_matches ||
         (reader_fields(in, node, "match", names, fields) &&
          read_alternatives(in, fields[METHOD], "method", check_method, &rule->methods) &&
          read_alternatives(in, fields[HOST], "host", check_host, &rule->hosts) &&
          read_alternatives(in, fields[PATH], "path", check_path, &rule->paths) &&
          read_headers(in, fields[HEADER], rule));
}

static bool read_key_part(reader *in, const yaml_node_t *node, config_key_part *part) {
  const char *text = reader_text(in, node, "key (ip, global, path, header:NAME or cookie:NAME)");
  if (!text)
    return false;
  for (config_source source = CONFIG_KEY_IP; source <= CONFIG_KEY_COOKIE; source++) {
    size_t length = strlen(config_source_name(source));
    if (strncasecmp(text, config_source_name(source), length) != 0)
      continue;
    const char *name = text + length + strspn(text + length, " ");
    bool named = source >= CONFIG_KEY_HEADER;
    *part = (config_key_part){source, named ? name : NULL};
    if (named ? made_of(name, HTTP_TOKEN) : !*name)
      return true;
  }
  return reader_fail(in, reader_line(node),
                     "\"%.80s\" is not a key: write ip, global, path, header:NAME, cookie:NAME, or "
                     "a list such as [ip, path]",
                     text);
}

static bool read_key(reader *in, const yaml_node_t *node, config_rule *rule) {
  rule->part_count = node ? reader_count(node) : 1;
  if (!node)
    return true;
  if (!check_count(in, node, "key", rule->part_count, CONFIG_MAX_KEY_PARTS))
    return false;
  for (size_t i = 0; i < rule->part_count; i++) {
    if (!read_key_part(in, reader_item(in, node, i), &rule->parts[i]))
      return false;
    if (rule->parts[i].source == CONFIG_KEY_GLOBAL && rule->part_count > 1)
      return reader_fail(in, reader_line(node), "the key global cannot be part of a list");
  }
  return true;
}

bool config_has_cap(const tidegate_rule *limit) {
  for (size_t i = 0; i < limit->count; i++)
    if (limit->limits[i].algorithm == TIDEGATE_CAP)
      return true;
  return false;
}

static const char *read_limit(reader *in, const yaml_node_t *node, config_rule *rule,
                              tidegate_rule *limit) {
  const char *text = reader_text(in, node, "limit");
  tidegate_error error;
  if (!text)
    return NULL;
  if (tidegate_rule_parse(text, TIDEGATE_TOKEN_BUCKET, limit, &error) != TIDEGATE_OK) {
    reader_fail(in, reader_line(node), "%s", error.message);
    return NULL;
  }
  rule->has_cap |= config_has_cap(limit);
  return text;
}

static bool is_address_key(const char *key, int ipv6_prefix) {
  char expected[TIDEGATE_ADDRESS_SIZE];
  return tidegate_address_key(key, strcspn(key, "/"), ipv6_prefix, expected) == TIDEGATE_OK &&
         strcmp(expected, key) == 0;
}

/* An override that no request can reach would do nothing, in silence. A rule with no `match` may be
 * for JSON calls alone, whose keys can be any name. */
static const char *address_fault(const config_rule *rule, const char *key, int ipv6_prefix) {
  if (rule->part_count > 1 || rule->parts[0].source != CONFIG_KEY_IP ||
      is_address_key(key, ipv6_prefix))
    return NULL;
  bool numeric = strchr(key, '.') && made_of(key, "0123456789.*,- ");
  if (strchr(key, '/') || (numeric && strpbrk(key, "*,-")))
    return "an override names one address, not a range";
  if (numeric || config_has_match(rule))
    return "the rule's key is ip, and this override is not an address";
  return NULL;
}

static bool read_override(reader *in, const yaml_node_t *key, const yaml_node_t *value,
                          config_rule *rule, config_override *override) {
  const char *name = reader_text(in, key, "an override's key");
  if (!name)
    return false;
  int ipv6_prefix = in->settings->proxies.ipv6_prefix;
  key_text text = {0};
  bool whole = key_of_name(rule, name, strlen(name), ipv6_prefix, &text);
  override->key = text.failed ? NULL : reader_copy(in, text.bytes);
  override->line = reader_line(key);
  free(text.bytes);
  if (!override->key)
    return text.failed && reader_fail(in, 0, "out of memory");
  const char *fault = whole ? address_fault(rule, override->key, ipv6_prefix) : KEY_LACKS_PARTS;
  if (fault)
    return reader_fail(in, override->line, "%s", fault);
  tidegate_rule limit;
  override->limit = read_limit(in, value, rule, &limit);
  return override->limit != NULL;
}

static int compare_overrides(const void *a, const void *b) {
  return strcmp(((const config_override *)a)->key, ((const config_override *)b)->key);
}

static bool read_overrides(reader *in, const yaml_node_t *node, config_rule *rule) {
  if (reader_is_blank(node))
    return true;
  if (node->type != YAML_MAPPING_NODE)
    return reader_fail(in, reader_line(node), "overrides must hold \"key: limit\" pairs");
  size_t count = rule->override_count = reader_pair_count(node);
  if (count > 0 && rule->parts[0].source == CONFIG_KEY_GLOBAL)
    return reader_fail(in, reader_line(node), "a rule with the key global has no keys to override");
  if ((in->overrides += count) > CONFIG_MAX_OVERRIDES)
    return reader_fail(in, reader_line(node), "more than %d overrides", CONFIG_MAX_OVERRIDES);
  config_override *all = rule->overrides = reader_allocate(in, count, sizeof *all);
  if (!all)
    return false;
  for (size_t i = 0; i < count; i++)
    if (!read_override(in, reader_key(in, node, i), reader_value(in, node, i), rule, &all[i]))
      return false;
  qsort(all, count, sizeof *all, compare_overrides);
  for (size_t i = 1; i < count; i++)
    if (compare_overrides(&all[i - 1], &all[i]) == 0)
      return reader_fail(in, all[i].line, "this override has the same key as that on line %zu",
                         all[i - 1].line);
  return true;
}

static bool read_flag(reader *in, const yaml_node_t *node, const char *what, bool *flag) {
  static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
  const char *text = node ? reader_text(in, node, what) : "false";
  for (size_t i = 0; text && i < sizeof words / sizeof *words; i++) {
    *flag = i % 2;
    if (strcasecmp(text, words[i]) == 0)
      return true;
  }
  return text && reader_fail(in, reader_line(node), "%s must be true or false", what);
}

bool rules_read_showing(reader *in, const yaml_node_t *node, tidegate_showing *showing) {
  bool shows = false;
  bool is_read = read_flag(in, node, "show_keys", &shows);
  if (node)
    *showing = shows ? TIDEGATE_SHOW_KEYS : TIDEGATE_SHOW_NOTHING;
  return is_read;
}

static bool read_name(reader *in, const yaml_node_t *node, config_rule *rule) {
  rule->name = reader_text(in, node, "name");
  if (!rule->name)
    return false;
  if (!made_of(rule->name, WORD ".:") || strlen(rule->name) > MAX_NAME)
    return reader_fail(in, reader_line(node),
                       "the name \"%.80s\" must be 1 to %d ASCII letters, digits and _ . : -",
                       rule->name, MAX_NAME);
  const config_rule *other = config_find_rule(in->settings, rule->name);
  return !other || reader_fail(in, reader_line(node), "the rule on line %zu is also named \"%s\"",
                               other->line, rule->name);
}

static bool read_rule(reader *in, const yaml_node_t *node, config_rule *rule) {
  enum { NAME, MATCH, KEY, LIMIT, OVERRIDES, SHADOW, SHOW_KEYS, FIELDS };
  static const char *const names[] = {"name",      "match",  "key",       "limit",
                                      "overrides", "shadow", "show_keys", NULL};
  const yaml_node_t *fields[FIELDS] = {0};
  rule->line = reader_line(node);
  rule->showing = in->settings->showing;
  if (!reader_fields(in, node, "a rule", names, fields))
    return false;
  if (!fields[NAME] || !fields[LIMIT])
    return reader_fail(in, rule->line, "the rule has no %s", fields[NAME] ? "limit" : "name");
  return read_name(in, fields[NAME], rule) && read_match(in, fields[MATCH], rule) &&
         read_key(in, fields[KEY], rule) && read_limit(in, fields[LIMIT], rule, &rule->limit) &&
         read_overrides(in, fields[OVERRIDES], rule) &&
         read_flag(in, fields[SHADOW], "shadow", &rule->shadow) &&
         rules_read_showing(in, fields[SHOW_KEYS], &rule->showing);
}

static const char *first(const config_list *list) {
  return list->count > 0 ? list->items[0] : NULL;
}

/* One call to the store takes only so many limits. Tries a request made to meet `rule`. */
static bool check_overlap(reader *in, const config_rule *rule) {
  policy_header headers[CONFIG_MAX_HEADERS];
  for (size_t i = 0; i < rule->header_count; i++) {
    const config_header *header = &rule->headers[i];
    headers[i] = (policy_header){header->name, header->value ? header->value : ""};
  }
  policy_request request = {.method = first(&rule->methods),
                            .host = first(&rule->hosts),
                            .headers = headers,
                            .header_count = rule->header_count};
  path_forms path = {.resolved = first(&rule->paths)};
  size_t limits = 0;
  for (size_t i = 0; i < in->settings->rule_count; i++)
    if (match_rule(&in->settings->rules[i], &request, path.resolved ? &path : NULL))
      limits += in->settings->rules[i].limit.count;
  return limits <= TIDEGATE_MAX_CALL_LIMITS ||
         reader_fail(in, rule->line,
                     "a request that meets the rule \"%s\" meets %zu limits, and the most is %d",
                     rule->name, limits, TIDEGATE_MAX_CALL_LIMITS);
}

static void note_what_is_read(config *settings, const config_rule *rule) {
  settings->reads_methods |= rule->methods.count > 0;
  settings->reads_paths |= rule->paths.count > 0;
  for (size_t i = 0; i < rule->part_count; i++)
    settings->reads_paths |= rule->parts[i].source == CONFIG_KEY_PATH;
}

bool rules_read(reader *in, const yaml_node_t *list) {
  config *settings = in->settings;
  size_t count = reader_count(list);
  if (count == 0)
    return reader_fail(in, list ? reader_line(list) : 0, "there are no rules");
  if (list->type != YAML_SEQUENCE_NODE)
    return reader_fail(in, reader_line(list), "rules must be a list: start each with \"- name:\"");
  if (!check_count(in, list, "rules", count, CONFIG_MAX_RULES) ||
      !(settings->rules = reader_allocate(in, count, sizeof *settings->rules)))
    return false;
  for (size_t i = 0; i < count; settings->rule_count = ++i) {
    if (!read_rule(in, reader_item(in, list, i), &settings->rules[i]))
      return false;
    note_what_is_read(settings, &settings->rules[i]);
  }
  for (size_t i = 0; i < count; i++)
    if (!check_overlap(in, &settings->rules[i]))
      return false;
  return true;
}
