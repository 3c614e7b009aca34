/* A query that has been checked, and its answer. */
#ifndef TG_STORE_QUESTION_H
#define TG_STORE_QUESTION_H

#include "store/store.h"

struct tg_question {
  tidegate_query query;
  tg_address address; /* to screen */
  tg_subject subject; /* of a key to screen */
  tg_buffer changes;  /* blocks or an override to keep, each of which lasts from an `at` of 0 */

  /* From the store. */
  int64_t now;
  int64_t until; /* the end of the block or override that was found or made, or 0 */
  tg_buffer listed;
};

/* On success, call tg_question_finish, or tg_question_free. */
tidegate_status tg_question_make(const tidegate_query *query, tg_question *question,
                                 tidegate_error *error);

/* 0 unless it asks for a list. */
tg_note_kind tg_question_lists(const tg_question *question);

/* Takes the rule of the override that the key to screen has. */
void tg_question_override(const tg_question *question, const char *rule);

/* Gives the result and the notes. Returns `status`, which is the store's. */
tidegate_status tg_question_finish(tg_question *question, tidegate_status status,
                                   tidegate_result *result, tidegate_error *error);
void tg_question_free(tg_question *question);

#endif
