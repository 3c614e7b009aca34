/* The notes of rules and denials that a process has yet to send. */
#include <stdlib.h>

#include "os/os.h"
#include "redis/notes/notes.h"

/* A block must take effect within a second. A process that has long been idle follows the log only
 * in case of an outage, since a call that finds the cache stale asks Redis first. */
#define FRESH (TIDEGATE_SECOND * 9 / 10)
#define BUSY_INTERVAL (TIDEGATE_SECOND * 2 / 5)
#define IDLE_INTERVAL (10 * TIDEGATE_SECOND)
#define IDLE_AFTER (60 * TIDEGATE_SECOND)
#define REFUSED_REST (60 * TIDEGATE_SECOND)

enum { MOST_UNSENT = 4096, MOST_TAKEN = 256 };

typedef struct tg_unsent_note {
  uint64_t id;
  int64_t count; /* of a denial. -1 for a rule */
  size_t length;
  unsigned char *bytes;
} unsent_note;

/* Its own place, a new one, or that of the denial with the least count. NULL if there is none. */
static unsent_note *place_for(tg_outbox *self, uint64_t id, bool is_denial) {
  unsent_note *end = self->unsent + self->count, *least = NULL;
  for (unsent_note *at = self->unsent; at < end; at++) {
    if (at->id == id)
      return at;
    least = at->count > 0 && (!least || at->count < least->count) ? at : least;
  }
  if (is_denial && self->denial_count >= TG_MOST_UNSENT_DENIALS)
    return least;
  if (self->count == MOST_UNSENT)
    return NULL;
  *end = (unsent_note){0};
  return end;
}

static bool keep(tg_outbox *self, tg_note_kind kind, tidegate_note note) {
  bool is_denial = kind == TG_DENIAL_NOTE;
  uint64_t id = is_denial ? tg_siphash(&(tg_secret){{tg_load_word(note.digest)}}, note.name,
                                       strlen(note.name))
                          : note.rule_id;
  if (!self->unsent && !(self->unsent = calloc(MOST_UNSENT, sizeof *self->unsent)))
    return false;
  unsent_note *place = place_for(self, id, is_denial);
  tidegate_note earlier;
  if (place && is_denial && place->id == id &&
      tg_note_unpack(place->bytes, place->length, &earlier))
    note = tg_note_merge(&earlier, &note);
  tg_blob blob;
  tg_note_pack(kind, &note, &blob);
  unsigned char *bytes = place ? realloc(place->bytes, blob.length) : NULL;
  if (!bytes)
    return false;
  if (!place->length) {
    self->count++;
    self->denial_count += is_denial;
  }
  *place = (unsent_note){id, is_denial ? note.count : -1, blob.length,
                         memcpy(bytes, blob.bytes, blob.length)};
  return true;
}

static bool is_refused(const tg_outbox *self, int64_t steady) {
  int64_t refused_at = self->refused_at;
  return refused_at && steady - refused_at < REFUSED_REST;
}

bool tg_outbox_keep(tg_outbox *self, tg_note_kind kind, const tidegate_note *note) {
  int64_t steady = tg_os_steady();
  self->needed_at = steady;
  if (is_refused(self, steady))
    return true;
  tg_mutex_lock(&self->mutex);
  bool is_kept = keep(self, kind, *note);
  tg_mutex_unlock(&self->mutex);
  return is_kept;
}

void tg_outbox_take(tg_outbox *self, tg_buffer *taken) {
  tg_mutex_lock(&self->mutex);
  size_t count = (size_t)tg_min((int64_t)self->count, MOST_TAKEN);
  for (size_t i = 0; i < count; i++) {
    tg_buffer_add_item(taken, self->unsent[i].bytes, self->unsent[i].length);
    self->denial_count -= self->unsent[i].count >= 0;
    free(self->unsent[i].bytes);
  }
  if (count)
    memmove(self->unsent, self->unsent + count, (self->count -= count) * sizeof *self->unsent);
  tg_mutex_unlock(&self->mutex);
}

bool tg_outbox_trusts_cache(tg_outbox *self, const tidegate_store *store, int64_t steady) {
  if (steady - self->needed_at > TIDEGATE_SECOND)
    self->needed_at = steady;
  return tg_block_cache_is_fresh(store, FRESH) || is_refused(self, steady);
}

bool tg_outbox_is_due(const tg_outbox *self, int64_t steady) {
  int64_t needed_at = self->needed_at;
  return needed_at && !is_refused(self, steady) &&
         steady - self->tried_at >=
             (steady - needed_at < IDLE_AFTER ? BUSY_INTERVAL : IDLE_INTERVAL);
}

void tg_outbox_close(tg_outbox *self) {
  while (self->count)
    free(self->unsent[--self->count].bytes);
  free(self->unsent);
}
