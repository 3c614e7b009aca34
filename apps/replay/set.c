#include "replay/set.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/message.h"
#include "replay/memory.h"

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
