/* A rule's `match` and `unless`. */
#ifndef TIDEGATE_POLICY_CONDITIONS_H
#define TIDEGATE_POLICY_CONDITIONS_H

#include "reader.h"

/* Either node may be NULL. */
bool conditions_read(reader *in, const yaml_node_t *match, const yaml_node_t *unless,
                     config_rule *rule);

#endif
