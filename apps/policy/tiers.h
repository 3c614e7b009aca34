/* A rule's limits: its own, its overrides and its plans. */
#ifndef TIDEGATE_POLICY_TIERS_H
#define TIDEGATE_POLICY_TIERS_H

#include "reader.h"

bool tiers_read_limit(reader *in, const yaml_node_t *node, config_rule *rule);

/* The rule's key and match are read already. Any node may be NULL. */
bool tiers_read(reader *in, const yaml_node_t *overrides, const yaml_node_t *plans,
                const yaml_node_t *keys, config_rule *rule);

#endif
