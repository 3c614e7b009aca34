/* The policy engine: which rules a request meets, and under which keys. This is all that programs
 * include. Apart from reading files, nothing here does I/O. */
#ifndef TIDEGATE_POLICY_POLICY_H
#define TIDEGATE_POLICY_POLICY_H

#include "policy/config/config.h"

/* ---- A configuration joined to a store ---- */

typedef struct policy policy;

/* Opens a limiter for each rule, override and plan. `settings` must outlive the policy, which may
 * be used from any thread. With `as_shadow`, it denies nothing. NULL on failure. */
policy *policy_open(const config *settings, tidegate_store *store, bool as_shadow,
                    tidegate_error *error);
void policy_close(policy *rules);

/* Leaves the notes of its rules in the store, or takes them away. */
void policy_announce(const policy *rules, bool is_in_use);

/* The name by which operators know a rule. */
static inline const char *policy_rule_title(const config_rule *rule) {
  return rule->title ? rule->title : rule->name;
}

/* ---- Matching ---- */

/* Each string is as the client sent it, or NULL if it is not known. A rule that matches on
 * something unknown does not apply. */
typedef struct policy_request {
  const tidegate_client *client; /* required. It must last as long as the match */
  const char *method;
  const char *host;   /* may have a port */
  const char *target; /* not decoded; may have a query */
  const tidegate_header *headers;
  size_t header_count;
  const char *given; /* for CONFIG_KEY_GIVEN */
  size_t given_length;
} policy_request;

/* A rule that a request meets, with one key. */
typedef struct policy_item {
  tidegate_item item; /* of cost 1, under the key's own limit */
  const config_rule *rule;
  const config_tier *tier; /* NULL under the rule's own limit */
  const char *label;
  size_t key_start;
  size_t unlisted_length; /* of a key that the keys file lacks, which ends at `key_start` */
  bool is_shadow, is_unlimited, is_by_address, is_authorization;
} policy_item;

/* What holds for the rest of a request, whichever policies it goes on to meet. */
typedef struct policy_standing {
  const char *origin; /* whose pages may read a denial, or NULL */
  bool is_exempt;     /* so it meets no rule */
  bool is_known;      /* by an unlimited key, so rules by address spare it */
} policy_standing;

/* The rules that one request meets. Set `text` to NULL once, use it for any number of requests, and
 * release it. The keys are its own, and last until it is next filled. */
typedef struct policy_match {
  policy_standing standing;
  bool is_denied; /* by the file's `deny` */
  bool is_preflight;
  tidegate_status status;          /* while it is being filled */
  const config_key_part *repeated; /* with ERR_KEY: the part that has too many values, or NULL */
  char *text;
  size_t text_length, text_size;
  size_t count;
  policy_item items[TIDEGATE_MAX_CHARGES];
} policy_match;

/* A request may meet several policies on one store. `earlier` is its standing from an earlier
 * match, or NULL. Ending fails with ERR_KEY, ERR_MEMORY, or ERR_RULE if the rules met have more
 * than TIDEGATE_MAX_CALL_LIMITS limits. */
void policy_match_begin(policy_match *match, const policy_request *request,
                        const policy_standing *earlier);
void policy_match_add(policy_match *match, const policy *rules, const policy_request *request);
tidegate_status policy_match_end(policy_match *match, tidegate_error *error);

/* All of those, for one policy. */
tidegate_status policy_match_request(const policy *rules, const policy_request *request,
                                     policy_match *match, tidegate_error *error);

/* Fills `match` with the one item that reaches a rule's state for a key as a person or program
 * names it: an address in any spelling, a header's value, "ip:ADDRESS" for a client who sent no
 * such header, or the parts of a list joined by commas. Fails with ERR_KEY or ERR_MEMORY. */
tidegate_status policy_match_key(const policy *rules, const config_rule *rule, const char *key,
                                 size_t key_length, policy_match *match, tidegate_error *error);

/* Why no request can have that key under the rule, or NULL. */
const char *policy_key_fault(const policy *rules, const config_rule *rule, const char *key);

void policy_match_release(policy_match *match);

/* Adds the match's items to an admission, in order, each with its rule as its context. `timeout` is
 * the longest that a leaky bucket may hold the request. */
tidegate_status policy_admit(const policy_match *match, int64_t timeout,
                             tidegate_admission *admission, tidegate_error *error);

/* The application never sees a denied request, so it cannot add the headers that let a page read
 * the denial. This does, if `origin` is not NULL. */
void policy_allow_origin(const char *origin, tidegate_answer *answer);

#endif
