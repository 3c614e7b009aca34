#include "replay/holders.h"

#include <stdlib.h>
#include <string.h>

#include "replay/memory.h"

typedef struct replay_holder {
  int64_t end;
  tidegate_permit permit;
  size_t count;
  tidegate_item items[];
} holder;

void replay_holders_add(replay_holders *self, int64_t end, const tidegate_item *items, size_t count,
                        const tidegate_permit *permit) {
  if (!permit->id)
    return;
  holder *added = replay_array(1, sizeof *added + count * sizeof *items);
  *added = (holder){end, *permit, count};
  memcpy(added->items, items, count * sizeof *items);
  self->heap = replay_reserve(self->heap, &self->room, self->count + 1, sizeof(holder *));
  size_t at = self->count++;
  for (; at > 0 && self->heap[(at - 1) / 2]->end > end; at = (at - 1) / 2)
    self->heap[at] = self->heap[(at - 1) / 2];
  self->heap[at] = added;
}

static holder *take_soonest(replay_holders *self) {
  holder **heap = self->heap, *soonest = *heap, *last = heap[--self->count];
  size_t at = 0;
  for (size_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
    child += child + 1 < self->count && heap[child + 1]->end < heap[child]->end;
    if (last->end <= heap[child]->end)
      break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return soonest;
}

static bool perform(holder *held, tidegate_operation operation, tidegate_error *error) {
  tidegate_call call = {.size = sizeof call,
                        .operation = operation,
                        .items = held->items,
                        .count = held->count,
                        .permit = &held->permit};
  return tidegate_perform(&call, &(tidegate_result){0}, error) == TIDEGATE_OK;
}

bool replay_holders_advance(replay_holders *self, tidegate_store *store, int64_t now,
                            tidegate_error *error) {
  bool ok = true;
  while (ok && self->count && (*self->heap)->end <= now) {
    holder *ended = take_soonest(self);
    ok = perform(ended, TIDEGATE_RELEASE, error);
    free(ended);
  }
  if (!self->count || !tidegate_store_is_remote(store) ||
      tidegate_steady_now() - self->renewed_at < tidegate_store_permit_ttl(store) / 3)
    return ok;
  self->renewed_at = tidegate_steady_now();
  for (size_t i = 0; ok && i < self->count; i++)
    ok = perform(self->heap[i], TIDEGATE_RENEW, error);
  return ok;
}

void replay_holders_free(replay_holders *self) {
  while (self->count)
    free(self->heap[--self->count]);
  free(self->heap);
}
