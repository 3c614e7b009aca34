/* Allocation for a program that has nothing to do but stop if memory runs out. */
#ifndef REPLAY_MEMORY_H
#define REPLAY_MEMORY_H

#include <stddef.h>

/* Returns `pointer`. If it is NULL, says that memory ran out and exits. */
__attribute__((returns_nonnull)) void *replay_need(void *pointer);

/* A zeroed array, which may be of no items. */
__attribute__((returns_nonnull)) void *replay_array(size_t count, size_t item_size);

/* Returns `items`, moved if need be to have room for `wanted`, which is at least 1. */
__attribute__((returns_nonnull)) void *replay_reserve(void *items, size_t *room, size_t wanted,
                                                      size_t item_size);

#endif
