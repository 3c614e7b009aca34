/* Little-endian words at any alignment. */
#ifndef TG_CORE_BYTES_H
#define TG_CORE_BYTES_H

#include <string.h>

#include "core/exact.h"

TG_INLINE uint64_t tg_little_endian(uint64_t word) {
  return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : __builtin_bswap64(word);
}

TG_INLINE uint64_t tg_load_word(const void *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return tg_little_endian(word);
}

TG_INLINE void tg_store_word(void *bytes, uint64_t word) {
  word = tg_little_endian(word);
  memcpy(bytes, &word, sizeof word);
}

#endif
