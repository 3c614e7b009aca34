/* Narrows a request down to the few rules that could apply to it, by its host and its path. */
#ifndef TIDEGATE_POLICY_INDEX_H
#define TIDEGATE_POLICY_INDEX_H

#include "policy/config.h"
#include "policy/path.h"

typedef struct rule_index rule_index;

/* A bit for each rule, in the order of the file. */
typedef struct rule_set {
  uint64_t words[CONFIG_MAX_RULES / 64];
} rule_set;

/* NULL for lack of memory. Free it with `free`. */
rule_index *index_open(const config *settings);

/* Has every rule that match_rule would accept, and perhaps some others. `host` and `path` are NULL
 * if they are not known. */
rule_set index_find(const rule_index *index, const char *host, const path_forms *path);

#endif
