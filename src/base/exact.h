/* Integer arithmetic for products that pass 64 bits. */
#ifndef TG_BASE_EXACT_H
#define TG_BASE_EXACT_H

#include <stdint.h>

#define TG_INLINE static inline __attribute__((always_inline))
#define TG_RARELY(condition) __builtin_expect(!!(condition), 0)

__extension__ typedef unsigned __int128 tg_wide;

/* The operands of these functions are never negative. */

TG_INLINE tg_wide tg_product(int64_t a, int64_t b) {
  return (tg_wide)(uint64_t)a * (uint64_t)b;
}

__attribute__((cold, const)) int64_t tg_scale_wide(int64_t a, int64_t b, int64_t offset,
                                                   int64_t divisor);

/* floor((a * b + offset) / divisor), or INT64_MAX if that is more. `offset` alone may be negative,
 * but not the sum. Ordinary rules never leave 64 bits. */
TG_INLINE int64_t tg_scale(int64_t a, int64_t b, int64_t offset, int64_t divisor) {
  int64_t sum;
  if (TG_RARELY(__builtin_mul_overflow(a, b, &sum) || __builtin_add_overflow(sum, offset, &sum)))
    return tg_scale_wide(a, b, offset, divisor);
  return (int64_t)((uint64_t)sum / (uint64_t)divisor);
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
