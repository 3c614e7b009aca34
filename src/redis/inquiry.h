/* The runs of lua/notes.lua that an exchange needs: to answer a query, to look for blocks before a
 * call while the copy of them is stale, or in a probe, to bring that up to date. */
#ifndef TG_REDIS_INQUIRY_H
#define TG_REDIS_INQUIRY_H

#include "redis/script.h"
#include "store/question.h"

/* The tag of the notes' keys. */
#define TG_NOTES_TAG 0

/* These are the script's too. */
typedef enum tg_inquiry_step {
  TG_NO_INQUIRY,
  TG_FIND,
  TG_FOLLOW,
  TG_KEEP,
  TG_RESTORE, /* the copy's blocks, to a server that has lost them */
  TG_LIST     /* and on, by the kind of note */
} tg_inquiry_step;

/* Set `redis`, and `plan` or `question` unless it is a probe's. */
typedef struct tg_inquiry {
  tg_redis *redis;
  tg_plan *plan;
  tg_question *question;
  tg_inquiry_step step; /* the next */
  tg_log_place place;
  tg_notes taken;             /* to be sent. The owner frees its bytes */
  size_t restored, restoring; /* how much of that Redis has, and will have after this run */
  int64_t began;
  tidegate_error fault; /* of a question */
} tg_inquiry;

/* Sets the step, unless the process knows all that is needed. `steady` is the time. */
void tg_inquiry_begin(tg_inquiry *inquiry, int64_t steady);

void tg_inquiry_write(tg_inquiry *inquiry, tg_script *script);

/* False if the reply is not the script's. Sets the time that it gives. */
bool tg_inquiry_read(tg_inquiry *inquiry, tg_script_reply *reply, int64_t *now);

/* Ends it. What was to be found is looked for in the copy. */
void tg_inquiry_fail(tg_inquiry *inquiry, const tidegate_error *fault);

/* The same for an error from the script, which says nothing against the server. */
void tg_inquiry_refused(tg_inquiry *inquiry, const tidegate_error *fault);

#endif
