/* Structs that begin with their size, which the program may have compiled shorter or longer. */
#ifndef TG_BASE_SIZED_H
#define TG_BASE_SIZED_H

#include <stdbool.h>
#include <string.h>

/* Copies `given` to `own`, with zeros for what it lacks. NULL lacks everything. False if its size
 * is not set, or if it sets a member that this release does not know. */
static inline bool tg_sized_read(void *own, size_t own_size, const void *given) {
  size_t size = given ? *(const size_t *)given : 0;
  if (size == own_size) {
    memcpy(own, given, own_size);
    return true;
  }
  memset(own, 0, own_size);
  if (given && (size <= sizeof size || size > 4096))
    return false;
  for (size_t i = own_size; i < size; i++)
    if (((const char *)given)[i])
      return false;
  if (given)
    memcpy(own, given, size < own_size ? size : own_size);
  *(size_t *)own = own_size;
  return true;
}

/* The reverse, which leaves the size alone. */
static inline bool tg_sized_write(void *given, const void *own, size_t own_size) {
  size_t size = given ? *(size_t *)given : 0;
  if (size <= sizeof size || size > 4096)
    return false;
  memset(given, 0, size);
  memcpy(given, own, size < own_size ? size : own_size);
  *(size_t *)given = size;
  return true;
}

#endif
