/* A rule's file of keys: CSV with the SHA-256 of each, its plan, and perhaps a label. */
#ifndef TIDEGATE_POLICY_KEYS_FILE_H
#define TIDEGATE_POLICY_KEYS_FILE_H

#include "policy/config.h"

/* The key's plan, or NULL. Sets `label`, to NULL if it has none. */
const config_tier *keys_find(const config_rule *rule, const char *key, size_t length,
                             const char **label);

void keys_free(struct config_keys *keys);

#endif
