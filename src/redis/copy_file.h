/* Saving a copy of the blocks, for a start during an outage. Hold the copy's mutex. */
#ifndef TG_REDIS_COPY_FILE_H
#define TG_REDIS_COPY_FILE_H

#include "redis/copy.h"

/* The functions below are only for a store that has files. */
static inline bool tg_copy_has_files(const tidegate_store *store) {
  return !store->options.isolated && !store->options.clock;
}

/* That of the newer file, or all zeros. */
tg_log_place tg_copy_files_place(const tidegate_store *store, bool *is_on_disk);

/* After the copy has followed `page`. `is_new` says that it was not whole before that. */
void tg_copy_files_save(tg_copy *copy, const tidegate_store *store, const tg_log_page *page,
                        bool is_new, tidegate_error *warning);

/* Adds the newer file's blocks to the copy, which takes that file's place in the log, or none. */
void tg_copy_files_read(tg_copy *copy, const tidegate_store *store);

#endif
