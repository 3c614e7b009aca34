/* cmocka, and what the C tests share. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <tidegate.h>

#define TEST(name) static void name(__attribute__((unused)) void **cmocka_state)
/* NOLINTNEXTLINE(bugprone-sizeof-expression): arrays of pointers are counted too */
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* cmocka's failures do not return, but do not tell static analysis so. */
#define require(condition, ...)                                                                    \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fail_msg(__VA_ARGS__);                                                                       \
      abort();                                                                                     \
    }                                                                                              \
  } while (0)
#define assert_ok(call) assert_string_equal(tidegate_status_name(call), "TIDEGATE_OK")
#define assert_contains(text, part) require(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

#define MS INT64_C(1000)
#define SECOND TIDEGATE_SECOND
#define MINUTE (60 * SECOND)
#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)
/* 12:00:00 UTC on 1 January 2026. */
#define NOON (INT64_C(1767268800) * SECOND)

/* A seeded generator (SplitMix64) of numbers in [0, bound). */
static inline int64_t random_below(uint64_t *seed, int64_t bound) {
  uint64_t z = *seed += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return (int64_t)((z ^ z >> 31) % (uint64_t)bound);
}

#define random_of(seed, array) (array)[random_below(seed, COUNT_OF(array))]

#endif
