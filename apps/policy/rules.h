/* The `rules` list of a configuration. */
#ifndef TIDEGATE_POLICY_RULES_H
#define TIDEGATE_POLICY_RULES_H

#include "policy/reader.h"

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

#endif
