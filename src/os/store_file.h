/* Finding and locking the file behind a shared store. Linux only. */
#ifndef TG_OS_STORE_FILE_H
#define TG_OS_STORE_FILE_H

#include <limits.h>
#include <sys/types.h>

#include <tidegate.h>

#define TG_RAM_DIRECTORY "/dev/shm"

/* The descriptor and path of a directory inside the one in `parent` that is this user's alone.
 * `name` starts with a dot, as no store's does. On failure it is -1, and errno says why. */
int tg_directory_open_inner(const char *parent, const char *name, bool make, char path[PATH_MAX]);

void tg_path_append(char path[PATH_MAX], const char *name);

/* If the program was started with a standard stream closed, a new descriptor takes its number, and
 * whatever the program prints would land in the file. This moves it on. It passes -1 through. */
int tg_file_clear_of_streams(int file);

/* Each of these three opens a file for reading and writing, and creates it empty if need be.
 * Without `make`, that is ERR_MISSING instead. */

/* In RAM, in a directory that is this user's alone. `name` has no slash. */
tidegate_status tg_file_open_named(const char *name, bool make, char path[PATH_MAX], int *file,
                                   tidegate_error *error);
/* Refuses what another user may have planted in a directory that everyone can write to. `path` is
 * absolute. The files of `group` are trusted, and a new file becomes the group's. */
#define TG_NO_GROUP ((gid_t)-1)
tidegate_status tg_file_open_path(const char *path, gid_t group, bool make, int *file,
                                  tidegate_error *error);
/* In RAM, with no name. */
tidegate_status tg_file_open_anonymous(int *file, tidegate_error *error);

/* The lock under which a file is set up. Fails with ERR_UNAVAILABLE after `timeout`. */
tidegate_status tg_file_lock(int file, int64_t timeout, const char *shown, tidegate_error *error);
tidegate_status tg_file_unlock(int file, const char *shown, tidegate_error *error);

/* Marks the file as in use, for as long as this descriptor or a mapping of it lasts in any process.
 * Fails while another is using it alone. */
tidegate_status tg_file_use(int file, const char *shown, tidegate_error *error);
/* Whether any other opening of the file has it in use, in this process or another. */
bool tg_file_has_other_users(int file);
/* If nobody has the file in use, sets `alone`, and keeps others out until tg_file_use. */
tidegate_status tg_file_use_alone(int file, bool *alone, const char *shown, tidegate_error *error);

/* ---- Where a user's processes leave files for each other. Linux only ---- */

/* The path of the private directory `name`, which starts with a dot. False if there is none that
 * can be written. One on disk is in the first of these that will do: `preferred` unless that is
 * NULL, $STATE_DIRECTORY, the user's state directory, and /var/tmp. */
bool tg_state_directory_in_ram(const char *name, bool make, char path[PATH_MAX]);
bool tg_state_directory_on_disk(const char *preferred, const char *name, bool make,
                                char path[PATH_MAX]);

/* The size of the file system that has `path`, or SIZE_MAX if it has none that is known. */
size_t tg_file_system_size(const char *path);

#endif
