#include "server/runtime/leases.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define MOST_BYTES (256 << 20)

typedef struct lease {
  struct lease *later, *earlier; /* as insque wants them */
  uint64_t id;
  int64_t lapses_at;
  generation *rules;
  tidegate_item item;
  tidegate_permit permit;
  char key[];
} lease;

struct leases {
  tidegate_store *store;
  pthread_mutex_t lock;
  void *by_id;
  lease *ring; /* stands for none, between the last to lapse and the first */
  size_t bytes;
};

static int compare(const void *a, const void *b) {
  uint64_t one = ((const lease *)a)->id, other = ((const lease *)b)->id;
  return (one > other) - (one < other);
}

leases *leases_open(tidegate_store *store) {
  leases *self = malloc(sizeof *self);
  lease *ring = calloc(1, sizeof *ring);
  if (!self || !ring) {
    free(self);
    free(ring);
    return NULL;
  }
  *self = (leases){store, PTHREAD_MUTEX_INITIALIZER, .ring = ring->later = ring->earlier = ring};
  return self;
}

/* ---- With the lock held ---- */

static lease *find(leases *self, uint64_t id) {
  lease **found = tfind(&(lease){.id = id}, &self->by_id, compare);
  return found ? *found : NULL;
}

static void start_term(leases *self, lease *held) {
  held->lapses_at = tidegate_steady_now() + tidegate_store_permit_ttl(self->store);
  insque(held, self->ring->earlier);
}

static lease *take_out(leases *self, lease *held) {
  if (held) {
    tdelete(held, &self->by_id, compare);
    remque(held);
    self->bytes -= sizeof *held + held->item.key_length;
  }
  return held;
}

/* ---- Without ---- */

static bool keep(leases *self, generation *rules, const tidegate_call *call, uint64_t id) {
  size_t length = call->items->key_length, size = sizeof(lease) + length;
  lease *held = malloc(size);
  if (!held)
    return false;
  *held = (lease){.id = id, .rules = rules, .item = *call->items, .permit = *call->permit};
  held->item.key = memcpy(held->key, call->items->key, length);
  pthread_mutex_lock(&self->lock);
  lease **placed = self->bytes < MOST_BYTES ? tsearch(held, &self->by_id, compare) : NULL;
  bool is_kept = placed && *placed == held;
  if (is_kept) {
    generation_retain(rules);
    self->bytes += size;
    start_term(self, held);
  }
  pthread_mutex_unlock(&self->lock);
  if (!is_kept)
    free(held);
  return is_kept;
}

static void discard(lease *held) {
  if (held)
    generation_release(held->rules);
  free(held);
}

/* Frees the machine's own count of it, and leaves Redis's to lapse. So it waits for nothing. */
static void let_lapse(const leases *self, const tidegate_item *item, tidegate_permit *permit) {
  tidegate_call call = {.size = sizeof call,
                        .operation = TIDEGATE_RELEASE,
                        .items = item,
                        .count = 1,
                        .permit = permit,
                        .lets_lapse = true};
  if (tidegate_store_is_remote(self->store))
    tidegate_exchange_close(tidegate_exchange_open(&call, NULL));
  else
    tidegate_perform(&call, &(tidegate_result){0}, NULL);
}

void leases_before(leases *self, tidegate_call *call, lease_call *state) {
  *state = (lease_call){state->id, .permit.id = state->id};
  call->permit = &state->permit;
  if (!state->id)
    return;
  pthread_mutex_lock(&self->lock);
  lease *held = find(self, state->id);
  if ((state->is_known = held))
    state->permit = held->permit;
  if (held && call->operation == TIDEGATE_RENEW) {
    remque(held);
    start_term(self, held);
  } else if ((state->ended = take_out(self, held))) {
    call->items = &held->item;
  }
  pthread_mutex_unlock(&self->lock);
}

tidegate_status leases_after(leases *self, generation *rules, lease_call *state,
                             tidegate_task *task) {
  const tidegate_call *call = task->call;
  bool is_remote = tidegate_store_is_remote(self->store);
  discard(state->ended);
  if (call->operation == TIDEGATE_ACQUIRE)
    state->id = state->permit.id;
  /* Redis counts a permit that another server issued, but a local store needs it held here. */
  if (task->status != TIDEGATE_OK || !state->permit.id || state->is_known ||
      (is_remote && call->operation == TIDEGATE_RENEW))
    return task->status;
  bool needs_id = !is_remote && call->operation == TIDEGATE_ACQUIRE;
  if ((!needs_id || getentropy(&state->id, sizeof state->id) == 0) &&
      keep(self, rules, call, state->id))
    return TIDEGATE_OK;
  let_lapse(self, call->items, &state->permit);
  task->error = (tidegate_error){TIDEGATE_ERR_MEMORY, "the server has no room for another permit"};
  return task->error.status;
}

static void expire_by(leases *self, int64_t now) {
  for (;;) {
    pthread_mutex_lock(&self->lock);
    lease *first = self->ring->later;
    lease *held = take_out(self, first != self->ring && first->lapses_at <= now ? first : NULL);
    pthread_mutex_unlock(&self->lock);
    if (!held)
      return;
    let_lapse(self, &held->item, &held->permit);
    discard(held);
  }
}

void leases_expire(leases *self) {
  expire_by(self, tidegate_steady_now());
}

void leases_close(leases *self) {
  if (!self)
    return;
  expire_by(self, INT64_MAX);
  free(self->ring);
  free(self);
}
