/* The changes that Redis has yet to confirm. */
#include <stdlib.h>

#include "redis/outage/outage.h"

#define RECOUNT_INTERVAL (5 * TIDEGATE_SECOND)
#define MOST_TOTAL (INT64_C(1) << 52)

_Static_assert(sizeof(tg_change) == 152, "the stored layout changed");

void tg_journal_open(tg_journal *self, tidegate_store *store, tg_table *table) {
  tg_header *header = table->header;
  *self = (tg_journal){store,
                       table,
                       .count = &header->notes[0],
                       .lock = &header->notes[3],
                       .version = &header->words[0],
                       .clean_version = &header->words[1],
                       .skew = (_Atomic int64_t *)&header->words[2]};
}

/* ---- Entries ---- */

typedef struct entry_update {
  tg_moment moment;
  const tg_change *given;
  bool may_be_new, left_some_out;
  bool was_there, was_unconfirmed, is_written;
  tg_change entry;
  tg_buffer *found;
  uint64_t found_count;
} entry_update;

static tg_blobs blobs_of(const tg_journal *self, tg_moment moment) {
  return (tg_blobs){.table = self->table,
                    .time = moment.time,
                    .mark = self->mark,
                    .is_pinned = true,
                    .are_words = true};
}

static tidegate_status update_entry(tg_journal *self, bool (*change)(tg_blob *, void *),
                                    entry_update *at) {
  const tg_change *like = at->given;
  tg_secret secret = {{self->table->secret.words[0] ^ like->span,
                       self->table->secret.words[1] ^ like->kind ^ self->mark << 8}};
  tg_blobs blobs = blobs_of(self, at->moment);
  return tg_blob_change(&blobs, tg_siphash(&secret, like->key.digest, TG_DIGEST_SIZE), change, at);
}

/* A machine that has never reached Redis has only its own clock to go by. The entry's expiry is by
 * a steady one, and so shows how far that was out. A period's edges stay where they are. */
static bool read_entry(tg_blob *blob, void *context) {
  entry_update *at = context;
  tg_change *entry = &at->entry;
  at->was_there = tg_blob_get_words(blob, entry, sizeof *entry) && entry->family <= TG_BAN &&
                  entry->kind <= TG_RENEWAL && (entry->window > 0 || entry->family >= TG_QUOTA);
  at->was_unconfirmed = at->was_there && tg_change_total(entry) != entry->confirmed;
  int64_t step = at->was_there && entry->family != TG_QUOTA
                     ? at->moment.now + (blob->until - at->moment.time.now) - entry->until
                     : 0;
  if (llabs(step) > TIDEGATE_SECOND) {
    entry->first_at += step;
    entry->last_at += step;
    entry->until += step;
    entry->edge += step;
  }
  return false;
}

static bool write_entry(tg_blob *blob, entry_update *at) {
  tg_blob_set_words(blob, &at->entry, sizeof at->entry);
  blob->until = at->moment.time.now + (at->entry.until - at->moment.now);
  return at->is_written = true;
}

static void raise_total(int64_t *total, int64_t units) {
  *total += tg_min(units, MOST_TOTAL - *total);
}

static int64_t edge_after(const tg_change *entry, const tg_change *change, int64_t now) {
  if (change->edge != TG_EDGE_UNKNOWN)
    return change->kind == TG_PAUSE ? tg_max(entry->edge, change->edge) : change->edge;
  int64_t units = tg_min(change->allowed + change->forced + change->refunded, change->extent);
  int64_t time = tg_scale(units, change->window, 0, change->count);
  return tg_min(tg_max(entry->edge, now) + (change->refunded ? -time : time),
                now + tg_scale(change->extent, change->window, 0, change->count));
}

static bool merge(tg_blob *blob, void *context) {
  entry_update *at = context;
  const tg_change *change = at->given;
  tg_change *entry = &at->entry;
  read_entry(blob, at);
  at->is_written = false;
  /* Each release needs an entry of its own. */
  if (at->was_there ? change->kind == TG_RELEASE && entry->id != change->id : !at->may_be_new)
    return false;
  if (!at->was_there) {
    *entry = *change;
    entry->edge = entry->allowed = entry->forced = entry->refunded = 0;
  }
  entry->edge = edge_after(entry, change, at->moment.now);
  entry->until = tg_max(tg_max(entry->until, change->until), entry->edge);
  entry->first_at = tg_min(entry->first_at, change->first_at);
  entry->last_at = tg_max(entry->last_at, change->last_at);
  entry->level = entry->level > change->level ? entry->level : change->level;
  raise_total(&entry->allowed, change->allowed);
  raise_total(&entry->forced, change->forced);
  raise_total(&entry->refunded, change->refunded);
  return entry->until > at->moment.now && write_entry(blob, at);
}

bool tg_journal_add(tg_journal *self, const tg_change *change, bool may_be_new, tg_moment moment) {
  tg_change named = *change;
  if (!named.id && may_be_new && tg_os_random(&named.id, sizeof named.id, NULL) != TIDEGATE_OK)
    return false;
  entry_update at = {.moment = moment, .given = &named, .may_be_new = may_be_new};
  if (update_entry(self, merge, &at) != TIDEGATE_OK || !at.is_written)
    return false;
  ++*self->version; /* first, so that a pass which ends now does not clear the count */
  *self->count += !at.was_unconfirmed && tg_change_total(change);
  return true;
}

bool tg_journal_find(tg_journal *self, tg_change *change, tg_moment moment) {
  entry_update at = {.moment = moment, .given = change};
  if (update_entry(self, read_entry, &at) == TIDEGATE_OK && at.was_there)
    *change = at.entry;
  return at.was_there;
}

static bool mark_confirmed(tg_blob *blob, void *context) {
  entry_update *at = context;
  const tg_change *sent = at->given;
  tg_change *entry = &at->entry;
  read_entry(blob, at);
  if (!at->was_there || entry->id != sent->id || entry->confirmed >= tg_change_total(sent))
    return false;
  entry->confirmed = tg_change_total(sent);
  entry->confirmed_units = sent->allowed + sent->forced - sent->refunded;
  write_entry(blob, at);
  if (entry->confirmed == tg_change_total(entry) && !at->left_some_out)
    blob->until = 0;
  return true;
}

void tg_journal_confirm(tg_journal *self, const tg_change *change, bool left_some_out,
                        tg_moment moment) {
  entry_update at = {.moment = moment, .given = change, .left_some_out = left_some_out};
  if (update_entry(self, mark_confirmed, &at) != TIDEGATE_OK || !at.is_written ||
      at.entry.confirmed != tg_change_total(&at.entry))
    return;
  for (uint64_t old = *self->count;
       old && !atomic_compare_exchange_weak(self->count, &old, old - 1);)
    continue;
}

/* ---- All of them ---- */

static void collect(const tg_blob *blob, void *context) {
  entry_update *at = context;
  read_entry((tg_blob *)blob, at);
  at->found_count += at->was_unconfirmed;
  if (at->entry.kind == TG_RENEWAL)
    at->entry.window = tg_min(at->entry.window, at->entry.until - at->moment.now);
  if (at->was_unconfirmed && at->found)
    tg_changes_add(at->found, &at->entry);
}

/* Entries expire unseen, so the count is taken afresh before it is believed to be too high. */
bool tg_journal_has_room(tg_journal *self, bool is_minor, tg_moment moment) {
  uint64_t most = is_minor ? TG_MOST_CHANGES / 4 * 3 : TG_MOST_CHANGES;
  int64_t steady = *self->count < most ? 0 : tg_os_steady();
  if (steady && steady - self->counted_at > RECOUNT_INTERVAL) {
    self->counted_at = steady;
    entry_update at = {.moment = moment};
    tg_blobs blobs = blobs_of(self, moment);
    if (tg_blobs_each(&blobs, collect, &at) == TG_LOCKED)
      *self->count = at.found_count;
  }
  bool has_room = *self->count < most;
  if (!has_room && !atomic_exchange(&self->has_warned[is_minor], true))
    tg_store_notify(self->store, TIDEGATE_NOTICE_WARNING,
                    is_minor ? "the journal is three quarters full, so Redis will miss this "
                               "outage's further charges for windows of an hour or less"
                             : "the journal is full, so windows over a day admit no more, and "
                               "Redis will miss other changes");
  return has_room;
}

/* Each process starts at a place of its own, so that several which deliver share the work. */
bool tg_journal_scan(tg_journal *self, tg_buffer *changes, size_t enough, tg_moment moment) {
  if (self->position >= self->end) {
    self->position = (uint32_t)((self->table->liveness.id + self->end) * 2654435761U);
    self->end = self->position + (UINT64_C(1) << 32);
    self->pass_version = *self->version;
    self->has_found = false;
  }
  entry_update at = {.moment = moment, .found = changes};
  tg_blobs blobs = blobs_of(self, moment);
  while (self->position < self->end && changes->count < enough)
    self->has_found |= tg_blobs_each_in_group(&blobs, &self->position, collect, &at) != TG_LOCKED;
  self->has_found |= at.found_count > 0;
  if (self->position < self->end)
    return true;
  uint64_t count = *self->count;
  if (!self->has_found && self->pass_version == *self->version) {
    atomic_compare_exchange_strong(self->count, &count, 0);
    *self->clean_version = self->pass_version;
    self->has_warned[0] = self->has_warned[1] = false;
  }
  return false;
}
