/* Numbers distinct byte strings from 0, in the order they first came. */
#ifndef REPLAY_SET_H
#define REPLAY_SET_H

#include <stddef.h>
#include <stdint.h>

typedef struct replay_bytes {
  const char *data;
  size_t length;
} replay_bytes;

/* Starts zeroed. */
typedef struct replay_set {
  uint32_t count;
  struct replay_slot *slots;
  size_t slot_count;
  size_t *ends; /* member i is bytes[ends[i]] up to bytes[ends[i + 1]] */
  size_t end_room;
  char *bytes;
  size_t byte_room;
} replay_set;

uint32_t replay_set_add(replay_set *set, const void *data, size_t length);

/* Adds each in turn, but waits for their cache misses together. */
#define REPLAY_SET_BATCH 32
void replay_set_add_batch(replay_set *set, const replay_bytes *members, size_t count,
                          uint32_t *ids);

/* Valid until the next addition. */
static inline replay_bytes replay_set_get(const replay_set *set, uint32_t id) {
  return (replay_bytes){set->bytes + set->ends[id], set->ends[id + 1] - set->ends[id]};
}

void replay_set_free(replay_set *set);

#endif
