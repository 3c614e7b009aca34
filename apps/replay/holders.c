#include "replay/holders.h"

#include <stdlib.h>

#include "replay/memory.h"

void replay_holders_add(replay_holders *self, replay_holder added) {
  if (!added.admission)
    tidegate_keep_renewed(&added.item, 1, &added.permit);
  self->heap = replay_reserve(self->heap, &self->room, self->count + 1, sizeof *self->heap);
  size_t at = self->count++;
  for (; at > 0 && self->heap[(at - 1) / 2].end > added.end; at = (at - 1) / 2)
    self->heap[at] = self->heap[(at - 1) / 2];
  self->heap[at] = added;
}

static replay_holder take_soonest(replay_holders *self) {
  replay_holder *heap = self->heap, soonest = *heap, last = heap[--self->count];
  size_t at = 0;
  for (size_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
    child += child + 1 < self->count && heap[child + 1].end < heap[child].end;
    if (last.end <= heap[child].end)
      break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return soonest;
}

static bool release(replay_holder *held, tidegate_error *error) {
  if (held->admission) {
    tidegate_admission_end(held->admission);
    return tidegate_admission_perform(held->admission, &(int64_t){0}, error) == TIDEGATE_OK;
  }
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_RELEASE,
                        .items = &held->item,
                        .count = 1,
                        .permit = &held->permit};
  return tidegate_perform(&call, &(tidegate_result){0}, error) == TIDEGATE_OK;
}

bool replay_holders_advance(replay_holders *self, tidegate_store *store, int64_t now,
                            tidegate_error *error) {
  bool ok = true;
  while (ok && self->count && self->heap->end <= now) {
    replay_holder ended = take_soonest(self);
    ok = release(&ended, error);
    tidegate_admission_close(ended.admission);
  }
  if (self->count && tidegate_store_is_remote(store))
    tidegate_store_tend(store);
  return ok;
}

void replay_holders_free(replay_holders *self) {
  while (self->count)
    tidegate_admission_close(self->heap[--self->count].admission);
  free(self->heap);
}
