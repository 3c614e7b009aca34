/* A list of requests, small enough each that a day of a busy site fits in memory. */
#ifndef REPLAY_REQUESTS_H
#define REPLAY_REQUESTS_H

#include <stddef.h>
#include <stdint.h>

#include "replay/memory.h"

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
