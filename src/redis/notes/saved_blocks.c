/* The files in which release 0.2 saved a machine's blocks, one in RAM and one on disk. Their items
 * are blocks, with a mark after each lot. They are left for that release's processes. */
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/store_file.h"
#include "redis/notes/notes.h"

#define DIRECTORY ".cache"

typedef struct mark {
  int64_t zero; /* as no block begins */
  tg_log_place place;
  int64_t rewritten_at;
} mark;

/* A file ends at the first item that is cut short or makes no sense. */
static void take_if_newer(const tidegate_store *store, char directory[PATH_MAX],
                          tg_log_page *newest) {
  char name[24];
  snprintf(name, sizeof name, "%016" PRIx64, store->scope);
  tg_path_append(directory, name);
  tg_log_page page = {0};
  FILE *file = fopen(directory, "rbe");
  unsigned char item[TG_MOST_BLOB];
  for (size_t length; file && fread(&length, sizeof length, 1, file) && length <= sizeof item &&
                      fread(item, length, 1, file);) {
    mark found = {.zero = 1};
    if (length == sizeof found)
      memcpy(&found, item, length);
    if (!found.zero && tg_instant_valid(found.place.read_at))
      page.to = found.place;
    else if (tg_block_unpack(item, length, &(tg_subject){0}, &(tidegate_note){0}))
      tg_buffer_add_item(&page.items, item, length);
    else
      break;
  }
  if (file)
    fclose(file);
  bool is_newer = page.to.read_at > newest->to.read_at;
  free((is_newer ? newest : &page)->items.bytes);
  *newest = is_newer ? page : *newest;
}

/* nginx kept them in its folder for request bodies, which lies in the state directory. */
tg_log_page tg_saved_blocks_read(const tidegate_store *store) {
  const char *given = store->options.state_directory;
  char path[PATH_MAX];
  tg_log_page newest = {0};
  if (tg_state_directory_in_ram(DIRECTORY, false, path))
    take_if_newer(store, path, &newest);
  if (tg_state_directory_on_disk(given, DIRECTORY, false, path))
    take_if_newer(store, path, &newest);
  glob_t inner = {0};
  snprintf(path, sizeof path, "%s/*", given ? given : "");
  if (given)
    glob(path, 0, NULL, &inner);
  for (size_t i = 0; i < inner.gl_pathc; i++)
    if (tg_state_directory_on_disk(inner.gl_pathv[i], DIRECTORY, false, path))
      take_if_newer(store, path, &newest);
  globfree(&inner);
  return newest;
}
