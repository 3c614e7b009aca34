#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

enum { SPARE = 512 };

bool tg_buffer_append(tg_buffer *self, const void *bytes, size_t length) {
  if (self->length + length >= self->capacity) {
    size_t capacity = 2 * self->length + length + SPARE;
    char *grown = realloc(self->bytes, capacity);
    self->out_of_memory |= !grown;
    if (!grown)
      return false;
    self->bytes = grown;
    self->capacity = capacity;
  }
  if (length)
    memcpy(self->bytes + self->length, bytes, length);
  self->length += length;
  return true;
}

void tg_buffer_clear(tg_buffer *self) {
  *self = (tg_buffer){.bytes = self->bytes, .capacity = self->capacity};
}

void tg_buffer_add_item(tg_buffer *self, const void *bytes, size_t length) {
  size_t start = self->length;
  if (tg_buffer_append(self, &length, sizeof length) && tg_buffer_append(self, bytes, length))
    self->count++;
  else
    self->length = start;
}

const unsigned char *tg_buffer_next_item(const tg_buffer *self, size_t *at, size_t *length) {
  if (*at >= self->length)
    return NULL;
  memcpy(length, self->bytes + *at, sizeof *length);
  *at += sizeof *length + *length;
  return (const unsigned char *)self->bytes + *at - *length;
}
