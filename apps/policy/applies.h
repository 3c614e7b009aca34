/* Whether a rule applies to a request. */
#ifndef TIDEGATE_POLICY_APPLIES_H
#define TIDEGATE_POLICY_APPLIES_H

#include "policy/path.h"
#include "policy/policy.h"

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

#endif
