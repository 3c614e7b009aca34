/* A process's share in the notes that Redis keeps: those that it has yet to send, and its copy
 * of the blocks. Any thread may call these. */
#ifndef TG_REDIS_NOTES_H
#define TG_REDIS_NOTES_H

#include "redis/copy.h"

/* However many clients are denied, Redis hears of no more than this at a time. */
#define TG_MOST_UNSENT_DENIALS 128

typedef struct tg_redis_notes {
  pthread_mutex_t mutex; /* for the unsent notes */
  struct tg_unsent_note *unsent;
  atomic_size_t unsent_count;
  size_t denial_count;
  tg_copy copy;
  /* By the steady clock, or 0. */
  _Atomic int64_t needed_at;  /* when a call or a rule last depended on the blocks */
  _Atomic int64_t tried_at;   /* when a probe last began to follow the log */
  _Atomic int64_t refused_at; /* by the ACL */
} tg_redis_notes;

/* False if there is no room for it. */
bool tg_redis_notes_keep(tg_redis_notes *notes, tg_note_kind kind, const tidegate_note *note);

/* Moves some of the unsent notes to `taken`. */
void tg_redis_notes_take(tg_redis_notes *notes, tg_notes *taken);

/* Whether the copy may stand for Redis. It says that the blocks are needed, too. */
bool tg_redis_notes_suffice(tg_redis_notes *notes, int64_t steady);

/* Whether a probe should send the notes and follow the log. */
bool tg_redis_notes_are_due(const tg_redis_notes *notes, int64_t steady);

void tg_redis_notes_close(tg_redis_notes *notes);

#endif
