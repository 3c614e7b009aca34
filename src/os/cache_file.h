/* Files in RAM that one of a user's processes leaves for the next, until a reboot. Linux only:
 * elsewhere nothing is kept. */
#ifndef TG_OS_CACHE_FILE_H
#define TG_OS_CACHE_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Up to `most` bytes from the file's start, to be freed. NULL if there are none. */
void *tg_cache_read(uint64_t id, size_t most, size_t *length);

/* Replaces the file in one step, or with no bytes, removes it. On failure errno says why, and is
 * EWOULDBLOCK while another process writes. */
bool tg_cache_write(uint64_t id, const void *bytes, size_t length);

#endif
