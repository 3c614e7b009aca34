/* Entries that hold bytes, in the place of a list of records. */
#ifndef TG_TABLE_BLOB_H
#define TG_TABLE_BLOB_H

#include "table/lock.h"
#include "table/time.h"

#define TG_MOST_BLOB 3696

typedef struct tg_blob {
  int64_t until; /* 0 if there is none, or it has expired */
  uint64_t mark; /* as read: 40 bits of its writer's */
  size_t length; /* as read, it is rounded up with zeros */
  unsigned char bytes[TG_MOST_BLOB];
} tg_blob;

/* Blobs that belong together, and the time at which they are used. */
typedef struct tg_blobs {
  tg_table *table;
  tg_time time;
  uint64_t mark;     /* tells them from others in the table */
  bool is_pinned;    /* they are never evicted, and their locks are waited for */
  bool has_any_mark; /* the table has no others, so `mark` is only written */
  bool are_words;    /* see tg_blob_set_words */
} tg_blobs;

/* Runs `change` with the entry locked, perhaps more than once, and writes the blob if it returns
 * true. Fails with ERR_UNAVAILABLE for lack of a lock, or ERR_MEMORY for lack of room. */
tidegate_status tg_blob_change(const tg_blobs *blobs, uint64_t id,
                               bool (*change)(tg_blob *blob, void *context), void *context);

/* The entry's rank, or 0. A lock whose holder has stopped is done without. */
uint64_t tg_blob_rank(tg_table *table, uint64_t id);

/* Calls `visit` with each that has not expired, and its group locked. */
tg_lock_outcome tg_blobs_each(const tg_blobs *blobs,
                              void (*visit)(const tg_blob *blob, void *context), void *context);

/* The same for one group. The low 32 bits of `position` choose it, and are moved on to the next. */
tg_lock_outcome tg_blobs_each_in_group(const tg_blobs *blobs, uint64_t *position,
                                       void (*visit)(const tg_blob *blob, void *context),
                                       void *context);

/* For a struct of 64-bit words. It is rewritten in place, so a writer who is killed leaves each
 * word either old or new. Getting is false if the blob has another length. */
void tg_blob_set_words(tg_blob *blob, const void *words, size_t size);
bool tg_blob_get_words(const tg_blob *blob, void *words, size_t size);

/* Zeroes what expired or moved blobs have left in the id's group, unless that is locked. Returns
 * when the id's own expires: 0 if it has none, and now if that is not known. */
int64_t tg_blob_scrub(const tg_blobs *blobs, uint64_t id);
/* The same for the copy that the last rebuild left. */
bool tg_blob_scrub_scratch(tg_table *table);

#endif
