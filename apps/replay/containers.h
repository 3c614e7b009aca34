/* The containers of a replay, which may hold a day of a busy site. */
#ifndef TIDEGATE_REPLAY_CONTAINERS_H
#define TIDEGATE_REPLAY_CONTAINERS_H

#include <stddef.h>
#include <stdint.h>

/* ---- Allocation for a program that has nothing to do but stop if memory runs out ---- */

/* Returns `pointer`. If it is NULL, says that memory ran out and exits. */
__attribute__((returns_nonnull)) void *replay_need(void *pointer);

/* A zeroed array, which may be of no items. */
__attribute__((returns_nonnull)) void *replay_array(size_t count, size_t item_size);

/* Returns `items`, moved if need be to have room for `wanted`, which is at least 1. */
__attribute__((returns_nonnull)) void *replay_reserve(void *items, size_t *room, size_t wanted,
                                                      size_t item_size);

/* ---- Sets, which number distinct byte strings from 0 in the order they first came ---- */

typedef struct replay_bytes {
  const char *data;
  size_t length;
} replay_bytes;

/* Starts zeroed. */
typedef struct replay_set {
  uint32_t count;
  struct replay_slot *slots;
  size_t slot_count;
  size_t *ends; /* member i is bytes[ends[i]] up to bytes[ends[i + 1]] */
  size_t end_room;
  char *bytes;
  size_t byte_room;
} replay_set;

uint32_t replay_set_add(replay_set *set, const void *data, size_t length);

/* Adds each in turn, but waits for their cache misses together. */
#define REPLAY_SET_BATCH 32
void replay_set_add_batch(replay_set *set, const replay_bytes *members, size_t count,
                          uint32_t *ids);

/* Valid until the next addition. */
static inline replay_bytes replay_set_get(const replay_set *set, uint32_t id) {
  return (replay_bytes){set->bytes + set->ends[id], set->ends[id + 1] - set->ends[id]};
}

void replay_set_free(replay_set *set);

/* ---- A list of requests, small enough each that a day of a busy site fits in memory ---- */

typedef struct replay_request {
  int64_t time;
  uint32_t key;    /* an id in the keys of the list's owner */
  uint32_t demand; /* an id in replay_traffic.demands */
} replay_request;

/* Starts zeroed. */
typedef struct replay_requests {
  replay_request *items;
  size_t count, room;
} replay_requests;

static inline void replay_requests_add(replay_requests *list, replay_request request) {
  if (list->count == list->room)
    list->items = replay_reserve(list->items, &list->room, list->count + 1, sizeof request);
  list->items[list->count++] = request;
}

/* By time, keeping the order of equal times. Linear on a list that is nearly in order. */
void replay_requests_sort(replay_requests *list);

/* Leaves the list empty. */
void replay_requests_free(replay_requests *list);

#endif
