/* The keys that a person may mean by what they typed. */
#ifndef ADMIN_KEYS_H
#define ADMIN_KEYS_H

#include "admin/notes.h"

#define ADMIN_MOST_KEYS 16

/* A request, and all that its store has noted. Call admin_close even if opening fails. */
typedef struct admin_case {
  const admin_request *request;
  admin_notes rules, denials, blocks;
  tidegate_error *error;
} admin_case;

/* Reads the rules and denials, and fails unless the store has a rule that the request names. Or it
 * reads only the blocks or the overrides, into `blocks`, if `kind` is their list. */
bool admin_open_case(admin_case *self, tidegate_query_kind kind);
void admin_close_case(admin_case *self);

typedef struct admin_key {
  unsigned char digest[TIDEGATE_DIGEST_SIZE];
  const tidegate_note *note;                /* by which it was found, or NULL */
  char spelling[TIDEGATE_ADDRESS_SIZE + 3]; /* "" if that is the request's own */
  bool is_authorization;                    /* so only its digest is known */
} admin_key;

/* The likeliest comes first. Returns how many there are. */
size_t admin_find_keys(const admin_case *self, const tidegate_note *rule,
                       admin_key keys[ADMIN_MOST_KEYS]);

/* A peek or a reset. It fails in an outage. */
bool admin_perform(tidegate_limiter *limiter, const admin_key *key, tidegate_operation operation,
                   tidegate_result *result, tidegate_error *error);

#endif
