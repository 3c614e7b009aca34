#include "table/blob.h"

#include "table/allocation.h"

/* A record with no units would be dropped when its list moves, so each starts with a 1. */
enum { PAYLOAD = TG_RECORD_SIZE - 1, WORD = 8, CLASS_TAG = 0x6e6f7465, MOST_ATTEMPTS = 64 };

static uint32_t records_for(size_t length) {
  return (uint32_t)((length + PAYLOAD - 1) / PAYLOAD);
}

static int64_t until_of(const tg_entry *entry, tg_time time) {
  return tg_is_past(entry->rank, time) ? 0 : tg_entry_state(entry, time.bias).until;
}

static void read_blob(const tg_group *group, int slot, tg_time time, tg_blob *blob) {
  blob->length = 0;
  blob->mark = slot < 0 ? 0 : group->entries[slot].count & TG_UNITS_MASK;
  blob->until = slot < 0 ? 0 : until_of(&group->entries[slot], time);
  tg_records list =
      blob->until ? tg_entry_records(group, &group->entries[slot], 0) : (tg_records){0};
  for (uint32_t i = 0; i < list.length && blob->length + PAYLOAD <= TG_MOST_BLOB; i++) {
    memcpy(blob->bytes + blob->length, list.ring + tg_records_offset(&list, i) + 1, PAYLOAD);
    blob->length += PAYLOAD;
  }
}

/* The list is empty while it is rewritten, but the rank stands, so a kill lifts no block. */
static void write_blob(const tg_blobs *blobs, tg_group *group, int slot, const tg_blob *blob) {
  tg_entry entry = group->entries[slot];
  tg_records list = tg_entry_records(group, &entry, 0);
  unsigned char *ring = (unsigned char *)list.ring;
  bool is_in_place = blobs->are_words && ring && blob->length &&
                     !TG_BITS(entry.extra, TG_HEAD_SHIFT, 10) &&
                     list.length == records_for(blob->length);
  for (size_t i = 0; is_in_place && i < list.length; i++)
    memcpy(ring + i * TG_RECORD_SIZE + 1, blob->bytes + i * PAYLOAD, WORD);
  entry.extra = is_in_place ? entry.extra : TG_OF_BLOB;
  if (ring && !is_in_place) {
    tg_group_write(group, slot, entry);
    memset(ring, 0, (size_t)list.capacity * TG_RECORD_SIZE);
    for (size_t done = 0; done < blob->length; done += PAYLOAD, ring += TG_RECORD_SIZE) {
      *ring = 1;
      memcpy(ring + 1, blob->bytes + done, (size_t)tg_min(PAYLOAD, (int64_t)(blob->length - done)));
    }
    entry.extra = tg_list_extra(entry.extra, 0, records_for(blob->length), 0, false);
  }
  entry.count = (entry.count & ~(uint64_t)TG_UNITS_MASK) | (blobs->mark & TG_UNITS_MASK);
  uint64_t share = blobs->is_pinned ? TG_SHARE_PINNED : TG_SHARE_SPENT;
  entry.rank = blob->until ? tg_rank(share, blob->until, blobs->time.bias) : 0;
  tg_group_write(group, slot, entry);
}

static tg_allocation store_blob(const tg_blobs *blobs, tg_place place, int slot,
                                const tg_blob *blob) {
  tg_table *table = blobs->table;
  tg_want want = {.time = blobs->time,
                  .spared = &place.id,
                  .spared_count = 1,
                  .id = place.id,
                  .class = tg_class_claim(table, CLASS_TAG),
                  .list_flags = TG_OF_BLOB};
  tg_allocation allocation = {.kind = TG_ALLOCATED, .slot = slot};
  if (slot < 0 && (allocation = tg_place_allocate(table, place, &want)).kind == TG_ALLOCATED)
    tg_group_insert(table, place.group, allocation.slot,
                    (tg_entry){place.id, 0, (uint64_t)want.class << TG_CLASS_SHIFT, TG_OF_BLOB},
                    blobs->time);
  if (allocation.kind != TG_ALLOCATED)
    return allocation;
  uint32_t records = records_for(blob->length);
  if (records > tg_entry_records(place.group, &place.group->entries[allocation.slot], 0).capacity) {
    want.list_slots = (unsigned)((records * TG_RECORD_SIZE - 1) / sizeof(tg_entry) + 1);
    return tg_place_allocate(table, place, &want);
  }
  write_blob(blobs, place.group, allocation.slot, blob);
  return allocation;
}

static bool lock(tg_table *table, tg_place *place, bool waits) {
  if (waits)
    return tg_place_lock(table, place) == TG_LOCKED;
  tg_group *group = place->group;
  if (!tg_try_lock(table, &group->owner) && !tg_group_spin(table, group))
    return false;
  *place = tg_table_locate(table, place->id);
  if (place->group != group)
    tg_unlock(&group->owner);
  return place->group == group;
}

tidegate_status tg_blob_change(const tg_blobs *blobs, uint64_t id,
                               bool (*change)(tg_blob *blob, void *context), void *context) {
  tg_allocation allocation = {.kind = TG_ENTRIES_MOVED};
  for (int attempts = 0; allocation.kind == TG_ENTRIES_MOVED && attempts < MOST_ATTEMPTS;
       attempts++) {
    tg_place place = tg_table_locate(blobs->table, id);
    if (!lock(blobs->table, &place, blobs->is_pinned))
      return TIDEGATE_ERR_UNAVAILABLE;
    int slot = tg_place_find(place);
    tg_blob blob;
    read_blob(place.group, slot, blobs->time, &blob);
    allocation.kind = TG_ALLOCATED;
    if (change(&blob, context) && (blob.until || slot >= 0))
      allocation = store_blob(blobs, place, slot, &blob);
    tg_unlock(&place.group->owner);
  }
  return allocation.kind == TG_ALLOCATED            ? TIDEGATE_OK
         : allocation.kind == TG_ALLOCATION_STALLED ? TIDEGATE_ERR_UNAVAILABLE
                                                    : TIDEGATE_ERR_MEMORY;
}

uint64_t tg_blob_rank(tg_table *table, uint64_t id) {
  tg_place place = tg_table_locate(table, id);
  bool is_locked = lock(table, &place, true);
  int slot = tg_place_find(place);
  uint64_t rank = slot < 0 ? 0 : place.group->entries[slot].rank;
  if (is_locked)
    tg_unlock(&place.group->owner);
  return rank;
}

tg_lock_outcome tg_blobs_each_in_group(const tg_blobs *blobs, uint64_t *position,
                                       void (*visit)(const tg_blob *blob, void *context),
                                       void *context) {
  tg_place place = tg_table_locate(blobs->table, *position << 32);
  tg_lock_outcome outcome = tg_place_lock(blobs->table, &place);
  *position += tg_place_end(blobs->table, place) - (uint32_t)*position;
  if (outcome != TG_LOCKED)
    return outcome;
  const tg_group *group = place.group;
  for (int slot = 0; group->heap && slot < TG_GROUP_SLOTS; slot++) {
    const tg_entry *entry = &group->entries[slot];
    if (!group->tags[slot] || !(entry->extra & TG_OF_BLOB) ||
        (!blobs->has_any_mark && (entry->count ^ blobs->mark) & TG_UNITS_MASK))
      continue;
    tg_blob blob;
    read_blob(group, slot, blobs->time, &blob);
    if (blob.length)
      visit(&blob, context);
  }
  tg_unlock(&place.group->owner);
  return TG_LOCKED;
}

tg_lock_outcome tg_blobs_each(const tg_blobs *blobs,
                              void (*visit)(const tg_blob *blob, void *context), void *context) {
  tg_lock_outcome outcome = TG_LOCKED;
  for (uint64_t position = 0; outcome == TG_LOCKED && position <= UINT32_MAX;)
    outcome = tg_blobs_each_in_group(blobs, &position, visit, context);
  return outcome;
}

void tg_blob_set_words(tg_blob *blob, const void *words, size_t size) {
  blob->length = size / WORD * PAYLOAD;
  memset(blob->bytes, 0, blob->length);
  for (size_t i = 0; i < size / WORD; i++)
    memcpy(blob->bytes + i * PAYLOAD, (const char *)words + i * WORD, WORD);
}

bool tg_blob_get_words(const tg_blob *blob, void *words, size_t size) {
  bool fits = blob->length == size / WORD * PAYLOAD;
  for (size_t i = 0; fits && i < size / WORD; i++)
    memcpy((char *)words + i * WORD, blob->bytes + i * PAYLOAD, WORD);
  return fits;
}

int64_t tg_blob_scrub(const tg_blobs *blobs, uint64_t id) {
  tg_place place = tg_table_locate(blobs->table, id);
  if (!lock(blobs->table, &place, false))
    return blobs->time.now;
  tg_group *group = place.group;
  bool in_use[2 * TG_GROUP_SLOTS] = {0};
  for (unsigned slot = 0; group->heap && slot < tg_homes(place.word); slot++) {
    const tg_entry *entry = &group->entries[slot];
    if (group->tags[slot] && !(entry->extra & TG_OF_BLOB && tg_is_past(entry->rank, blobs->time)))
      memset(in_use + TG_BITS(entry->count, TG_LIST_START_SHIFT, 8), true,
             tg_entry_list_slots(entry));
  }
  for (unsigned slot = tg_homes(place.word); slot < TG_GROUP_SLOTS; slot++)
    if (!in_use[slot])
      group->entries[slot] = (tg_entry){0};
  int slot = tg_place_find(place);
  int64_t until = slot < 0 ? 0 : until_of(&group->entries[slot], blobs->time);
  tg_unlock(&group->owner);
  return until;
}

bool tg_blob_scrub_scratch(tg_table *table) {
  if (tg_rebuilder_lock(table, false) != TG_LOCKED)
    return false;
  memset(table->pages[TG_SCRATCH_PAGE].entries, 0, sizeof table->pages->entries);
  tg_unlock(&table->header->rebuilder);
  return true;
}
