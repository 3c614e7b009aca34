#include "base/exact.h"

int64_t tg_scale_wide(int64_t a, int64_t b, int64_t offset, int64_t divisor) {
  tg_wide product = tg_product(a, b);
  tg_wide sum = offset < 0 ? product - (uint64_t)-offset : product + (uint64_t)offset;
  tg_wide quotient = sum / (uint64_t)divisor;
  return quotient > INT64_MAX ? INT64_MAX : (int64_t)quotient;
}
