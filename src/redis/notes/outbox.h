/* The notes that a process has yet to send Redis, and when it should next send them and read new
 * blocks. Any thread may call these. */
#ifndef TG_REDIS_OUTBOX_H
#define TG_REDIS_OUTBOX_H

#include "redis/notes/block_cache.h"

/* However many clients are denied, Redis hears of no more than this at a time. */
#define TG_MOST_UNSENT_DENIALS 128

typedef struct tg_outbox {
  pthread_mutex_t mutex; /* for the unsent notes */
  struct tg_unsent_note *unsent;
  atomic_size_t count;
  size_t denial_count;
  /* By the steady clock, or 0. */
  _Atomic int64_t needed_at;  /* when a call or a rule last depended on the blocks */
  _Atomic int64_t tried_at;   /* when a probe last began to follow the log */
  _Atomic int64_t refused_at; /* by the ACL */
} tg_outbox;

/* False if there is no room for it. */
bool tg_outbox_keep(tg_outbox *outbox, tg_note_kind kind, const tidegate_note *note);

/* Moves some of the unsent notes to `taken`. */
void tg_outbox_take(tg_outbox *outbox, tg_notes *taken);

/* Whether the block cache may stand for Redis. It says that the blocks are needed, too. */
bool tg_outbox_trusts_cache(tg_outbox *outbox, const tidegate_store *store, int64_t steady);

/* Whether a probe should send the notes and follow the log. */
bool tg_outbox_is_due(const tg_outbox *outbox, int64_t steady);

void tg_outbox_close(tg_outbox *outbox);

#endif
