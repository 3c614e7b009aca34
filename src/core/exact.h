/* Integer arithmetic for products that pass 64 bits. */
#ifndef TG_CORE_EXACT_H
#define TG_CORE_EXACT_H

#include <stdint.h>

#define TG_INLINE static inline __attribute__((always_inline))
#define TG_RARELY(condition) __builtin_expect(!!(condition), 0)

__extension__ typedef unsigned __int128 tg_wide;

/* The operands of these functions are never negative. */

TG_INLINE tg_wide tg_product(int64_t a, int64_t b) {
  return (tg_wide)(uint64_t)a * (uint64_t)b;
}

/* Rounds down. The quotient must fit in 63 bits. */
TG_INLINE int64_t tg_quotient(tg_wide dividend, int64_t divisor) {
  /* A 128-bit division is a library call, and ordinary rules never need one. */
  if (TG_RARELY(dividend >> 64))
    return (int64_t)(dividend / (uint64_t)divisor);
  return (int64_t)((uint64_t)dividend / (uint64_t)divisor);
}

TG_INLINE int64_t tg_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

TG_INLINE int64_t tg_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

/* Takes either sign, and stops at plus or minus INT64_MAX. */
TG_INLINE int64_t tg_add_saturating(int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum))
    return a < 0 ? -INT64_MAX : INT64_MAX;
  return tg_max(sum, -INT64_MAX);
}

#endif
