/* The policy engine: which rules a request meets, and what they decide. This is all that programs
 * include. Apart from reading files and policy_run, nothing here does I/O. */
#ifndef TIDEGATE_POLICY_POLICY_H
#define TIDEGATE_POLICY_POLICY_H

#include "config.h"

/* ---- A configuration joined to a store ---- */

typedef struct policy policy;

/* Opens a limiter for each rule, override and plan. `settings` must outlive the policy, which may
 * be used from any thread. With `as_shadow`, it denies nothing. NULL on failure. */
policy *policy_open(const config *settings, tidegate_store *store, bool as_shadow,
                    tidegate_error *error);
void policy_close(policy *rules);

/* Leaves the notes of its rules in the store, or takes them away. */
void policy_announce(const policy *rules, bool is_in_use);

/* ---- Matching ---- */

typedef struct policy_header {
  const char *name, *value;
} policy_header;

/* Ignores case, and takes "_" for "-" as applications behind CGI and WSGI do. */
bool policy_header_is(const char *name, const char *other);

/* Each string is as the client sent it, or NULL if it is not known. A rule that matches on
 * something unknown does not apply. */
typedef struct policy_request {
  const tidegate_client *client; /* required. It must last as long as the match */
  const char *method;
  const char *host;   /* may have a port */
  const char *target; /* not decoded; may have a query */
  const policy_header *headers;
  size_t header_count;
  const char *given; /* for CONFIG_KEY_GIVEN */
  size_t given_length;
} policy_request;

/* The rules that one request meets. Set `text` to NULL once, use it for any number of requests, and
 * release it. The keys are its own, and last until it is next filled. */
typedef struct policy_match {
  tidegate_store *store;
  const char *address; /* to screen for blocks, or NULL */
  const char *origin;  /* whose pages may read a denial, or NULL */
  bool is_denied;      /* by the file's `deny` */
  bool exempt;         /* then `count` is 0 */
  bool is_preflight;
  bool is_known;          /* by an unlimited key, so rules by address spare it */
  tidegate_status status; /* while it is being filled */
  size_t enforced;        /* the first so many items may deny */
  size_t count;           /* those after them are of shadow rules */
  size_t total;           /* and the rest are unlimited, and only screened for blocks */
  char *text;
  size_t text_length, text_size;
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS]; /* of cost 1, under the key's own limit */
  const config_rule *rules[TIDEGATE_MAX_CALL_LIMITS];
  const config_tier *tiers[TIDEGATE_MAX_CALL_LIMITS]; /* NULL under the rule's own limit */
  const char *labels[TIDEGATE_MAX_CALL_LIMITS];
  size_t key_starts[TIDEGATE_MAX_CALL_LIMITS];
} policy_match;

/* A request may meet several policies on one store. Ending fails with ERR_KEY, ERR_MEMORY, or
 * ERR_RULE if the rules met have more than TIDEGATE_MAX_CALL_LIMITS limits. */
void policy_match_begin(policy_match *match, tidegate_store *store, const policy_request *request);
void policy_match_add(policy_match *match, const policy *rules, const policy_request *request);
/* For a request that has been matched before: what spared it then still does. `earlier` may be
 * NULL. */
void policy_match_follow(policy_match *match, const policy_match *earlier);
tidegate_status policy_match_end(policy_match *match, tidegate_error *error);

/* All of those, for one policy. */
tidegate_status policy_match_request(const policy *rules, const policy_request *request,
                                     policy_match *match, tidegate_error *error);

/* Fills `match` with the one item that reaches a rule's state for a key as a person or program
 * names it: an address in any spelling, a header's value, "ip:ADDRESS" for a client who sent no
 * such header, or the parts of a list joined by commas. The item counts as enforced even for a
 * shadow rule or an unlimited key. Fails with ERR_KEY or ERR_MEMORY. */
tidegate_status policy_match_key(const policy *rules, const config_rule *rule, const char *key,
                                 size_t key_length, policy_match *match, tidegate_error *error);

/* For a key that is an address: lets `deny` and the store's blocks meet it too. */
void policy_match_address(const policy *rules, const char *address, policy_match *match);

/* Why no request can have that key under the rule, or NULL. */
const char *policy_key_fault(const policy *rules, const config_rule *rule, const char *key);

void policy_match_release(policy_match *match);

/* ---- Deciding. A decision says what to ask of the store next, and takes the result ---- */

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
  bool holds_permits;
  policy_outcome outcomes[TIDEGATE_MAX_CALL_LIMITS]; /* of each item */

  /* The rest is the decision's own. */
  const policy_match *match;
  int stage;
  size_t next;      /* item */
  uint64_t refunds; /* a bit for each */
  tidegate_item item;
  tidegate_query query;
  tidegate_call call;
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS]; /* of the enforced items' limits */
  /* By a call's first item. */
  tidegate_permit permits[TIDEGATE_MAX_CALL_LIMITS];
  int64_t charged_at[TIDEGATE_MAX_CALL_LIMITS];
} policy_decision;

/* A blocked client is denied. Otherwise the enforced rules are charged, all or nothing, and deny a
 * request that a leaky bucket would hold past `timeout`. If it is allowed, each shadow rule is
 * charged on its own. The match must last as long as the decision. */
void policy_begin(policy_decision *decision, const policy_match *match, int64_t timeout);

/* Once it is decided, each of these three gives it more steps. The first keeps its permits. */
void policy_renew(policy_decision *decision);
/* Releases them, and refunds each rule none of whose `failures` is among the statuses with which
 * the request was answered. With no status, nothing is refunded. */
void policy_end(policy_decision *decision, const int *statuses, size_t count);
/* Releases them, and refunds every rule. */
void policy_undo(policy_decision *decision);

bool policy_is_done(policy_decision *decision);

/* False if it is done. */
bool policy_next(policy_decision *decision, policy_step *step);

/* Takes the outcome of a step. Returns `status` if that fails the request, and otherwise OK. */
tidegate_status policy_report(policy_decision *decision, tidegate_status status,
                              const tidegate_result *result);

/* Carries out the steps that are left, for a caller that may wait for the store. */
tidegate_status policy_run(policy_decision *decision, tidegate_error *error);

/* The status, headers and body as they are once any `delay` has passed, which this takes out of the
 * result. False if the request is allowed and has met no enforced rule. */
bool policy_answer(policy_decision *decision, tidegate_answer *answer);

#endif
