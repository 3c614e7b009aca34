/* The inside of a policy. */
#ifndef TIDEGATE_POLICY_LIMITERS_H
#define TIDEGATE_POLICY_LIMITERS_H

#include "policy/index.h"
#include "policy/policy.h"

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
