/* The machine's copy of the blocks in Redis, which follows the log of them. It is the store's
 * `blocks`, and any thread or process may call these. */
#ifndef TG_REDIS_BLOCK_CACHE_H
#define TG_REDIS_BLOCK_CACHE_H

#include "store/store.h"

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

/* A block as the script gives it: the subject's length in two bytes, the subject, and the note.
 * With no note, `until` is 0. False if the bytes are not that. */
bool tg_block_unpack(const unsigned char *bytes, size_t length, tg_subject *subject,
                     tidegate_note *note);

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
  tg_notes items;
  int64_t complete_at; /* by the steady clock. 0 unless it is the last page */
} tg_log_page;

/* These three are false if another has moved the cache on from that place, or is doing so. */
bool tg_block_cache_follow(const tidegate_store *store, const tg_log_page *page);
/* Has the log read from its start, now that the server's `run` has been given the blocks. */
bool tg_block_cache_rewind(const tidegate_store *store, tg_log_place from, int64_t run);
/* For a Redis that was flushed or is new. The states and the journal go with the blocks. */
bool tg_block_cache_forget(const tidegate_store *store, tg_log_place from);

/* Adds each block that has not ended by `now`, as an item. */
void tg_block_cache_list(const tidegate_store *store, int64_t now, tg_notes *items);

static inline tg_time tg_block_cache_time(int64_t now) {
  return (tg_time){.now = now, .bias = TG_ORIGIN};
}

/* The blocks that release 0.2 saved, as a last page. Its `to` is all zeros if there are none. */
tg_log_page tg_saved_blocks_read(const tidegate_store *store);

#endif
