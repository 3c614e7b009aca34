#include "replay/requests.h"

#include <stdlib.h>
#include <string.h>

#define SHORT_RUN 16

static void insertion_sort(replay_request *items, size_t count) {
  for (size_t i = 1; i < count; i++) {
    replay_request moved = items[i];
    size_t at = i;
    for (; at > 0 && items[at - 1].time > moved.time; at--)
      items[at] = items[at - 1];
    items[at] = moved;
  }
}

/* Moves only the part where the two sorted runs overlap in time, which in a log is a few lines. */
static void merge(replay_request *items, size_t middle, size_t count, replay_request *spare) {
  size_t at = middle;
  while (at > 0 && items[at - 1].time > items[middle].time)
    at--;
  size_t overlap = middle - at;
  memcpy(spare, items + at, overlap * sizeof *items);
  for (size_t left = 0, right = middle; left < overlap;)
    items[at++] =
        right < count && items[right].time < spare[left].time ? items[right++] : spare[left++];
}

static void merge_sort(replay_request *items, size_t count, replay_request *spare) {
  if (count <= SHORT_RUN) {
    insertion_sort(items, count);
    return;
  }
  size_t middle = count / 2;
  merge_sort(items, middle, spare);
  merge_sort(items + middle, count - middle, spare);
  merge(items, middle, count, spare);
}

void replay_requests_sort(replay_requests *list) {
  replay_request *spare = replay_array(list->count / 2, sizeof *spare);
  merge_sort(list->items, list->count, spare);
  free(spare);
}

void replay_requests_free(replay_requests *list) {
  free(list->items);
  *list = (replay_requests){0};
}
