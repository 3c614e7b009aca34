/* The store of an application whose user has named none. */
#include "base/error.h"

#ifdef TIDEGATE_PORTABLE

tidegate_store *tidegate_store_open_app(const tidegate_app *app,
                                        const tidegate_store_options *options,
                                        tidegate_error *error) {
  (void)app;
  return tidegate_store_open_with("shared://app", options, error); /* which says what is lacking */
}

#else

#include <fcntl.h>
#include <stdlib.h>

#include "base/sized.h"
#include "limiter/limiter.h"
#include "local/local.h"
#include "os/app_files.h"
#include "os/proc.h"

#define RESERVED (4 << 20)

static tidegate_store *open_files(const tg_app_files *files, const tidegate_store_options *options,
                                  tidegate_error *error) {
  tidegate_store *store = tg_store_open_file(files->path, options, error);
  /* Others may fill the file system while the table is still small. This may fail too. */
  if (store && !files->found)
    fallocate(store->table->region.file.number, FALLOC_FL_KEEP_SIZE, 0,
              tg_min(RESERVED, (int64_t)tg_table_most_size(store->table->header)));
  if (store && tg_app_files_keep(files, error) == TIDEGATE_OK)
    return store;
  tidegate_store_close(store);
  return NULL;
}

/* A process follows the first one to wherever that found room, so the first pass only looks. */
static tidegate_store *open_somewhere(const tidegate_app *app,
                                      const tidegate_store_options *options, bool *exists,
                                      tidegate_error *error) {
  const char *temporary = secure_getenv("TMPDIR");
  temporary = temporary && *temporary == '/' ? temporary : "/tmp";
  bool is_for_ram = tg_local_prefers_ram(options, temporary);
  const char *places[] = {is_for_ram ? TG_RAM_DIRECTORY : temporary,
                          is_for_ram ? temporary : TG_RAM_DIRECTORY};
  tidegate_store *store = NULL;
  for (size_t i = 0; i < 4 && !store && !*exists; i++) {
    bool make = i >= 2;
    tg_app_files files;
    tidegate_status status = tg_app_files_open(&files, places[i % 2], make, app, error);
    *exists = status == TIDEGATE_OK ? files.found : status == TIDEGATE_ERR_UNAVAILABLE;
    if (status != TIDEGATE_OK)
      continue;
    if (make || files.found)
      store = open_files(&files, options, error);
    tg_app_files_close(&files);
  }
  return store;
}

tidegate_store *tidegate_store_open_app(const tidegate_app *app,
                                        const tidegate_store_options *options,
                                        tidegate_error *error) {
  tidegate_app known;
  tidegate_store_options alone;
  if (!tg_sized_read(&known, sizeof known, app) || !known.identity ||
      !tg_sized_read(&alone, sizeof alone, options)) {
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT,
                 "the app needs an identity, and each size must be set");
    return NULL;
  }
  known.parent = known.parent ? known.parent : tg_process_forker();
  bool exists = false;
  tidegate_error cause;
  tidegate_store *store = open_somewhere(&known, &alone, &exists, &cause);
  if (store)
    return store;
  if (exists || known.parent) {
    tg_error_set(error, cause.status, "the app's processes cannot share a store, so name one: %s",
                 cause.message);
    return NULL;
  }
  alone.isolated = true;
  store = tidegate_store_open_with("shared://app", &alone, error);
  if (store && alone.notice) {
    tidegate_error warning;
    tg_error_set(&warning, cause.status, "no other program can share this app's store: %s",
                 cause.message);
    alone.notice(alone.context, TIDEGATE_NOTICE_WARNING, warning.message);
  }
  return store;
}

#endif
