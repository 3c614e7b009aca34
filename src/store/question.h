/* A query that has been checked, and its answer. */
#ifndef TG_STORE_QUESTION_H
#define TG_STORE_QUESTION_H

#include "store/store.h"

struct tg_question {
  tidegate_query query;
  tg_address address; /* to screen */
  tg_subject subject; /* of any other target, with the note, which lasts from its `at` */
  tidegate_note note;
  char space[TIDEGATE_ADDRESS_SIZE];

  /* From the store. */
  int64_t now;
  int64_t until; /* the end of the block that was found, or 0 */
  tg_buffer listed;
};

/* On success, call tg_question_finish, or free `listed.bytes`. */
tidegate_status tg_question_make(const tidegate_query *query, tg_question *question,
                                 tidegate_error *error);

/* 0 unless it asks for a list. */
tg_note_kind tg_question_lists(const tg_question *question);

/* Gives the result and the notes. Returns `status`, which is the store's. */
tidegate_status tg_question_finish(tg_question *question, tidegate_status status,
                                   tidegate_result *result, tidegate_error *error);

#endif
