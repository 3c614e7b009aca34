/* The keyed hashes by which a table knows its keys. */
#ifndef TG_BASE_HASH_H
#define TG_BASE_HASH_H

#include <stdbool.h>

#include "base/bytes.h"

/* ---- SipHash ---- */

/* SipHash-1-3 (Aumasson and Bernstein), the keyed hash by which a table knows its keys. It is
 * written out here because it is on the fast path, and libc has none. */

typedef struct tg_secret {
  uint64_t words[2];
} tg_secret;

TG_INLINE uint64_t tg_rotate(uint64_t word, int bits) {
  return word << bits | word >> (64 - bits);
}

TG_INLINE void tg_sip_round(uint64_t v[4]) {
  v[0] += v[1];
  v[2] += v[3];
  v[1] = tg_rotate(v[1], 13) ^ v[0];
  v[3] = tg_rotate(v[3], 16) ^ v[2];
  v[0] = tg_rotate(v[0], 32) + v[3];
  v[2] += v[1];
  v[1] = tg_rotate(v[1], 17) ^ v[2];
  v[3] = tg_rotate(v[3], 21) ^ v[0];
  v[2] = tg_rotate(v[2], 32);
}

TG_INLINE void tg_sip_absorb(uint64_t v[4], uint64_t word) {
  v[3] ^= word;
  tg_sip_round(v);
  v[0] ^= word;
}

/* The bytes after the last whole word. */
TG_INLINE uint64_t tg_sip_tail(const unsigned char *bytes, size_t length) {
  size_t extra = length % 8;
  if (length >= 8) /* two shifts, since one of 64 bits is undefined */
    return tg_load_word(bytes + length - 8) >> 8 >> (56 - 8 * extra);
  return tg_load_short(bytes, length);
}

TG_INLINE uint64_t tg_siphash(const tg_secret *secret, const void *data, size_t length) {
  const unsigned char *bytes = data;
  uint64_t v[4] = {secret->words[0] ^ 0x736f6d6570736575, secret->words[1] ^ 0x646f72616e646f6d,
                   secret->words[0] ^ 0x6c7967656e657261, secret->words[1] ^ 0x7465646279746573};
  for (size_t at = 8; at <= length; at += 8)
    tg_sip_absorb(v, tg_load_word(bytes + at - 8));
  tg_sip_absorb(v, tg_sip_tail(bytes, length) | (uint64_t)length << 56);
  v[2] ^= 0xff;
  tg_sip_round(v);
  tg_sip_round(v);
  tg_sip_round(v);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* ---- AES ---- */

/* A keyed hash of a short key, by the processor's AES instructions: six rounds, under independent
 * random keys. Four already put the chance of any chosen difference below 2^-100, and the attacks
 * that reach six need billions of outputs, of which a client sees none. A decision waits for each
 * round, so the ten of the cipher would make it a sixth slower. */

#define TG_AES_MOST 16 /* bytes */

typedef uint64_t tg_block __attribute__((vector_size(16)));

typedef struct tg_aes_key {
  tg_block firsts[TG_AES_MOST + 1]; /* one for each length */
  tg_block rounds[6];
} tg_aes_key;

#if defined(__x86_64__) && !defined(TIDEGATE_PORTABLE)

static inline bool tg_aes_is_there(void) {
  return __builtin_cpu_supports("aes");
}

/* In assembly, so that it can be inlined in code that is compiled for any processor. */
TG_INLINE uint64_t tg_aes(const tg_aes_key *key, const unsigned char *bytes, size_t length) {
  tg_block block = length < 8 ? (tg_block){tg_load_short(bytes, length), 0}
                              : (tg_block){tg_load_word(bytes), tg_load_word(bytes + length - 8)};
  block ^= key->firsts[length];
#pragma GCC unroll 6
  for (int round = 0; round < 6; round++)
    __asm__("aesenc %1, %0" : "+x"(block) : "m"(key->rounds[round]));
  return block[0];
}

#else

static inline bool tg_aes_is_there(void) {
  return false;
}

TG_INLINE uint64_t tg_aes(const tg_aes_key *key, const unsigned char *bytes, size_t length) {
  (void)key, (void)bytes, (void)length;
  __builtin_unreachable();
}

#endif

#endif
