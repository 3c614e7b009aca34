/* Whether a key that a person has typed can be any request's. */
#ifndef APP_COMMON_KEYS_H
#define APP_COMMON_KEYS_H

#include <tidegate.h>

/* The key of an address, which may be written as a key is: "2001:db8::/64". False for other text,
 * and for a range of another size. */
bool app_address_key(const char *text, int ipv6_prefix, char key[TIDEGATE_ADDRESS_SIZE]);

/* Why no request can have the key under a rule with that kind of key, or NULL. `takes_names` is for
 * a rule that programs may call with any key. */
const char *app_key_fault(const char *key_kind, int ipv6_prefix, bool takes_names, const char *key);

/* Whether a peek shows that the key has used anything. */
bool app_has_state(const tidegate_result *peeked);

/* Fails with the fault, unless that is NULL or the item's state shows that it is wrong. */
tidegate_status app_check_key(const tidegate_item *item, const char *fault, tidegate_error *error);

#endif
