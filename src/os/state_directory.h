/* Where a user's processes leave files for each other. Linux only. */
#ifndef TG_OS_STATE_DIRECTORY_H
#define TG_OS_STATE_DIRECTORY_H

#include "os/store_file.h"

/* The path of the private directory `name`, which starts with a dot. False if there is none that
 * can be written. One on disk is in the first of these that will do: `preferred` unless that is
 * NULL, $STATE_DIRECTORY, the user's state directory, and /var/tmp. */
bool tg_state_directory_in_ram(const char *name, bool make, char path[PATH_MAX]);
bool tg_state_directory_on_disk(const char *preferred, const char *name, bool make,
                                char path[PATH_MAX]);

/* The size of the file system that has `path`, or SIZE_MAX if it has none that is known. */
size_t tg_file_system_size(const char *path);

#endif
