/* What the library's fuzzers have in common. */
#ifndef TESTS_FUZZ_CHECKS_H
#define TESTS_FUZZ_CHECKS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tidegate.h>

#define REQUIRE(condition) require_at(condition, #condition, __LINE__)

static inline void require_at(bool condition, const char *text, int line) {
  if (condition)
    return;
  fprintf(stderr, "line %d: %s\n", line, text);
  abort();
}

/* The input up to its first NUL, in a block of just that size. The caller frees it. */
static inline char *text_of(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  if (!text)
    abort();
  return text;
}

static inline void require_message(const tidegate_error *error) {
  REQUIRE(error->status != TIDEGATE_OK && *error->message);
  for (const char *at = error->message; *at; at++)
    REQUIRE((unsigned char)*at >= ' ' && *at != 0x7f);
}

#endif
