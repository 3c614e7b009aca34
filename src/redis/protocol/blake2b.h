#ifndef TG_REDIS_BLAKE2B_H
#define TG_REDIS_BLAKE2B_H

#include <stddef.h>

#define TG_DIGEST_SIZE 16

/* BLAKE2b (RFC 7693) with no key and a 128-bit digest, as `b2sum -l 128` computes. The hosts that
 * use one Redis share no secret, so their hash must resist an attacker who knows all of it. */
void tg_blake2b(const void *bytes, size_t length, unsigned char digest[TG_DIGEST_SIZE]);

#endif
