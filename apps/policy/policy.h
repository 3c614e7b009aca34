/* A configuration joined to a store: which rules a request meets, and under which keys. */
#ifndef TIDEGATE_POLICY_POLICY_H
#define TIDEGATE_POLICY_POLICY_H

#include "config.h"

typedef struct policy policy;

/* Opens a limiter for each rule and override. `settings` must outlive the policy, which may be used
 * from any thread. NULL on failure. */
policy *policy_open(const config *settings, tidegate_store *store, tidegate_error *error);
void policy_close(policy *rules);

/* Leaves the notes of its rules in the store, or takes them away. */
void policy_announce(const policy *rules, bool is_in_use);

typedef struct policy_header {
  const char *name, *value;
} policy_header;

/* Each string is as the client sent it, or NULL if it is not known. A rule that matches on
 * something unknown does not apply. */
typedef struct policy_request {
  const tidegate_client *client; /* required */
  const char *method;
  const char *host;   /* may have a port */
  const char *target; /* not decoded; may have a query */
  const policy_header *headers;
  size_t header_count;
} policy_request;

/* The rules that one request meets. Zero it once, use it for any number of requests, and release
 * it. The keys are its own, and last until it is next filled. */
typedef struct policy_match {
  tidegate_store *store;
  const char *address; /* to screen for blocks, or NULL. It is the request's own string */
  bool is_denied;      /* by the file's `deny` */
  bool exempt;         /* then `count` is 0 */
  size_t count;        /* of rules met */
  size_t enforced;     /* the first so many may deny, and the rest are shadow rules */
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS]; /* of cost 1, with any override applied */
  size_t rules[TIDEGATE_MAX_CALL_LIMITS];        /* each item's index in config.rules */
  char *text;
  size_t text_size;
} policy_match;

/* Touches no store. Fails with ERR_KEY, ERR_MEMORY, or ERR_RULE if the rules met have more than
 * TIDEGATE_MAX_CALL_LIMITS limits. */
tidegate_status policy_match_request(const policy *rules, const policy_request *request,
                                     policy_match *match, tidegate_error *error);

/* Fills `match` with the one item that reaches a rule's state for a key as a person or program
 * names it: an address in any spelling, a header's value, "ip:ADDRESS" for a client who sent no
 * such header, or the parts of a list joined by commas. The item counts as enforced even for a
 * shadow rule. Fails with ERR_KEY or ERR_MEMORY. */
tidegate_status policy_match_key(const policy *rules, const config_rule *rule, const char *key,
                                 size_t key_length, policy_match *match, tidegate_error *error);

/* For a key that is an address: lets `deny` and the store's blocks meet it too. */
void policy_match_address(const policy *rules, const char *address, policy_match *match);

/* Why no request can have that key under the rule, or NULL. */
const char *policy_key_fault(const policy *rules, const config_rule *rule, const char *key);

void policy_match_release(policy_match *match);

#endif
