#include "redis/copy.h"

#include <errno.h>
#include <stdlib.h>

#include "core/error.h"
#include "local/blocks.h"
#include "local/local.h"
#include "os/cache_file.h"
#include "os/fork.h"

/* The file is written this often with no change too, so that blocks which have ended leave it. */
#define SAVE_INTERVAL (600 * TIDEGATE_SECOND)
#define MOST_SAVED ((size_t)1 << 30)

bool tg_copy_unpack(const unsigned char *bytes, size_t length, tg_subject *subject,
                    tidegate_note *note) {
  subject->length = length < 2 ? 0 : (size_t)(bytes[0] | bytes[1] << 8);
  size_t start = 2 + subject->length;
  if (!subject->length || subject->length > sizeof subject->bytes || start > length ||
      length > TG_MOST_BLOB)
    return false;
  memcpy(subject->bytes, bytes + 2, subject->length);
  if (tg_note_unpack(bytes + start, length - start, note) != TG_BLOCK_NOTE)
    note->until = 0;
  return true;
}

tg_log_place tg_copy_place(tg_copy *self) {
  tg_mutex_lock(&self->mutex);
  tg_log_place place = self->place;
  tg_mutex_unlock(&self->mutex);
  return place;
}

void tg_copy_rewind(tg_copy *self) {
  tg_mutex_lock(&self->mutex);
  self->place.read_at = 0;
  tg_mutex_unlock(&self->mutex);
}

static bool set(const tidegate_store *store, const unsigned char *item, size_t length,
                int64_t now) {
  tg_subject subject;
  tidegate_note note;
  if (!tg_copy_unpack(item, length, &subject, &note))
    return false;
  tg_blob block;
  block.until = note.until > now ? tg_min(note.until, TG_BEYOND) : 0;
  memcpy(block.bytes, item, block.length = block.until ? length : 0);
  return tg_blocks_set(store->blocks, &subject, &block, tg_copy_time(now), &(int64_t){0}) ==
         TIDEGATE_OK;
}

static void add(const tg_blob *blob, void *items) {
  tg_notes_add(items, blob->bytes, blob->length);
}

void tg_copy_list(const tidegate_store *store, int64_t now, tg_notes *items) {
  const tidegate_store *blocks = store->blocks;
  tg_blobs_each(&(tg_blobs){blocks->table, tg_copy_time(now), blocks->scope, true}, add, items);
}

/* ---- The file. Its first item is the place, and the rest are blocks. ---- */

static bool has_file(const tidegate_store *store) {
  return !store->options.isolated && !store->options.clock;
}

/* Leaves `at` after the place, which is all zeros if there is no file. Free the items' bytes. */
static tg_log_place read_file(const tidegate_store *store, size_t most, tg_notes *items,
                              size_t *at) {
  items->bytes = tg_cache_read(store->scope, most, &items->length);
  size_t length;
  const unsigned char *first = tg_notes_next(items, at, &length);
  tg_log_place place = {0};
  if (first && length == sizeof place)
    memcpy(&place, first, length);
  return tg_instant_valid(place.read_at) ? place : (tg_log_place){0};
}

static bool is_same(tg_log_place one, tg_log_place other) {
  return one.epoch == other.epoch && one.cursor == other.cursor;
}

static bool is_saved(const tg_copy *self) {
  return is_same(self->saved, self->place) &&
         llabs(self->place.read_at - self->saved.read_at) < SAVE_INTERVAL;
}

/* Of the processes that follow one log, the first to see a change writes it. */
static void save(tg_copy *self, const tidegate_store *store, tidegate_error *warning) {
  const size_t head = sizeof(size_t) + sizeof self->place;
  tg_notes items = {0};
  self->saved = read_file(store, head, &items, &(size_t){0});
  free(items.bytes);
  if (is_saved(self))
    return;
  items = (tg_notes){0};
  tg_notes_add(&items, &self->place, sizeof self->place);
  tg_copy_list(store, self->place.read_at, &items);
  bool is_written = !items.out_of_memory && tg_cache_write(store->scope, items.bytes,
                                                           items.length > head ? items.length : 0);
  if (is_written || errno != EWOULDBLOCK)
    self->saved = self->place;
  if (!is_written && errno != EWOULDBLOCK && !self->has_warned) {
    self->has_warned = true;
    tg_os_fail(warning, "keep the blocks, for a start during an outage, in", "/dev/shm");
  }
  free(items.bytes);
}

void tg_copy_recall(tg_copy *self, const tidegate_store *store) {
  tg_mutex_lock(&self->mutex);
  tg_notes items = {0};
  size_t at = 0, length;
  tg_log_place place = self->is_settled || !has_file(store)
                           ? (tg_log_place){0}
                           : read_file(store, MOST_SAVED, &items, &at);
  self->is_settled = true;
  if (place.read_at && tg_local_clear(store->blocks, NULL) == TIDEGATE_OK) {
    bool is_whole = true;
    for (const unsigned char *item; (item = tg_notes_next(&items, &at, &length));)
      is_whole &= set(store, item, length, place.read_at);
    self->place = is_whole && at == items.length ? place : (tg_log_place){0};
  }
  free(items.bytes);
  tg_mutex_unlock(&self->mutex);
}

/* A probe that was given up for lost may come back after its successor. */
bool tg_copy_follow(tg_copy *self, const tidegate_store *store, const tg_log_page *page) {
  tidegate_error warning = {0};
  tg_mutex_lock(&self->mutex);
  bool is_whole = is_same(self->place, page->from);
  size_t at = 0, length;
  for (const unsigned char *item; is_whole && (item = tg_notes_next(&page->items, &at, &length));) {
    if (!length) {
      self->complete_at = 0;
      self->is_settled = false;
    }
    is_whole = length ? set(store, item, length, page->to.read_at)
                      : tg_local_clear(store->blocks, NULL) == TIDEGATE_OK;
  }
  if (is_whole)
    self->place = page->to;
  if (is_whole && page->complete_at) {
    self->complete_at = page->complete_at;
    self->is_settled = true;
    if (has_file(store) && !is_saved(self))
      save(self, store, &warning);
  }
  tg_mutex_unlock(&self->mutex);
  if (warning.status)
    tg_store_notify(store, TIDEGATE_NOTICE_WARNING, warning.message);
  return is_whole;
}
