/* Bytes that grow as they are added to. All zeros is empty, and the owner frees `bytes`. */
#ifndef TG_BASE_BUFFER_H
#define TG_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct tg_buffer {
  char *bytes;
  size_t length, capacity;
  size_t count;       /* of items, or of whatever else its owner adds */
  bool out_of_memory; /* some of what was added is missing */
} tg_buffer;

/* False if there is no memory for it. */
bool tg_buffer_append(tg_buffer *buffer, const void *bytes, size_t length);

/* Empties it, and keeps its memory. */
void tg_buffer_clear(tg_buffer *buffer);

/* A list of items, each after its length. `at` starts as 0, and NULL is the end. */
void tg_buffer_add_item(tg_buffer *buffer, const void *bytes, size_t length);
const unsigned char *tg_buffer_next_item(const tg_buffer *buffer, size_t *at, size_t *length);

#endif
