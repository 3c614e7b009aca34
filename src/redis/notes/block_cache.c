/* A machine's copy of the blocks and overrides that are in Redis. */
#include <stdlib.h>

#include "local/blocks.h"
#include "local/local.h"
#include "redis/notes/notes.h"

/* The `words` of the table's header, and one of its `notes`. Instants are by its steady time. */
enum { LOCK, COMPLETE_AT, IS_RELIED_ON };
enum { CHANGED_AT = TG_ERASE_AT };
#define PROGRESS_ID 1

/* When the log is read from its start, the blocks stand until its end shows which are gone. Each
 * has the number of the reading that wrote it as its mark. */
typedef struct progress {
  int64_t zero; /* as no block begins */
  tg_log_place place;
  uint64_t reading, swept_reading;
} progress;

static tg_word *word(const tidegate_store *store, int index) {
  return &store->blocks->table->header->words[index];
}

static tg_blobs blobs_of(const tidegate_store *store, int64_t now) {
  return (tg_blobs){.table = store->blocks->table,
                    .time = tg_block_cache_time(now),
                    .is_pinned = true,
                    .has_any_mark = true,
                    .are_words = true};
}

static bool get(tg_blob *blob, void *found) {
  tg_blob_get_words(blob, found, sizeof(progress));
  return false;
}

static bool put(tg_blob *blob, void *given) {
  tg_blob_set_words(blob, given, sizeof(progress));
  blob->until = TG_BEYOND;
  return true;
}

static progress access_progress(const tidegate_store *store, bool (*how)(tg_blob *, void *),
                                progress known) {
  tg_blobs blobs = blobs_of(store, 0);
  tg_blob_change(&blobs, PROGRESS_ID, how, &known);
  return known;
}

/* On success, call `leave`. */
static bool enter(const tidegate_store *store, tg_log_place from, progress *known) {
  if (tg_word_lock(store->blocks->table, word(store, LOCK), false) != TG_LOCKED)
    return false;
  *known = access_progress(store, get, (progress){0});
  bool is_there = known->place.epoch == from.epoch && known->place.cursor == from.cursor;
  if (!is_there)
    tg_unlock(word(store, LOCK));
  return is_there;
}

static bool leave(const tidegate_store *store, progress known) {
  access_progress(store, put, known);
  tg_unlock(word(store, LOCK));
  return true;
}

/* With no `reading`, the block is lifted. False if the item is none, or there is no room. */
static bool set(const tidegate_store *store, const unsigned char *item, size_t length,
                const uint64_t *reading, int64_t now) {
  tg_subject subject;
  tidegate_note note;
  if (!tg_block_unpack(item, length, &subject, &note))
    return false;
  tg_blob block;
  block.until = reading && note.until > now ? tg_min(note.until, TG_BEYOND) : 0;
  memcpy(block.bytes, item, block.length = block.until ? length : 0);
  return tg_blocks_set(store->blocks, &subject, &block, reading ? *reading : 0,
                       tg_block_cache_time(now), &(int64_t){0}) == TIDEGATE_OK;
}

typedef struct listing {
  tg_buffer *items;
  uint64_t spared_reading;
} listing;

static void add(const tg_blob *blob, void *context) {
  const listing *self = context;
  if ((blob->bytes[0] || blob->bytes[1]) && blob->mark != self->spared_reading)
    tg_buffer_add_item(self->items, blob->bytes, blob->length);
}

void tg_block_cache_list(const tidegate_store *store, int64_t now, tg_buffer *items) {
  tg_blobs blobs = blobs_of(store, now);
  items->out_of_memory |= tg_blobs_each(&blobs, add, &(listing){items, UINT64_MAX}) != TG_LOCKED;
}

static bool sweep(const tidegate_store *store, uint64_t reading, int64_t now) {
  tg_buffer gone = {0};
  tg_blobs blobs = blobs_of(store, now);
  bool is_whole = tg_blobs_each(&blobs, add, &(listing){&gone, reading}) == TG_LOCKED;
  size_t at = 0, length;
  for (const unsigned char *item; (item = tg_buffer_next_item(&gone, &at, &length));)
    is_whole &= set(store, item, length, NULL, now);
  free(gone.bytes);
  return is_whole && !gone.out_of_memory;
}

bool tg_block_cache_follow(const tidegate_store *store, const tg_log_page *page) {
  progress known;
  if (!enter(store, page->from, &known))
    return false;
  bool is_whole = true;
  size_t at = 0, length;
  for (const unsigned char *item;
       is_whole && (item = tg_buffer_next_item(&page->items, &at, &length));) {
    if (!length) {
      *word(store, COMPLETE_AT) = 0;
      known.reading++;
      access_progress(store, put, known);
    }
    is_whole = !length || set(store, item, length, &known.reading, page->to.read_at);
  }
  if (is_whole)
    known.place = page->to;
  if (is_whole && page->complete_at &&
      (known.swept_reading == known.reading || sweep(store, known.reading, page->to.read_at))) {
    known.swept_reading = known.reading;
    *word(store, COMPLETE_AT) = (uint64_t)(page->complete_at + store->blocks->table->anchor);
    tg_block_cache_rely_on(store);
  }
  return leave(store, known) && is_whole;
}

bool tg_block_cache_rewind(const tidegate_store *store, tg_log_place from, int64_t run) {
  progress known;
  if (!enter(store, from, &known))
    return false;
  known.place.run = run;
  known.place.read_at = 0;
  return leave(store, known);
}

bool tg_block_cache_forget(const tidegate_store *store, tg_log_place from) {
  progress known;
  if (!enter(store, from, &known))
    return false;
  *word(store, COMPLETE_AT) = 0;
  tidegate_store_clear(store->journal, NULL);
  if (store->owns_fallback && store->options.fallback)
    tidegate_store_clear(store->options.fallback, NULL);
  tidegate_store_clear(store->blocks, NULL);
  return leave(store, (progress){.reading = 1, .swept_reading = 1});
}

tg_place_source tg_block_cache_place(const tidegate_store *store, tg_log_place *place) {
  *place = access_progress(store, get, (progress){0}).place;
  return store->options.isolated || store->options.clock ? TG_UNSAVED
         : *word(store, IS_RELIED_ON)                    ? TG_SAVED
                                                         : TG_FROM_FILE;
}

void tg_block_cache_rely_on(const tidegate_store *store) {
  if (!*word(store, IS_RELIED_ON))
    *word(store, IS_RELIED_ON) = 1;
}

void tg_block_cache_note_change(const tidegate_store *store) {
  const tg_table *table = store->blocks->table;
  table->header->notes[CHANGED_AT] = (uint64_t)tg_table_steady(table);
}

bool tg_block_cache_is_fresh(const tidegate_store *store, int64_t age) {
  const tg_table *table = store->blocks->table;
  uint64_t complete_at = *word(store, COMPLETE_AT);
  return complete_at > table->header->notes[CHANGED_AT] &&
         (uint64_t)tg_table_steady(table) - complete_at < (uint64_t)age;
}

void tg_block_cache_open(const tidegate_store *store) {
  if (!store->blocks->table->region.path)
    return;
  if (!tg_local_has_other_users(store->blocks))
    *word(store, COMPLETE_AT) = *word(store, IS_RELIED_ON) =
        store->blocks->table->header->notes[CHANGED_AT] = 0;
  tg_block_cache_import(store);
}

void tg_block_cache_import(const tidegate_store *store) {
#ifndef TIDEGATE_PORTABLE
  progress known = access_progress(store, get, (progress){0});
  if (!store->blocks->table->region.path || known.reading || known.place.epoch)
    return;
  tg_log_page saved = tg_saved_blocks_read(store);
  if (saved.to.read_at)
    tg_block_cache_follow(store, &saved);
  free(saved.items.bytes);
#endif
  (void)store;
}
