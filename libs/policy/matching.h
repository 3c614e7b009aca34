/* The inside of a policy, which matches requests with its rules. */
#ifndef TIDEGATE_POLICY_MATCHING_H
#define TIDEGATE_POLICY_MATCHING_H

#include "policy/config/config.h"
#include "policy/path.h"
#include "policy/policy.h"

/* ---- applies.c: whether a rule applies to a request ---- */

typedef struct span {
  const char *start;
  size_t length;
} span;

/* Without the spaces and tabs at either end. */
span span_trim(const char *start, const char *end);

/* Without its port, or dots at its end. */
span match_host_name(span host);

/* `path` is NULL if the request's is not known. */
bool match_rule(const config_rule *rule, const policy_request *request, const path_forms *path);

bool match_is_empty(const config_condition *condition);

/* ---- index.c ---- */

/* Narrows a request down to the few rules that could apply to it, by its host and its path. */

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

/* ---- limiters.c ---- */

struct policy {
  const config *settings;
  tidegate_store *store;
  bool as_shadow;
  rule_index *index;
  size_t limiter_count;
  tidegate_limiter **limiters; /* each rule's own, then those of its overrides and its plans */
  size_t first_limiter[];      /* by rule */
};

/* `tier` is NULL for the rule's own limit. */
tidegate_limiter *policy_limiter(const policy *rules, const config_rule *rule,
                                 const config_tier *tier);

/* `message` may be NULL, for the status's own. Returns the status. */
tidegate_status policy_fail(tidegate_error *error, tidegate_status status, const char *message);

#endif
