/* Finding and locking the file behind a shared store. Linux only. */
#ifndef TG_OS_STORE_FILE_H
#define TG_OS_STORE_FILE_H

#include <tidegate.h>

/* Each of these three opens a file for reading and writing, and creates it empty if need be. */

/* In RAM, in a directory that is this user's alone. `name` has no slash. */
tidegate_status tg_file_open_named(const char *name, int *file, tidegate_error *error);
/* Refuses what another user may have planted in a directory that everyone can write to. `path` is
 * absolute. */
tidegate_status tg_file_open_path(const char *path, int *file, tidegate_error *error);
/* In RAM, with no name. */
tidegate_status tg_file_open_anonymous(int *file, tidegate_error *error);

/* The lock under which a file is set up. Fails with ERR_UNAVAILABLE after `timeout`. */
tidegate_status tg_file_lock(int file, int64_t timeout, const char *shown, tidegate_error *error);
void tg_file_unlock(int file);

/* The kernel's name for the present boot. */
#define TG_BOOT_ID_SIZE 36
tidegate_status tg_boot_id(char id[TG_BOOT_ID_SIZE], tidegate_error *error);

#endif
