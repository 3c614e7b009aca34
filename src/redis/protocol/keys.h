/* The names of the keys in Redis. This is a stored format: see docs/formats.md. */
#ifndef TG_REDIS_KEYS_H
#define TG_REDIS_KEYS_H

#include "redis/protocol/blake2b.h"
#include "store/store.h"

#define TG_SLOTS 16384
/* What follows the prefix: "1:{", four hex digits, "}" and the digest in hex. */
#define TG_KEY_SUFFIX_SIZE (8 + 2 * TG_DIGEST_SIZE)

typedef struct tg_key {
  /* Chooses the cluster slot. It comes from the caller's key alone, so that all the limits on one
   * key can be decided in one script call. */
  uint16_t tag;
  bool has_old; /* a name from release 0.1, which is read while there is nothing under this one */
  unsigned char digest[TG_DIGEST_SIZE], old_digest[TG_DIGEST_SIZE];
} tg_key;

/* Writes one key for each of the plan's checks. */
void tg_keys_make(const tg_plan *plan, tg_key *keys);

void tg_key_format(uint16_t tag, const unsigned char *digest, char suffix[TG_KEY_SUFFIX_SIZE]);

static inline bool tg_key_equal(const tg_key *a, const tg_key *b) {
  return memcmp(a->digest, b->digest, sizeof a->digest) == 0;
}

uint16_t tg_tag_slot(uint16_t tag);

#endif
