/* The runs of lua/notes.lua that an exchange needs: to answer a query, to look for blocks before a
 * call while the cache of them is stale, or in a probe, to bring that up to date. */
#ifndef TG_REDIS_NOTES_RUN_H
#define TG_REDIS_NOTES_RUN_H

#include "redis/exchange.h"
#include "store/question.h"

/* The tag of the notes' keys. */
#define TG_NOTES_TAG 0

/* These are the script's too. */
typedef enum tg_notes_step {
  TG_NO_NOTES_STEP,
  TG_FIND,
  TG_FOLLOW,
  TG_KEEP,
  TG_RESTORE, /* the cache's blocks, to a server that has lost them */
  TG_LIST     /* and on, by the kind of note */
} tg_notes_step;

/* Set `redis`, and `plan` or `question` unless it is a probe's. */
typedef struct tg_notes_run {
  tg_redis *redis;
  tg_plan *plan;
  tg_question *question;
  tg_notes_step step; /* the next */
  tg_log_place place;
  tg_notes taken;             /* to be sent. The owner frees its bytes */
  size_t restored, restoring; /* how much of that Redis has, and will have after this run */
  int64_t began;
  tidegate_error fault; /* of a question */
} tg_notes_run;

/* Sets the step, unless the process knows all that is needed. `steady` is the time. */
void tg_notes_run_begin(tg_notes_run *run, int64_t steady);

/* The step for an exchange to take while `step` is set. If it fails, what was to be found is looked
 * for in the cache. */
const tg_step *tg_notes_run_step(tg_notes_run *run, tidegate_exchange *exchange);

#endif
