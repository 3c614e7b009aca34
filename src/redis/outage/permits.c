#include "redis/outage/permits.h"

#include <stdlib.h>

#include "core/exact.h"
#include "os/os.h"

#define CHAINS 4096

typedef struct tg_kept_permit {
  struct tg_kept_permit *next;
  tg_change renewal;
} kept;

static void drop(tg_permits *self, kept **at) {
  kept *dropped = *at;
  *at = dropped->next;
  self->count--;
  free(dropped);
}

static void empty(tg_permits *self) {
  for (size_t chain = 0; self->count; chain++)
    while (self->chains[chain])
      drop(self, &self->chains[chain]);
}

static void lock(tg_permits *self) {
  tg_mutex_lock(&self->mutex);
  if (self->process != tg_fork_generation())
    empty(self);
  self->process = tg_fork_generation();
}

bool tg_permits_keep(tg_permits *self, const tg_change *renewal) {
  lock(self);
  if (!self->chains)
    self->chains = calloc(CHAINS, sizeof(kept *));
  kept **at = self->chains ? &self->chains[renewal->id % CHAINS] : NULL;
  while (at && *at &&
         !((*at)->renewal.id == renewal->id && tg_key_equal(&(*at)->renewal.key, &renewal->key)))
    at = &(*at)->next;
  if (at && !*at && (*at = malloc(sizeof **at))) {
    **at = (kept){NULL, *renewal};
    if (!self->count++)
      self->due_at = tg_os_steady() + renewal->window / 3;
  }
  bool is_kept = at && *at;
  if (is_kept)
    (*at)->renewal.until = tg_max((*at)->renewal.until, renewal->until);
  tg_mutex_unlock(&self->mutex);
  return is_kept;
}

bool tg_permits_find(tg_permits *self, uint64_t id, bool drops) {
  bool was_there = false;
  lock(self);
  for (kept **at = self->count ? &self->chains[id % CHAINS] : NULL; at && *at;) {
    was_there |= (*at)->renewal.id == id;
    if ((*at)->renewal.id == id && drops)
      drop(self, at);
    else
      at = &(*at)->next;
  }
  tg_mutex_unlock(&self->mutex);
  return was_there;
}

size_t tg_permits_count(tg_permits *self) {
  return self->count && self->process == tg_fork_generation() ? self->count : 0;
}

void tg_permits_renew_by(tg_permits *self, int64_t steady) {
  if (steady < self->due_at)
    self->due_at = steady;
}

bool tg_permits_scan(tg_permits *self, size_t *cursor, tg_changes *changes, size_t enough) {
  int64_t steady = tg_os_steady();
  lock(self);
  for (; self->count && *cursor < CHAINS && changes->count < enough; ++*cursor) {
    for (kept **at = &self->chains[*cursor]; *at;) {
      tg_change renewal = (*at)->renewal;
      renewal.window = tg_min(renewal.window, renewal.until - steady);
      if (renewal.window > 0) {
        tg_changes_add(changes, &renewal);
        at = &(*at)->next;
      } else {
        drop(self, at);
      }
    }
  }
  bool has_more = self->count && *cursor < CHAINS;
  tg_mutex_unlock(&self->mutex);
  return has_more;
}

void tg_permits_close(tg_permits *self) {
  empty(self);
  free(self->chains);
}
