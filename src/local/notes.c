/* The rule registry, denial log and block list of a memory or shared store. */
#include "base/error.h"
#include "local/backend.h"
#include "local/blocks.h"

/* A client's denial goes in one of the ways of the set that it hashes to. The sets take about a
 * fortieth of a small table at most. */
enum { MOST_SETS = 256, PAGES_PER_SET = 4, DENIAL_WAYS = 4 };
#define ERASE_INTERVAL (60 * TIDEGATE_SECOND)

static tg_blobs blobs_of(tidegate_store *store, tg_clock clock) {
  return (tg_blobs){
      .table = store->table, .time = tg_table_time(store->table, &clock, 0), .mark = store->scope};
}

/* ---- Erasing ---- */

static uint64_t set_count(const tg_table *table) {
  return (uint64_t)tg_min(table->most_pages / PAGES_PER_SET, MOST_SETS);
}

/* All prefixes share the sets, so that whoever erases reaches every denial. */
static uint64_t denial_id(const tg_table *table, uint64_t set, uint64_t way) {
  return tg_siphash(&(tg_secret){{~table->secret.words[1], table->secret.words[0]}},
                    (uint64_t[]){set, way}, 2 * sizeof set);
}

static void erase_by(const tg_blobs *blobs, int64_t instant) {
  tg_word *word = &blobs->table->header->notes[TG_ERASE_AT];
  uint64_t stored = (uint64_t)(instant + blobs->time.bias), old = tg_word_get(word);
  while ((!old || old > stored) && !atomic_compare_exchange_weak(word, &old, stored))
    continue;
}

/* The time is first put off, not cleared, so that a kill part way leaves the rest to another. */
static void erase(const tg_blobs *blobs) {
  tg_table *table = blobs->table;
  tg_word *word = &table->header->notes[TG_ERASE_AT];
  int64_t now = blobs->time.now, earliest = INT64_MAX;
  uint64_t due = tg_word_get(word), next = (uint64_t)(now + ERASE_INTERVAL + blobs->time.bias);
  if (!due || !tg_is_past(due, blobs->time) || !atomic_compare_exchange_strong(word, &due, next))
    return;
  for (uint64_t at = 0; at < set_count(table) * DENIAL_WAYS; at++) {
    int64_t until = tg_blob_scrub(blobs, denial_id(table, at / DENIAL_WAYS, at % DENIAL_WAYS));
    earliest = until ? tg_min(earliest, until) : earliest;
  }
  earliest = tg_min(tg_max(earliest, now + ERASE_INTERVAL), now + TG_DENIAL_LIFE);
  if (tg_blob_scrub_scratch(table))
    atomic_compare_exchange_strong(word, &next, (uint64_t)(earliest + blobs->time.bias));
}

void tg_local_erase(tidegate_store *store) {
  if (!tg_word_get(&store->table->header->notes[TG_ERASE_AT]) || store->options.clock)
    return;
  tg_blobs blobs = blobs_of(store, (tg_clock){0});
  erase(&blobs);
}

/* ---- Rules and denials ---- */

/* The search for a note's way: the one that has it already, or else the one with the least claim.
 */
typedef struct search {
  tg_note_kind kind;
  const tidegate_note *note;
  uint64_t scope;
  bool is_done, replaces;
  int64_t claim; /* of the way that was looked at last */
} search;

static bool is_same(const search *self, const tidegate_note *found) {
  const tidegate_note *note = self->note;
  return self->kind == TG_RULE_NOTE ? found->rule_id == note->rule_id
                                    : !memcmp(found->digest, note->digest, sizeof note->digest) &&
                                          !strcmp(found->name, note->name);
}

static bool try_way(tg_blob *blob, void *context) {
  search *self = context;
  tidegate_note found, note = *self->note;
  bool is_taken = tg_note_unpack(blob->bytes, blob->length, &found) == self->kind;
  bool is_ours = is_taken && is_same(self, &found) && blob->mark == self->scope;
  bool is_denial = self->kind == TG_DENIAL_NOTE;
  self->claim = !is_taken ? INT64_MIN : is_denial ? tg_note_claim(&found) : INT64_MAX;
  self->is_done = is_ours || (self->replaces && (!is_taken || is_denial));
  if (!self->is_done)
    return false;
  if (is_ours && is_denial)
    note = tg_note_merge(&found, &note);
  tg_blob packed;
  tg_note_pack(self->kind, &note, &packed);
  packed.until = is_denial ? note.at + TG_DENIAL_LIFE : note.until;
  memcpy(blob, &packed, offsetof(tg_blob, bytes) + packed.length);
  return true;
}

bool tg_local_keep(tidegate_store *store, tg_note_kind kind, const tidegate_note *note) {
  tg_clock clock = tg_store_clock(store);
  clock.has_reading = true;
  clock.reading = note->at;
  tg_blobs blobs = blobs_of(store, clock);
  erase(&blobs);
  bool is_denial = kind == TG_DENIAL_NOTE;
  if (!set_count(store->table))
    return true;
  tg_subject subject;
  tg_subject_of_key(note->name, is_denial ? note->digest : NULL, &subject);
  uint64_t set =
      tg_note_id(store, kind, subject.bytes, subject.length, 0) % set_count(store->table);
  if (is_denial)
    erase_by(&blobs, note->at + TG_DENIAL_LIFE);

  search self = {kind, note, store->scope & TG_UNITS_MASK, false, false, 0};
  uint64_t weakest = 0;
  int64_t least = INT64_MAX;
  for (uint64_t way = 0; way < (is_denial ? DENIAL_WAYS : TIDEGATE_MAX_TEXTS + 1); way++) {
    uint64_t id = is_denial ? denial_id(store->table, set, way)
                            : tg_note_id(store, kind, subject.bytes, subject.length, way);
    tidegate_status status = tg_blob_change(&blobs, id, try_way, &self);
    if (self.is_done || (status != TIDEGATE_OK && !is_denial))
      return status == TIDEGATE_OK;
    if (status == TIDEGATE_OK && self.claim < least) {
      least = self.claim;
      weakest = id;
    }
  }
  self.replaces = true;
  return least == INT64_MAX || (is_denial ? !note->count : note->until <= note->at) ||
         (tg_blob_change(&blobs, weakest, try_way, &self) == TIDEGATE_OK && self.is_done);
}

/* ---- Queries ---- */

/* A block ends by the table's steady time, whatever the system clock has done since. */
static void list(const tg_blob *blob, void *context) {
  tg_admin_call *admin_call = context;
  tidegate_note note;
  tg_note_kind kind = tg_note_unpack(blob->bytes, blob->length, &note);
  if (kind != tg_admin_call_lists(admin_call))
    return;
  int64_t end = kind == TG_DENIAL_NOTE ? note.at + TG_DENIAL_LIFE : note.until;
  int64_t step = end == TIDEGATE_NEVER ? 0 : blob->until - end;
  note.at += step;
  note.until += note.until == TIDEGATE_NEVER ? 0 : step;
  tg_blob moved;
  tg_note_pack(kind, &note, &moved);
  tg_buffer_add_item(&admin_call->listed, moved.bytes, moved.length);
}

static tidegate_status set_blocks(tg_admin_call *admin_call, tg_time time, tidegate_error *error) {
  const tidegate_store *store = admin_call->query.store;
  tidegate_status status = TIDEGATE_OK;
  size_t at = 0, length;
  for (const unsigned char *item;
       status == TIDEGATE_OK && (item = tg_buffer_next_item(&admin_call->changes, &at, &length));) {
    tg_subject subject;
    tidegate_note note;
    tg_blob block;
    tg_block_unpack(item, length, &subject, &note);
    note.at = time.now;
    note.until = block.until =
        note.until ? tg_min(tg_add_saturating(time.now, note.until), TG_BEYOND) : 0;
    block.length = 0;
    if (block.until)
      tg_note_pack(tg_block_kind(&subject), &note, &block);
    status = tg_blocks_set(store, &subject, &block, store->scope, time, &admin_call->until);
    admin_call->until = block.until ? block.until : admin_call->until;
  }
  if (status == TIDEGATE_ERR_UNAVAILABLE)
    return tg_local_stalled(store, TG_STILL_STALLED, error);
  if (status == TIDEGATE_OK)
    return status;
  return tg_fail(error, TIDEGATE_ERR_SYSTEM,
                 "%.160s has no room for more blocks or overrides: raise its max_memory",
                 store->url);
}

tidegate_status tg_local_ask(tg_admin_call *admin_call, tidegate_error *error) {
  tidegate_store *store = admin_call->query.store;
  tg_blobs blobs = blobs_of(store, tg_store_clock(store));
  admin_call->now = blobs.time.now;
  if (!tg_instant_valid(admin_call->now))
    return tg_fail_plainly(error, TIDEGATE_ERR_INSTANT);
  if (admin_call->query.kind == TIDEGATE_SCREEN) {
    tg_blocks_check(store, admin_call, blobs.time);
    return TIDEGATE_OK;
  }
  if (!tg_admin_call_lists(admin_call))
    return set_blocks(admin_call, blobs.time, error);
  erase(&blobs);
  tg_lock_outcome outcome = tg_blobs_each(&blobs, list, admin_call);
  return outcome == TG_LOCKED ? TIDEGATE_OK : tg_local_stalled(store, TG_STILL_STALLED, error);
}
