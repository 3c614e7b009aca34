/* Little-endian words at any alignment. */
#ifndef TG_BASE_BYTES_H
#define TG_BASE_BYTES_H

#include <string.h>

#include "base/exact.h"

TG_INLINE uint64_t tg_little_endian(uint64_t word) {
  return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : __builtin_bswap64(word);
}

TG_INLINE uint64_t tg_load_word(const void *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return tg_little_endian(word);
}

TG_INLINE uint64_t tg_load_half(const unsigned char *bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Of fewer than eight bytes. */
TG_INLINE uint64_t tg_load_short(const unsigned char *bytes, size_t length) {
  if (length >= 4)
    return tg_load_half(bytes) | tg_load_half(bytes + length - 4) << 8 * (length - 4);
  return length ? bytes[0] | (uint64_t)bytes[length / 2] << length / 2 * 8 |
                      (uint64_t)bytes[length - 1] << (length - 1) * 8
                : 0;
}

TG_INLINE void tg_store_word(void *bytes, uint64_t word) {
  word = tg_little_endian(word);
  memcpy(bytes, &word, sizeof word);
}

#endif
