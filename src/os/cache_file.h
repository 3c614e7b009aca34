/* Files that one of a user's processes leaves for the next. Outside Linux, nothing is kept. */
#ifndef TG_OS_CACHE_FILE_H
#define TG_OS_CACHE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One on disk outlasts a reboot, and is in the first of these that can be written: `directory`,
 * $STATE_DIRECTORY, the user's state directory, and /var/tmp. One in RAM is found whatever a
 * process's environment, and where it has no disk that outlasts it. */
typedef struct tg_cache_file {
  uint64_t id;
  bool is_on_disk;
  const char *directory; /* or NULL */
} tg_cache_file;

/* Up to `most` bytes from the file's end, to be freed. NULL if there are none. */
void *tg_cache_read(tg_cache_file cache, size_t most, size_t *length);

/* Replaces the file in one step, or with no bytes, removes it. On failure errno says why, and is
 * EWOULDBLOCK while another process writes. */
bool tg_cache_write(tg_cache_file cache, const void *bytes, size_t length);

/* Adds the bytes if the file still ends with `end`. If it does not, errno is EWOULDBLOCK too. */
bool tg_cache_append(tg_cache_file cache, const void *end, size_t end_length, const void *bytes,
                     size_t length);

#endif
