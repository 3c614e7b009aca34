#include "redis/copy.h"

#include <errno.h>
#include <stdlib.h>

#include "core/error.h"
#include "local/blocks.h"
#include "local/local.h"
#include "os/cache_file.h"
#include "os/fork.h"

/* A file is written this often with no change too, so that blocks which have ended leave it. */
#define SAVE_INTERVAL (600 * TIDEGATE_SECOND)
#define MOST_SAVED ((size_t)1 << 30)
#define HEAD_SIZE (sizeof(size_t) + sizeof(tg_log_place))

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

void tg_copy_rewind(tg_copy *self, int64_t run) {
  tg_mutex_lock(&self->mutex);
  self->place.run = run;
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

/* ---- The files, in RAM and on disk. Their items are the place, the blocks, and the place. ---- */

static bool has_files(const tidegate_store *store) {
  return !store->options.isolated && !store->options.clock;
}

static tg_cache_file file_of(const tidegate_store *store, bool is_on_disk) {
  return (tg_cache_file){store->scope, is_on_disk, store->options.state_directory};
}

/* Leaves `at` after the place, which is all zeros if there is no file. Free the items' bytes. */
static tg_log_place read_file(tg_cache_file file, size_t most, tg_notes *items, size_t *at) {
  items->bytes = tg_cache_read(file, most, &items->length);
  size_t length;
  const unsigned char *first = tg_notes_next(items, at, &length);
  tg_log_place place = {0};
  if (first && length == sizeof place)
    memcpy(&place, first, length);
  return tg_instant_valid(place.read_at) ? place : (tg_log_place){0};
}

static tg_log_place place_in(tg_cache_file file) {
  tg_notes items = {0};
  tg_log_place place = read_file(file, HEAD_SIZE, &items, &(size_t){0});
  free(items.bytes);
  return place;
}

static bool is_same(tg_log_place one, tg_log_place other) {
  return one.epoch == other.epoch && one.cursor == other.cursor;
}

static bool is_current(const tg_copy *self, tg_log_place saved) {
  return is_same(saved, self->place) && saved.run == self->place.run &&
         llabs(self->place.read_at - saved.read_at) < SAVE_INTERVAL;
}

/* Of the processes that follow one log, the first to see a change writes it. */
static void save(tg_copy *self, const tidegate_store *store, tg_cache_file file,
                 tidegate_error *warning) {
  tg_log_place *saved = &self->saved[file.is_on_disk];
  if (is_current(self, *saved) || is_current(self, *saved = place_in(file)))
    return;
  tg_notes items = {0};
  tg_notes_add(&items, &self->place, sizeof self->place);
  tg_copy_list(store, self->place.read_at, &items);
  tg_notes_add(&items, &self->place, sizeof self->place);
  bool is_written =
      !items.out_of_memory &&
      tg_cache_write(file, items.bytes, items.length > 2 * HEAD_SIZE ? items.length : 0);
  if (is_written || errno != EWOULDBLOCK)
    *saved = self->place;
  if (!is_written && errno != EWOULDBLOCK && file.is_on_disk && !self->has_warned) {
    self->has_warned = true;
    tg_os_fail(warning, "keep the blocks, for a reboot during an outage, in",
               "$STATE_DIRECTORY, ~/.local/state or /var/tmp");
  }
  free(items.bytes);
}

/* False if the file is not whole. Its blocks are taken even so. */
static bool recall(tg_copy *self, const tidegate_store *store, tg_cache_file file) {
  tg_notes items = {0};
  size_t at = 0, length;
  tg_log_place place = read_file(file, MOST_SAVED, &items, &at);
  bool is_whole = place.read_at && items.length > 2 * HEAD_SIZE &&
                  memcmp(items.bytes, items.bytes + items.length - HEAD_SIZE, HEAD_SIZE) == 0;
  items.length -= is_whole ? HEAD_SIZE : 0;
  for (const unsigned char *item; place.read_at && (item = tg_notes_next(&items, &at, &length));)
    is_whole &= set(store, item, length, place.read_at);
  self->place = is_whole ? place : (tg_log_place){0};
  free(items.bytes);
  return is_whole;
}

void tg_copy_recall(tg_copy *self, const tidegate_store *store) {
  tg_mutex_lock(&self->mutex);
  if (!self->is_settled && has_files(store)) {
    int64_t in_ram = place_in(file_of(store, false)).read_at,
            on_disk = place_in(file_of(store, true)).read_at;
    if ((in_ram || on_disk) && tg_local_clear(store->blocks, NULL) == TIDEGATE_OK &&
        !recall(self, store, file_of(store, on_disk > in_ram)))
      recall(self, store, file_of(store, on_disk <= in_ram));
  }
  self->is_settled = true;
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
    for (int is_on_disk = 0; is_on_disk < 2 && has_files(store); is_on_disk++)
      save(self, store, file_of(store, is_on_disk), &warning);
  }
  tg_mutex_unlock(&self->mutex);
  if (warning.status)
    tg_store_notify(store, TIDEGATE_NOTICE_WARNING, warning.message);
  return is_whole;
}
