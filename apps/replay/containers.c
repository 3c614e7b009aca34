#include "replay/containers.h"

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "common/message.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/message.h"

struct replay_slot {
  uint32_t hash;
  uint32_t number; /* the member's id plus 1, or 0 if the slot is free */
};

/* The hash is keyed, because a log holds keys that strangers chose. */
static unsigned char secret[XXH3_SECRET_SIZE_MIN];

static uint32_t hash_bytes(const void *data, size_t length) {
  return (uint32_t)XXH3_64bits_withSecret(data, length, secret, sizeof secret);
}

static void start(replay_set *set) {
  static bool has_secret;
  if (!has_secret && getentropy(secret, sizeof secret) != 0)
    exit(app_error("cannot get random bytes: %s", strerror(errno)));
  has_secret = true;
  set->slot_count = 16;
  set->slots = replay_array(set->slot_count, sizeof *set->slots);
  set->ends = replay_reserve(NULL, &set->end_room, 1, sizeof *set->ends);
  set->ends[0] = 0;
}

static void spread(replay_set *set) {
  size_t count = 2 * set->slot_count;
  struct replay_slot *slots = replay_array(count, sizeof *slots);
  for (size_t i = 0; i < set->slot_count; i++) {
    if (!set->slots[i].number)
      continue;
    size_t at = set->slots[i].hash & (count - 1);
    while (slots[at].number)
      at = (at + 1) & (count - 1);
    slots[at] = set->slots[i];
  }
  free(set->slots);
  set->slots = slots;
  set->slot_count = count;
}

static uint32_t add_hashed(replay_set *set, const void *data, size_t length, uint32_t hash) {
  size_t mask = set->slot_count - 1, at = hash & mask;
  for (; set->slots[at].number; at = (at + 1) & mask) {
    if (set->slots[at].hash != hash)
      continue;
    uint32_t id = set->slots[at].number - 1;
    replay_bytes member = replay_set_get(set, id);
    if (member.length == length && memcmp(member.data, data, length) == 0)
      return id;
  }

  size_t used = set->ends[set->count];
  set->bytes = replay_reserve(set->bytes, &set->byte_room, used + length + 1, 1);
  memcpy(set->bytes + used, data, length);
  set->ends = replay_reserve(set->ends, &set->end_room, (size_t)set->count + 2, sizeof *set->ends);
  set->ends[++set->count] = used + length;
  set->slots[at] = (struct replay_slot){hash, set->count};
  if (set->count > set->slot_count / 2)
    spread(set);
  return set->count - 1;
}

uint32_t replay_set_add(replay_set *set, const void *data, size_t length) {
  if (!set->slots)
    start(set);
  return add_hashed(set, data, length, hash_bytes(data, length));
}

void replay_set_add_batch(replay_set *set, const replay_bytes *members, size_t count,
                          uint32_t *ids) {
  if (!set->slots)
    start(set);
  uint32_t hashes[REPLAY_SET_BATCH];
  size_t mask = set->slot_count - 1;
  for (size_t i = 0; i < count; i++) {
    hashes[i] = hash_bytes(members[i].data, members[i].length);
    __builtin_prefetch(&set->slots[hashes[i] & mask]);
  }
  for (size_t i = 0; i < count; i++) {
    uint32_t number = set->slots[hashes[i] & mask].number;
    if (number)
      __builtin_prefetch(set->bytes + set->ends[number - 1]);
  }
  for (size_t i = 0; i < count; i++)
    ids[i] = add_hashed(set, members[i].data, members[i].length, hashes[i]);
}

void replay_set_free(replay_set *set) {
  free(set->slots);
  free(set->ends);
  free(set->bytes);
}

/* ---- Allocation ---- */

void *replay_need(void *pointer) {
  if (!pointer)
    exit(app_error("out of memory"));
  return pointer;
}

void *replay_array(size_t count, size_t item_size) {
  return replay_need(calloc(count ? count : 1, item_size));
}

void *replay_reserve(void *items, size_t *room, size_t wanted, size_t item_size) {
  if (wanted <= *room)
    return items;
  *room = 2 * wanted;
  return replay_need(wanted < SIZE_MAX / 2 / item_size ? realloc(items, *room * item_size) : NULL);
}

/* ---- Lists of requests ---- */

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
