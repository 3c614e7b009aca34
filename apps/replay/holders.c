#include "replay/holders.h"

#include <stdlib.h>

#include "replay/memory.h"

void replay_holders_add(replay_holders *self, replay_holder added) {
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

/* A release or a renewal. */
static bool perform(replay_holder *held, tidegate_operation operation, tidegate_error *error) {
  if (held->admission) {
    (operation == TIDEGATE_RENEW ? tidegate_admission_renew
                                 : tidegate_admission_end)(held->admission);
    return tidegate_admission_perform(held->admission, &(int64_t){0}, error) == TIDEGATE_OK;
  }
  tidegate_call call = {.size = sizeof call,
                        .operation = operation,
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
    ok = perform(&ended, TIDEGATE_RELEASE, error);
    tidegate_admission_close(ended.admission);
  }
  if (!self->count || !tidegate_store_is_remote(store) ||
      tidegate_steady_now() - self->renewed_at < tidegate_store_permit_ttl(store) / 3)
    return ok;
  self->renewed_at = tidegate_steady_now();
  for (size_t i = 0; ok && i < self->count; i++)
    ok = perform(&self->heap[i], TIDEGATE_RENEW, error);
  return ok;
}

void replay_holders_free(replay_holders *self) {
  while (self->count)
    tidegate_admission_close(self->heap[--self->count].admission);
  free(self->heap);
}
