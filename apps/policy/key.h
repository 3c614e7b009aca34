/* The key under which a rule counts a client.
 *
 * A key is its parts joined by commas. A header or cookie that is missing is replaced by
 * "ip:ADDRESS". So that no client can choose a value that reaches another's state, a backslash goes
 * before each backslash, before a value that starts with a mark, and before each comma in a list.
 */
#ifndef TIDEGATE_POLICY_KEY_H
#define TIDEGATE_POLICY_KEY_H

#include "policy.h"

/* Text that grows. Once memory runs out it is `failed`, and takes no more. */
typedef struct key_text {
  char *bytes;
  size_t length, size;
  bool failed;
} key_text;

#define KEY_STAND_IN "ip:"
#define KEY_OF_PREFLIGHT "\xfe"

/* Appends the mark and the client's address. */
void key_of_address(const char *mark, const policy_request *request, key_text *text);

/* Appends a request's key. `path` is the resolved form, or NULL if that is not known. Unless
 * `value` is NULL, it gets the client's own value, with no escapes. */
void key_of_request(const config_rule *rule, const policy_request *request, const char *path,
                    key_text *text, key_text *value);

#define KEY_LACKS_PARTS "the rule's key is a list, so give each of its parts, joined by commas"

/* Appends the key that a person means by `name`, whose addresses and paths may have any spelling.
 * False if it has too few parts to be any request's. */
bool key_of_name(const config_rule *rule, const char *name, size_t length, int ipv6_prefix,
                 key_text *text);

#endif
