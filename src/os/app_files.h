/* The files behind applications' stores, and how long each lasts. Linux only.
 *
 * A store is one file with several names in a private directory: one for each identity, and one for
 * each keeper, a process that it must outlast. It is removed once nobody has it open and its
 * keepers have ended. */
#ifndef TG_OS_APP_FILES_H
#define TG_OS_APP_FILES_H

#include "os/store_file.h"

typedef struct tg_app_files {
  int directory;
  int lock;
  size_t count;
  char names[3][96];   /* the keepers', then the identity's */
  bool found;          /* the store exists already */
  char path[PATH_MAX]; /* at which to open it */
} tg_app_files;

/* Locks the directory under `parent`, removes the stores that have ended, and looks for the app's.
 * Without `make`, a directory that is missing is a failure. On success, call tg_app_files_close. */
tidegate_status tg_app_files_open(tg_app_files *files, const char *parent, bool make,
                                  const tidegate_app *app, tidegate_error *error);

/* Gives the store at `path`, which the caller has opened, the rest of its names. */
tidegate_status tg_app_files_keep(const tg_app_files *files, tidegate_error *error);

void tg_app_files_close(tg_app_files *files);

#endif
