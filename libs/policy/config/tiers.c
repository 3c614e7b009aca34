/* Reads a rule's limits: its own, its overrides and its plans. */
#include "policy/config/rules.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "policy/key.h"
#include "policy/matching.h"

#define MAX_PLANS 256

bool config_has_cap(const tidegate_rule *limit) {
  for (size_t i = 0; i < limit->count; i++)
    if (limit->limits[i].algorithm == TIDEGATE_CAP)
      return true;
  return false;
}

static bool parse_limit(reader *in, const yaml_node_t *node, const char *text, config_rule *rule,
                        tidegate_rule *limit) {
  tidegate_error error;
  if (tidegate_rule_parse(text, TIDEGATE_TOKEN_BUCKET, limit, &error) != TIDEGATE_OK)
    return reader_fail(in, reader_line(node), "%s", error.message);
  rule->has_cap |= config_has_cap(limit);
  for (size_t i = 0; i < limit->count; i++)
    rule->has_quota |= limit->limits[i].algorithm == TIDEGATE_CALENDAR_QUOTA;
  return true;
}

static bool is_unlimited(const char *text) {
  return strcasecmp(text, "unlimited") == 0;
}

bool tiers_read_limit(reader *in, const yaml_node_t *node, config_rule *rule) {
  const char *text = reader_text(in, node, "limit");
  if (text && is_unlimited(text))
    return reader_fail(in, reader_line(node), "only a plan or an override can be unlimited");
  return text && parse_limit(in, node, text, rule, &rule->limit);
}

static bool read_tier_limit(reader *in, const yaml_node_t *node, config_rule *rule,
                            config_tier *tier) {
  const char *text = reader_text(in, node, "limit");
  tier->limit = text && !is_unlimited(text) ? text : NULL;
  return text && (!tier->limit || parse_limit(in, node, text, rule, &(tidegate_rule){0}));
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
  bool numeric = strchr(key, '.') && reader_made_of(key, "0123456789.*,- ");
  if (strchr(key, '/') || (numeric && strpbrk(key, "*,-")))
    return "an override names one address, not a range";
  if (numeric || !match_is_empty(&rule->match))
    return "the rule's key is ip, and this override is not an address";
  return NULL;
}

static bool read_override(reader *in, const yaml_node_t *key, const yaml_node_t *value,
                          config_rule *rule, config_tier *override) {
  const char *name = reader_text(in, key, "an override's key");
  if (!name)
    return false;
  int ipv6_prefix = in->settings->proxies.ipv6_prefix;
  key_text text = {0};
  bool whole = key_of_name(rule, name, strlen(name), ipv6_prefix, &text);
  override->name = text.failed ? NULL : reader_copy(in, text.bytes);
  override->line = reader_line(key);
  free(text.bytes);
  if (!override->name)
    return text.failed && reader_fail(in, 0, "out of memory");
  const char *fault = whole ? address_fault(rule, override->name, ipv6_prefix) : KEY_LACKS_PARTS;
  if (fault)
    return reader_fail(in, override->line, "%s", fault);
  return read_tier_limit(in, value, rule, override);
}

static int compare_overrides(const void *a, const void *b) {
  return strcmp(((const config_tier *)a)->name, ((const config_tier *)b)->name);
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
  config_tier *all = rule->overrides = reader_allocate(in, count, sizeof *all);
  if (!all)
    return false;
  for (size_t i = 0; i < count; i++)
    if (!read_override(in, reader_key(in, node, i), reader_value(in, node, i), rule, &all[i]))
      return false;
  qsort(all, count, sizeof *all, compare_overrides);
  for (size_t i = 0; i < count; i++)
    all[i].index = 1 + i;
  for (size_t i = 1; i < count; i++)
    if (compare_overrides(&all[i - 1], &all[i]) == 0)
      return reader_fail(in, all[i].line, "this override has the same key as that on line %zu",
                         all[i - 1].line);
  return true;
}

static bool read_plans(reader *in, const yaml_node_t *node, config_rule *rule) {
  if (node->type != YAML_MAPPING_NODE)
    return reader_fail(in, reader_line(node), "plans must hold \"name: limit\" pairs");
  if (!reader_check_count(in, node, "plans", reader_pair_count(node), MAX_PLANS) ||
      !(rule->plans = reader_allocate(in, reader_pair_count(node), sizeof *rule->plans)))
    return false;
  for (size_t i = 0; i < reader_pair_count(node); rule->plan_count = ++i) {
    config_tier *plan = &rule->plans[i];
    *plan = (config_tier){.name = reader_text(in, reader_key(in, node, i), "a plan's name"),
                          .line = reader_line(reader_key(in, node, i)),
                          .index = 1 + rule->override_count + i};
    if (!plan->name || !read_tier_limit(in, reader_value(in, node, i), rule, plan))
      return false;
    for (size_t j = 0; j < i; j++)
      if (strcasecmp(rule->plans[j].name, plan->name) == 0)
        return reader_fail(in, plan->line, "the plan \"%.80s\" is given twice", plan->name);
  }
  return true;
}

/* A relative path starts from the policy file's folder. */
static bool read_keys_path(reader *in, const yaml_node_t *node, config_rule *rule) {
  const char *path = reader_text(in, node, "keys"), *slash = strrchr(in->name, '/');
  if (!path)
    return false;
  int folder = slash && *path != '/' ? (int)(slash + 1 - in->name) : 0;
  size_t size = (size_t)folder + strlen(path) + 1;
  char *whole = reader_allocate(in, size, 1);
  if (whole)
    snprintf(whole, size, "%.*s%s", folder, in->name, path);
  rule->keys_line = reader_line(node);
  return (rule->keys_path = whole) != NULL;
}

bool tiers_read(reader *in, const yaml_node_t *overrides, const yaml_node_t *plans,
                const yaml_node_t *keys, config_rule *rule) {
  if (!read_overrides(in, overrides, rule))
    return false;
  if (!plans && !keys)
    return true;
  if (!plans || !keys)
    return reader_fail(in, reader_line(plans ? plans : keys),
                       "plans and keys go together: the file of keys says which plan each has");
  if (rule->part_count > 1 || rule->parts->source < CONFIG_KEY_HEADER)
    return reader_fail(in, reader_line(keys),
                       "keys needs the rule's key to be one header, cookie or query parameter");
  return read_plans(in, plans, rule) && read_keys_path(in, keys, rule);
}
