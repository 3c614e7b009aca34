/* What the rules that a request meets decide. A decision does no I/O: it says what to ask of the
 * store next, and takes the result. */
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

/* One of the two is set. */
typedef struct policy_step {
  const tidegate_query *query;
  const tidegate_call *call;
} policy_step;

typedef struct policy_decision {
  tidegate_result result; /* of the enforced rules together. With none, only `allowed` is set */
  tidegate_permit permit; /* of their caps */
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS]; /* of the enforced items' limits */
  policy_outcome outcomes[TIDEGATE_MAX_CALL_LIMITS];  /* of each item */

  /* The rest is the decision's own. */
  const policy_match *match;
  enum { POLICY_SCREENS, POLICY_CHARGES, POLICY_SHADOWS, POLICY_DECIDED } stage;
  size_t next; /* item */
  tidegate_query query;
  tidegate_call call;
} policy_decision;

/* A blocked client is denied. Otherwise the enforced rules are charged, all or nothing, and deny a
 * request that a leaky bucket would hold past `timeout`. If it is allowed, each shadow rule is
 * charged on its own. The match must last as long as the decision. */
void policy_begin(policy_decision *decision, const policy_match *match, int64_t timeout);

/* False once it is decided. */
bool policy_next(policy_decision *decision, policy_step *step);

/* Takes the outcome of a step. Returns `status` if that ends the request, and otherwise OK. */
tidegate_status policy_report(policy_decision *decision, tidegate_status status,
                              const tidegate_result *result);

/* Carries out the steps that are left, for a caller that may wait for the store. */
tidegate_status policy_run(policy_decision *decision, tidegate_error *error);

#endif
