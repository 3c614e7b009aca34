#include "redis/copy.h"

#include "local/blocks.h"
#include "local/local.h"
#include "os/fork.h"
#include "redis/copy_file.h"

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

tg_place_source tg_copy_source(tg_copy *self, const tidegate_store *store, tg_log_place *place) {
  if (!tg_copy_has_files(store))
    return TG_UNSAVED;
  tg_mutex_lock(&self->mutex);
  bool has_begun = self->is_settled || place->read_at;
  tg_mutex_unlock(&self->mutex);
  if (has_begun)
    return TG_SAVED;
  *place = tg_copy_files_place(store, &(bool){0});
  return TG_FROM_FILE;
}

void tg_copy_rewind(tg_copy *self, int64_t run) {
  tg_mutex_lock(&self->mutex);
  self->place.run = run;
  self->place.read_at = 0;
  tg_mutex_unlock(&self->mutex);
}

bool tg_copy_set(const tidegate_store *store, const unsigned char *item, size_t length,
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

void tg_copy_recall(tg_copy *self, const tidegate_store *store) {
  tg_mutex_lock(&self->mutex);
  if (!self->is_settled && tg_copy_has_files(store))
    tg_copy_files_read(self, store);
  self->is_settled = true;
  tg_mutex_unlock(&self->mutex);
}

/* A probe that was given up for lost may come back after its successor. */
bool tg_copy_follow(tg_copy *self, const tidegate_store *store, const tg_log_page *page) {
  tidegate_error warning = {0};
  tg_mutex_lock(&self->mutex);
  bool is_whole = self->place.epoch == page->from.epoch && self->place.cursor == page->from.cursor;
  size_t at = 0, length;
  for (const unsigned char *item; is_whole && (item = tg_notes_next(&page->items, &at, &length));) {
    if (!length) {
      self->complete_at = 0;
      self->is_settled = false;
    }
    is_whole = length ? tg_copy_set(store, item, length, page->to.read_at)
                      : tg_local_clear(store->blocks, NULL) == TIDEGATE_OK;
  }
  if (is_whole)
    self->place = page->to;
  if (is_whole && (page->complete_at || self->is_settled) && tg_copy_has_files(store))
    tg_copy_files_save(self, store, page, !self->is_settled, &warning);
  if (is_whole && page->complete_at) {
    self->complete_at = page->complete_at;
    self->is_settled = true;
  }
  tg_mutex_unlock(&self->mutex);
  if (warning.status)
    tg_store_notify(store, TIDEGATE_NOTICE_WARNING, warning.message);
  return is_whole;
}
