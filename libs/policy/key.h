/* The key under which a rule counts a client.
 *
 * A key is its parts joined by commas. A header or cookie that is missing is replaced by
 * "ip:ADDRESS". So that no client can choose a value that reaches another's state, a backslash goes
 * before each backslash, before a value that starts with a mark, and before each comma in a list.
 */
#ifndef TIDEGATE_POLICY_KEY_H
#define TIDEGATE_POLICY_KEY_H

#include "policy/policy.h"

/* Text that grows. Once memory runs out it is `failed`, and takes no more. */
typedef struct key_text {
  char *bytes;
  size_t length, size;
  bool failed;
} key_text;

#define KEY_BY_ADDRESS "ip:"
#define KEY_OF_PREFLIGHT "\xfe"

/* Appends the mark and the client's address. */
void key_of_address(const char *mark, const policy_request *request, key_text *text);

/* A request has a key for each value of a cookie or a parameter. */
typedef struct key_facts {
  size_t count;                    /* of the request's keys under the rule */
  const config_key_part *repeated; /* the part that has too many values, or NULL */
  bool is_by_address;
} key_facts;

/* Appends the request's key of that number, from 0. `path` is the resolved form, or NULL if that is
 * not known. Unless `value` is NULL, it gets the client's own value, with no escapes. */
key_facts key_of_request(const config_rule *rule, const policy_request *request, const char *path,
                         size_t number, key_text *text, key_text *value);

/* Whether the rule's key is the Authorization header alone. */
bool key_is_authorization(const config_rule *rule);

#define KEY_LACKS_PARTS "the rule's key is a list, so give each of its parts, joined by commas"

/* Appends the key that a person means by `name`, whose addresses and paths may have any spelling.
 * False if it has too few parts to be any request's. */
bool key_of_name(const config_rule *rule, const char *name, size_t length, int ipv6_prefix,
                 key_text *text);

#endif
