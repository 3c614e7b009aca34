/* What the rules that a request meets decide. */
#ifndef TIDEGATE_POLICY_DECISION_H
#define TIDEGATE_POLICY_DECISION_H

#include "policy.h"

typedef enum policy_outcome {
  POLICY_ALLOWED,       /* and charged */
  POLICY_DENIED,        /* by this rule */
  POLICY_SHADOW_DENIED, /* this shadow rule would have denied it */
  POLICY_UNCHARGED      /* another rule denied it */
} policy_outcome;
#define POLICY_OUTCOMES 4

typedef struct policy_decision {
  tidegate_result result; /* of the enforced rules together. With none, only `allowed` is set */
  tidegate_permit permit; /* of their caps */
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS]; /* of the enforced items' limits */
  policy_outcome outcomes[TIDEGATE_MAX_CALL_LIMITS];  /* of each item */
} policy_decision;

/* Charges the enforced rules, all or nothing, and denies a request that a leaky bucket would hold
 * past `timeout`. If it is allowed, charges each shadow rule on its own. Reads only `count`,
 * `enforced` and `items` of the match. */
tidegate_status policy_decide(const policy_match *match, int64_t timeout, policy_decision *decision,
                              tidegate_error *error);

#endif
