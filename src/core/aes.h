/* A keyed hash of a short key, by the processor's AES instructions: six rounds, under independent
 * random keys. Four already put the chance of any chosen difference below 2^-100, and the attacks
 * that reach six need billions of outputs, of which a client sees none. A decision waits for each
 * round, so the ten of the cipher would make it a sixth slower. */
#ifndef TG_CORE_AES_H
#define TG_CORE_AES_H

#include <stdbool.h>

#include "core/bytes.h"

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
