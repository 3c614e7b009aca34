/* The files of a copy, one in RAM and one on disk. Their items are the blocks and then a mark.
 * Later changes are appended, each lot with a mark of its own, so that one costs no more than its
 * size. */
#include "redis/copy_file.h"

#include <errno.h>
#include <stdlib.h>

#include "core/error.h"
#include "os/cache_file.h"

/* A file is written anew this often, so that blocks which have ended leave it. */
#define REWRITE_INTERVAL (600 * TIDEGATE_SECOND)
#define MOST_SAVED ((size_t)1 << 30)
#define MARK_ITEM_SIZE (sizeof(size_t) + sizeof(tg_copy_mark))

static tg_cache_file file_of(const tidegate_store *store, bool is_on_disk) {
  return (tg_cache_file){store->scope, is_on_disk, store->options.state_directory};
}

static bool read_mark(const unsigned char *item, size_t length, tg_copy_mark *mark) {
  tg_copy_mark found = {0};
  if (item && length == sizeof found)
    memcpy(&found, item, length);
  bool is_mark = !found.zero && found.place.read_at && tg_instant_valid(found.place.read_at) &&
                 tg_instant_valid(found.rewritten_at);
  *mark = is_mark ? found : *mark;
  return is_mark;
}

/* All zeros if the file is missing or cut short. */
static tg_copy_mark last_mark(tg_cache_file file) {
  tg_notes end = {0};
  end.bytes = tg_cache_read(file, MARK_ITEM_SIZE, &end.length);
  size_t length = 0;
  const unsigned char *item = tg_notes_next(&end, &(size_t){0}, &length);
  tg_copy_mark mark = {0};
  read_mark(item, length, &mark);
  free(end.bytes);
  return mark;
}

/* Whether a file is of the same log as `now`, has its changes up to `cursor`, and is not yet due.
 */
static bool reaches(tg_copy_mark mark, tg_log_place now, int64_t cursor) {
  return mark.place.epoch == now.epoch && mark.place.run == now.run &&
         mark.place.cursor >= cursor && llabs(now.read_at - mark.rewritten_at) < REWRITE_INTERVAL;
}

static bool append(tg_cache_file file, const tg_log_page *page, const tg_copy_mark *last,
                   tg_copy_mark *mark) {
  tg_notes items = {0};
  size_t at = 0, length;
  for (const unsigned char *item; (item = tg_notes_next(&page->items, &at, &length));)
    tg_notes_add(&items, item, length);
  mark->rewritten_at = last->rewritten_at;
  tg_notes_add(&items, mark, sizeof *mark);
  bool is_written =
      !items.out_of_memory && tg_cache_append(file, last, sizeof *last, items.bytes, items.length);
  free(items.bytes);
  return is_written;
}

static bool rewrite(tg_cache_file file, const tidegate_store *store, const tg_copy_mark *mark) {
  tg_notes items = {0};
  tg_copy_list(store, mark->place.read_at, &items);
  if (items.length)
    tg_notes_add(&items, mark, sizeof *mark);
  bool is_written = !items.out_of_memory && tg_cache_write(file, items.bytes, items.length);
  free(items.bytes);
  return is_written;
}

/* Of the processes that follow one log, the first to see a change writes it. False on a fault. */
static bool save(tg_cache_file file, const tidegate_store *store, const tg_log_page *page,
                 bool is_new, tg_copy_mark *saved) {
  tg_log_place to = page->to;
  if (reaches(*saved, to, to.cursor))
    return true;
  tg_copy_mark last = last_mark(file), mark = {.place = to, .rewritten_at = to.read_at};
  if (reaches(last, to, to.cursor)) {
    *saved = last;
    return true;
  }
  bool is_written = !is_new && reaches(last, to, page->from.cursor)
                        ? append(file, page, &last, &mark)
                        : rewrite(file, store, &mark);
  if (!is_written && errno == EWOULDBLOCK)
    return true;
  *saved = mark;
  return is_written;
}

void tg_copy_files_save(tg_copy *self, const tidegate_store *store, const tg_log_page *page,
                        bool is_new, tidegate_error *warning) {
  save(file_of(store, false), store, page, is_new, &self->in_ram);
  if (!save(file_of(store, true), store, page, is_new, &self->on_disk) && !self->has_warned) {
    self->has_warned = true;
    tg_os_fail(warning, "keep the blocks, for a reboot during an outage, in",
               "$STATE_DIRECTORY, ~/.local/state or /var/tmp");
  }
}

/* False if the file has no mark, or is damaged before it. Its blocks are taken even so. */
static bool read_file(tg_copy *self, const tidegate_store *store, tg_cache_file file, int64_t now) {
  tg_notes items = {0};
  items.bytes = tg_cache_read(file, MOST_SAVED, &items.length);
  tg_copy_mark mark = {0};
  size_t at = 0, length;
  for (const unsigned char *item; (item = tg_notes_next(&items, &at, &length));)
    if (!read_mark(item, length, &mark) && !tg_copy_set(store, item, length, now))
      break;
  self->place = mark.place;
  free(items.bytes);
  return mark.place.read_at;
}

tg_log_place tg_copy_files_place(const tidegate_store *store, bool *is_on_disk) {
  tg_log_place in_ram = last_mark(file_of(store, false)).place,
               on_disk = last_mark(file_of(store, true)).place;
  *is_on_disk = on_disk.read_at > in_ram.read_at;
  return *is_on_disk ? on_disk : in_ram;
}

void tg_copy_files_read(tg_copy *self, const tidegate_store *store) {
  bool is_on_disk;
  int64_t now = tg_copy_files_place(store, &is_on_disk).read_at;
  if (!read_file(self, store, file_of(store, is_on_disk), now))
    read_file(self, store, file_of(store, !is_on_disk), now);
}
