/* A process's copy of the blocks in Redis, which follows the log of them. Files keep it for a
 * process that starts during an outage. Any thread may call these. */
#ifndef TG_REDIS_COPY_H
#define TG_REDIS_COPY_H

#include "store/store.h"

typedef struct tg_log_place {
  int64_t epoch, cursor;
  int64_t run;     /* tells one start of one server from another, or is 0 */
  int64_t read_at; /* by the store's clock. With 0, the log is read from its start */
} tg_log_place;

/* The item that says how far a file has followed the log. */
typedef struct tg_copy_mark {
  int64_t zero; /* as no block begins */
  tg_log_place place;
  int64_t rewritten_at; /* when the file was last written whole, by the store's clock */
} tg_copy_mark;

/* The blocks themselves are in the store's `blocks`. */
typedef struct tg_copy {
  pthread_mutex_t mutex; /* for all of this, and for changes to the blocks */
  tg_log_place place;
  tg_copy_mark in_ram, on_disk; /* what the files are known to have */
  bool is_settled;              /* it has reached the log's end, or has a file's blocks */
  bool has_warned;
  _Atomic int64_t complete_at; /* by the steady clock: it has every block made before this */
} tg_copy;

/* A block as the script gives it: the subject's length in two bytes, the subject, and the note.
 * With no note, `until` is 0. False if the bytes are not that. */
bool tg_copy_unpack(const unsigned char *bytes, size_t length, tg_subject *subject,
                    tidegate_note *note);

/* Applies such an item. False if it is not one, or there is no room. Hold the mutex. */
bool tg_copy_set(const tidegate_store *store, const unsigned char *item, size_t length,
                 int64_t now);

tg_log_place tg_copy_place(tg_copy *copy);

/* These are the script's too. */
typedef enum tg_place_source { TG_UNSAVED, TG_SAVED, TG_FROM_FILE } tg_place_source;

/* A copy that has yet to begin puts a file's place in `place`, to learn if Redis has lost any of
 * it. */
tg_place_source tg_copy_source(tg_copy *copy, const tidegate_store *store, tg_log_place *place);

/* The changes from one place in the log to another. An empty item says to start again. */
typedef struct tg_log_page {
  tg_log_place from, to;
  tg_notes items;
  int64_t complete_at; /* 0 unless it is the last page */
} tg_log_page;

/* False if the copy is no longer at `from`, or has no room. */
bool tg_copy_follow(tg_copy *copy, const tidegate_store *store, const tg_log_page *page);

/* Takes the newer file's blocks, if Redis has yet to give all of its own. */
void tg_copy_recall(tg_copy *copy, const tidegate_store *store);

/* Adds each block that has not ended by `now`, as an item. */
void tg_copy_list(const tidegate_store *store, int64_t now, tg_notes *items);

/* Has the log read from its start, now that the server's `run` has been given the copy's blocks. */
void tg_copy_rewind(tg_copy *copy, int64_t run);

static inline tg_time tg_copy_time(int64_t now) {
  return (tg_time){.now = now, .bias = TG_ORIGIN};
}

#endif
