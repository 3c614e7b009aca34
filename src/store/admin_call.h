/* A query that has been checked, and its answer. */
#ifndef TG_STORE_ADMIN_CALL_H
#define TG_STORE_ADMIN_CALL_H

#include "store/store.h"

struct tg_admin_call {
  tidegate_query query;
  tg_address address; /* to check */
  tg_subject subject; /* of a key to check */
  tg_buffer changes;  /* blocks or an override to keep, each of which lasts from an `at` of 0 */

  /* From the store. */
  int64_t now;
  int64_t until; /* the end of the block or override that was found or made, or 0 */
  tg_buffer listed;
};

/* On success, call tg_admin_call_finish, or tg_admin_call_free. */
tidegate_status tg_admin_call_make(const tidegate_query *query, tg_admin_call *admin_call,
                                   tidegate_error *error);

/* 0 unless it asks for a list. */
tg_note_kind tg_admin_call_lists(const tg_admin_call *admin_call);

/* Takes the rule of the override that the key to check has. */
void tg_admin_call_override(const tg_admin_call *admin_call, const char *rule);

/* Gives the result and the notes. Returns `status`, which is the store's. */
tidegate_status tg_admin_call_finish(tg_admin_call *admin_call, tidegate_status status,
                                     tidegate_result *result, tidegate_error *error);
void tg_admin_call_free(tg_admin_call *admin_call);

#endif
