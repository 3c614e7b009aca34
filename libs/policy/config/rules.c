#include "policy/config/rules.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_NAME 64
static bool read_key_part(reader *in, const yaml_node_t *node, config_key_part *part) {
  const char *text =
      reader_text(in, node, "key (ip, global, path, header:NAME, cookie:NAME or query:NAME)");
  if (!text)
    return false;
  for (config_source source = CONFIG_KEY_IP; source <= CONFIG_KEY_QUERY; source++) {
    size_t length = strlen(config_source_name(source));
    if (strncasecmp(text, config_source_name(source), length) != 0)
      continue;
    const char *name = text + length + strspn(text + length, " ");
    bool named = source >= CONFIG_KEY_HEADER;
    *part = (config_key_part){source, named ? name : NULL};
    in->settings->reads_paths |= source == CONFIG_KEY_PATH || source == CONFIG_KEY_QUERY;
    if (named ? reader_made_of(name, source == CONFIG_KEY_QUERY ? HTTP_TOKEN "[]" : HTTP_TOKEN)
              : !*name)
      return true;
  }
  return reader_fail(
      in, reader_line(node),
      "\"%.80s\" is not a key: write ip, global, path, header:NAME, cookie:NAME, query:NAME, or "
      "a list such as [ip, path]",
      text);
}

static bool read_key(reader *in, const yaml_node_t *node, config_rule *rule) {
  rule->part_count = node ? reader_count(node) : 1;
  if (!node)
    return true;
  if (!reader_check_count(in, node, "key", rule->part_count, CONFIG_MAX_KEY_PARTS))
    return false;
  for (size_t i = 0; i < rule->part_count; i++) {
    if (!read_key_part(in, reader_item(in, node, i), &rule->parts[i]))
      return false;
    if (rule->parts[i].source == CONFIG_KEY_GLOBAL && rule->part_count > 1)
      return reader_fail(in, reader_line(node), "the key global cannot be part of a list");
  }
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

bool rules_check_name(reader *in, size_t line, const char *name) {
  return (reader_made_of(name, WORD ".:") && strlen(name) <= MAX_NAME) ||
         reader_fail(in, line,
                     "the name \"%.80s\" must be 1 to %d ASCII letters, digits and _ . : -", name,
                     MAX_NAME);
}

static bool read_name(reader *in, const yaml_node_t *node, config_rule *rule) {
  rule->name = reader_text(in, node, "name");
  if (!rule->name || !rules_check_name(in, reader_line(node), rule->name))
    return false;
  const config_rule *other = config_find_rule(in->settings, rule->name);
  return !other || reader_fail(in, reader_line(node), "the rule on line %zu is also named \"%s\"",
                               other->line, rule->name);
}

bool rules_add_failures(reader *in, size_t line, const char *text, config_rule *rule) {
  if (!rule->failures && !(rule->failures = reader_allocate(in, 1, sizeof *rule->failures)))
    return false;
  tidegate_error error;
  return tidegate_statuses_add(rule->failures, text, &error) == TIDEGATE_OK ||
         reader_fail(in, line, "%s", error.message);
}

static bool read_failures(reader *in, const yaml_node_t *node, config_rule *rule) {
  config_list texts = {0};
  if (node && !(reader_texts(in, node, "failures", &texts) &&
                reader_check_count(in, node, "failures", texts.count, 500)))
    return false;
  for (size_t i = 0; i < texts.count; i++)
    if (!rules_add_failures(in, reader_line(reader_item(in, node, i)), texts.items[i], rule))
      return false;
  return true;
}

bool config_is_on_failure(const char *text) {
  return !strcmp(text, "local") || !strcmp(text, "allow") || !strcmp(text, "deny");
}

static bool read_on_failure(reader *in, const yaml_node_t *node, config_rule *rule) {
  return !node || ((rule->on_failure = reader_text(in, node, "on_failure")) &&
                   (config_is_on_failure(rule->on_failure) ||
                    reader_fail(in, reader_line(node), "on_failure must be local, allow or deny")));
}

static bool read_rule(reader *in, const yaml_node_t *node, config_rule *rule) {
  enum {
    NAME,
    MATCH,
    UNLESS,
    KEY,
    LIMIT,
    OVERRIDES,
    PLANS,
    KEYS,
    FAILURES,
    SHADOW,
    SHOW_KEYS,
    ON_FAILURE,
    FIELDS
  };
  static const char *const names[] = {"name",      "match",      "unless", "key",      "limit",
                                      "overrides", "plans",      "keys",   "failures", "shadow",
                                      "show_keys", "on_failure", NULL};
  const yaml_node_t *fields[FIELDS] = {0};
  rule->line = reader_line(node);
  rule->showing = in->settings->showing;
  if (!reader_fields(in, node, "a rule", names, fields))
    return false;
  if (!fields[NAME] || !fields[LIMIT])
    return reader_fail(in, rule->line, "the rule has no %s", fields[NAME] ? "limit" : "name");
  return read_name(in, fields[NAME], rule) &&
         conditions_read(in, fields[MATCH], fields[UNLESS], rule) &&
         read_key(in, fields[KEY], rule) && tiers_read_limit(in, fields[LIMIT], rule) &&
         tiers_read(in, fields[OVERRIDES], fields[PLANS], fields[KEYS], rule) &&
         read_failures(in, fields[FAILURES], rule) &&
         read_on_failure(in, fields[ON_FAILURE], rule) &&
         read_flag(in, fields[SHADOW], "shadow", &rule->shadow) &&
         rules_read_showing(in, fields[SHOW_KEYS], &rule->showing);
}

static const char *first(const config_list *list) {
  return list->count > 0 ? list->items[0] : NULL;
}

/* One call to the store takes only so many limits. Tries a request made to meet `rule`. */
static bool check_overlap(reader *in, const config_rule *rule) {
  tidegate_header headers[CONFIG_MAX_HEADERS];
  for (size_t i = 0; i < rule->match.header_count; i++) {
    const config_header *header = &rule->match.headers[i];
    headers[i] = (tidegate_header){header->name, header->value ? header->value : ""};
  }
  policy_request request = {.method = first(&rule->match.methods),
                            .host = first(&rule->match.hosts),
                            .headers = headers,
                            .header_count = rule->match.header_count};
  path_forms path = {.resolved = first(&rule->match.paths)};
  size_t limits = 0;
  for (size_t i = 0; i < in->settings->rule_count; i++)
    if (match_rule(&in->settings->rules[i], &request, path.resolved ? &path : NULL))
      limits += in->settings->rules[i].limit.count;
  return limits <= TIDEGATE_MAX_CALL_LIMITS ||
         reader_fail(in, rule->line,
                     "a request that meets the rule \"%s\" meets %zu limits, and the most is %d",
                     rule->name, limits, TIDEGATE_MAX_CALL_LIMITS);
}

bool rules_read(reader *in, const yaml_node_t *list) {
  config *settings = in->settings;
  size_t count = reader_count(list);
  if (count == 0)
    return reader_fail(in, list ? reader_line(list) : 0, "there are no rules");
  if (list->type != YAML_SEQUENCE_NODE)
    return reader_fail(in, reader_line(list), "rules must be a list: start each with \"- name:\"");
  if (!reader_check_count(in, list, "rules", count, CONFIG_MAX_RULES) ||
      !(settings->rules = reader_allocate(in, count, sizeof *settings->rules)))
    return false;
  for (size_t i = 0; i < count; settings->rule_count = ++i) {
    if (!read_rule(in, reader_item(in, list, i), &settings->rules[i]))
      return false;
  }
  for (size_t i = 0; i < count; i++)
    if (!check_overlap(in, &settings->rules[i]))
      return false;
  return true;
}
