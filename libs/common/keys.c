#include "common/keys.h"

#include <stdio.h>
#include <string.h>

bool app_address_key(const char *text, int ipv6_prefix, char key[TIDEGATE_ADDRESS_SIZE]) {
  size_t length = strcspn(text, "/");
  if (tidegate_address_key(text, length, ipv6_prefix, key) != TIDEGATE_OK)
    return false;
  const char *bits = strchr(key, '/');
  return !text[length] || !strcmp(text + length, bits ? bits : strchr(key, ':') ? "/128" : "/32");
}

static bool looks_like_addresses(const char *key) {
  char address[TIDEGATE_ADDRESS_SIZE];
  return (strchr(key, '.') && !key[strspn(key, "0123456789./*,- ")]) ||
         tidegate_address_key(key, strcspn(key, "/"), 0, address) == TIDEGATE_OK;
}

const char *app_key_fault(const char *key_kind, int ipv6_prefix, bool takes_names,
                          const char *key) {
  char address[TIDEGATE_ADDRESS_SIZE];
  bool by_address = strcmp(key_kind, "ip") == 0;
  bool by_value = strpbrk(key_kind, ":$") && !strchr(key_kind, ',');
  if (by_value && strncmp(key, "ip:", 3) == 0) {
    key += 3;
    by_address = true;
    takes_names = false;
  }
  if (by_address && app_address_key(key, ipv6_prefix, address))
    return NULL;
  if ((by_address || by_value) && looks_like_addresses(key) && strchr(key, '/'))
    return "a rule counts one client at a time: to shut out a range, block it under no rule";
  if (by_address)
    return takes_names && !looks_like_addresses(key)
               ? NULL
               : "the rule's key is ip, and this is not an address";
  return by_value && looks_like_addresses(key)
             ? "the rule's key is not an address. Write ip:ADDRESS for the requests that lack its "
               "key, or block the address under no rule"
             : NULL;
}

bool app_has_state(const tidegate_result *peeked) {
  return peeked->reset_after || peeked->used || peeked->blocked;
}

tidegate_status app_check_key(const tidegate_item *item, const char *fault, tidegate_error *error) {
  if (!fault)
    return TIDEGATE_OK;
  tidegate_call call = {.size = sizeof call, .operation = TIDEGATE_PEEK, .items = item, .count = 1};
  tidegate_result result;
  tidegate_status status = tidegate_perform(&call, &result, error);
  if (status != TIDEGATE_OK || app_has_state(&result))
    return status;
  snprintf(error->message, sizeof error->message, "%s", fault);
  return error->status = TIDEGATE_ERR_KEY;
}
