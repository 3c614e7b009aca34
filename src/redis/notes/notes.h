/* Rules, denials and blocks on Redis, and what a machine and a process keep of them. */
#ifndef TG_REDIS_NOTES_H
#define TG_REDIS_NOTES_H

#include "store/admin_call.h"
#include "store/plan.h"

/* ---- The machine's copy of the blocks, which follows the log of them. It is the store's `blocks`,
 * and any thread or process may call these ---- */

/* This is a stored format: see docs/formats.md. */
typedef struct tg_log_place {
  int64_t epoch, cursor;
  int64_t run;     /* tells one start of one server from another, or is 0 */
  int64_t read_at; /* by the store's clock. With 0, the log is read from its start */
} tg_log_place;

/* Once the store has its `blocks`. */
void tg_block_cache_open(const tidegate_store *store);

/* Takes this user's saved blocks of release 0.2, if it has never had any others. Opening does this.
 */
void tg_block_cache_import(const tidegate_store *store);

/* These are the script's too. A cache is TG_FROM_FILE until some process that still has it open has
 * used it, and until then a Redis that knows nothing of it is a new one. */
typedef enum tg_place_source { TG_UNSAVED, TG_SAVED, TG_FROM_FILE } tg_place_source;
tg_place_source tg_block_cache_place(const tidegate_store *store, tg_log_place *place);
void tg_block_cache_rely_on(const tidegate_store *store);

/* Whether it has every block that was made more than `age` ago, and every change that this machine
 * has noted making. */
bool tg_block_cache_is_fresh(const tidegate_store *store, int64_t age);
void tg_block_cache_note_change(const tidegate_store *store);

/* The changes from one place in the log to another. An empty item says to start again. */
typedef struct tg_log_page {
  tg_log_place from, to;
  tg_buffer items;
  int64_t complete_at; /* by the steady clock. 0 unless it is the last page */
} tg_log_page;

/* These three are false if another has moved the cache on from that place, or is doing so. */
bool tg_block_cache_follow(const tidegate_store *store, const tg_log_page *page);
/* Has the log read from its start, now that the server's `run` has been given the blocks. */
bool tg_block_cache_rewind(const tidegate_store *store, tg_log_place from, int64_t run);
/* For a Redis that was flushed or is new. The states and the journal go with the blocks. */
bool tg_block_cache_forget(const tidegate_store *store, tg_log_place from);

/* Adds each block that has not ended by `now`, as an item. */
void tg_block_cache_list(const tidegate_store *store, int64_t now, tg_buffer *items);

static inline tg_time tg_block_cache_time(int64_t now) {
  return (tg_time){.now = now, .bias = TG_ORIGIN};
}

/* The blocks that release 0.2 saved, as a last page. Its `to` is all zeros if there are none. */
tg_log_page tg_saved_blocks_read(const tidegate_store *store);

/* ---- The notes that a process has yet to send, and when it should next send them and read new
 * blocks. Any thread may call these ---- */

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
void tg_outbox_take(tg_outbox *outbox, tg_buffer *taken);

/* Whether the block cache may stand for Redis. It says that the blocks are needed, too. */
bool tg_outbox_trusts_cache(tg_outbox *outbox, const tidegate_store *store, int64_t steady);

/* Whether a probe should send the notes and follow the log. */
bool tg_outbox_is_due(const tg_outbox *outbox, int64_t steady);

void tg_outbox_close(tg_outbox *outbox);

/* ---- The runs of lua/notes.lua that an exchange needs: to answer a query, to look for blocks
 * before a call while the cache is stale, or in a probe, to bring that up to date ---- */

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

/* Set `redis`, and `plan` or `admin_call` unless it is a probe's. */
typedef struct tg_notes_run {
  struct tg_redis *redis;
  tg_plan *plan;
  tg_admin_call *admin_call;
  tg_notes_step step; /* the next */
  tg_log_place place;
  tg_buffer taken;      /* to be sent. The owner frees its bytes */
  size_t sent, sending; /* how much of that, or of an admin call's changes, Redis has, and will have
                           after this run */
  int64_t began;
  tidegate_error fault; /* of an admin call */
} tg_notes_run;

/* The exchange's next step, or NULL once the process knows all that is needed. `steady` is the
 * time. If a step fails, what was to be found is looked for in the cache. */
const struct tg_step *tg_notes_run_step(tg_notes_run *run, tidegate_exchange *exchange,
                                        int64_t steady);

#endif
