/* The `rules` list of a configuration, and the rules' files of keys. */
#ifndef TIDEGATE_POLICY_CONFIG_RULES_H
#define TIDEGATE_POLICY_CONFIG_RULES_H

#include "policy/config/config.h"
#include "policy/config/reader.h"

/* Read the other settings first: the keys of overrides depend on ipv6_prefix. */
bool rules_read(reader *in, const yaml_node_t *list);

/* `show_keys`, of the file or of a rule. Leaves `showing` alone if there is none. */
bool rules_read_showing(reader *in, const yaml_node_t *node, tidegate_showing *showing);

bool rules_check_name(reader *in, size_t line, const char *name);

/* Statuses or their classes, such as "401, 5xx". */
bool rules_add_failures(reader *in, size_t line, const char *text, config_rule *rule);

/* The parts of a rule. Any node but the limit's may be NULL. Read its key and match before tiers.
 */
bool conditions_read(reader *in, const yaml_node_t *match, const yaml_node_t *unless,
                     config_rule *rule);
bool tiers_read_limit(reader *in, const yaml_node_t *node, config_rule *rule);
bool tiers_read(reader *in, const yaml_node_t *overrides, const yaml_node_t *plans,
                const yaml_node_t *keys, config_rule *rule);

/* ---- keys_file.c ---- */

/* A rule's file of keys: CSV with the SHA-256 of each, its plan, and perhaps a label. */

/* The key's plan, or NULL. Sets `label`, to NULL if it has none. */
const config_tier *keys_find(const config_rule *rule, const char *key, size_t length,
                             const char **label);

void keys_free(struct config_keys *keys);

#endif
