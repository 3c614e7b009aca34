/* The names of the keys in Redis. This is a stored format, described in docs/redis.md. */
#ifndef TG_REDIS_KEYS_H
#define TG_REDIS_KEYS_H

#include "limiter/store.h"
#include "redis/blake2b.h"

#define TG_SLOTS 16384
/* What follows the prefix: "1:{", four hex digits, "}" and the digest in hex. */
#define TG_KEY_SUFFIX_SIZE (8 + 2 * TG_DIGEST_SIZE)

typedef struct tg_key {
  /* Chooses the cluster slot. It comes from the caller's key alone, so that all the limits on one
   * key can be decided in one script call. */
  uint16_t tag;
  unsigned char digest[TG_DIGEST_SIZE];
} tg_key;

/* Writes one key for each of the item's limits. */
void tg_keys_make(const tidegate_item *item, tg_key *keys);

void tg_key_format(const tg_key *key, char suffix[TG_KEY_SUFFIX_SIZE]);

uint16_t tg_tag_slot(uint16_t tag);

#endif
