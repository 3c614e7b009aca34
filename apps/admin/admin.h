/* What an operator asks of a store, with no rule text. The commands and the server share these.
 * Each gives a JSON object, or NULL with `error` set. */
#ifndef ADMIN_ADMIN_H
#define ADMIN_ADMIN_H

#include <jansson.h>
#include <tidegate.h>

#define ADMIN_JSON (JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(16))

typedef struct admin_request {
  tidegate_store *store;
  const char *key;   /* as a person writes it: an address, a range, a key or a label */
  const char *id;    /* in its place */
  const char *name;  /* of one rule, or NULL */
  int64_t duration;  /* of a block or an override */
  const char *limit; /* an override's rule text */
  /* A list of blocks, and its addresses as tidegate_block_address writes them, in any order. */
  const char *list;
  char (*addresses)[TIDEGATE_ADDRESS_SIZE];
  size_t address_count;
} admin_request;

typedef json_t *admin_function(const admin_request *request, tidegate_error *error);

admin_function admin_top, admin_rules, admin_blocks, admin_overrides;
admin_function admin_peek, admin_reset, admin_block, admin_unblock;
admin_function admin_override, admin_remove_override;

/* Makes the list hold just those addresses. With none, it is lifted. */
admin_function admin_set_list;

#endif
