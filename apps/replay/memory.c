#include "replay/memory.h"

#include <stdint.h>
#include <stdlib.h>

#include "common/message.h"

void *replay_need(void *pointer) {
  if (!pointer)
    exit(app_error("out of memory"));
  return pointer;
}

void *replay_array(size_t count, size_t item_size) {
  return replay_need(calloc(count ? count : 1, item_size));
}

void *replay_reserve(void *items, size_t *room, size_t wanted, size_t item_size) {
  if (wanted <= *room)
    return items;
  *room = 2 * wanted;
  return replay_need(wanted < SIZE_MAX / 2 / item_size ? realloc(items, *room * item_size) : NULL);
}
