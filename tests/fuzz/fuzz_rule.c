/* The input is read as rule text, and as a duration. */
#include <inttypes.h>

#include "checks.h"

static tidegate_limiter *open_limiter(const tidegate_rule *rule) {
  static tidegate_store *store;
  if (!store)
    store = tidegate_store_open("memory://?max_memory=32KiB", NULL);
  tidegate_limiter *limiter = tidegate_limiter_open_rule(store, rule, NULL, NULL);
  REQUIRE(limiter != NULL);
  return limiter;
}

/* The limiters fill in default bursts, which the text may spell out or not. */
static void check_round_trip(const tidegate_rule *rule) {
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_rule_format(rule, text);
  tidegate_rule again;
  REQUIRE(tidegate_rule_parse(text, TIDEGATE_FIXED_WINDOW, &again, NULL) == TIDEGATE_OK);
  REQUIRE(again.count == rule->count);
  tidegate_limiter *first = open_limiter(rule);
  tidegate_limiter *second = open_limiter(&again);
  for (size_t i = 0; i < rule->count; i++) {
    const tidegate_limit *a = &tidegate_limiter_rule(first)->limits[i];
    const tidegate_limit *b = &tidegate_limiter_rule(second)->limits[i];
    REQUIRE(a->algorithm == b->algorithm && a->count == b->count && a->window == b->window &&
            a->burst == b->burst && memcmp(a->room, b->room, sizeof a->room) == 0);
  }
  tidegate_result result;
  REQUIRE(tidegate_reset(first, "", 0) == TIDEGATE_OK);
  REQUIRE(tidegate_hold(first, "", 0, 1, &(tidegate_permit){0}, &result) == TIDEGATE_OK);
  REQUIRE(result.allowed || result.retry_after == TIDEGATE_NEVER);
  tidegate_limiter_close(first);
  tidegate_limiter_close(second);
}

static void check_duration(const char *text) {
  int64_t duration = -1;
  tidegate_error error = {0};
  if (tidegate_duration_parse(text, &duration, &error) != TIDEGATE_OK) {
    require_message(&error);
    REQUIRE(duration == -1);
    return;
  }
  REQUIRE(duration >= 0 && duration <= TIDEGATE_SECOND * 86400 * 3660);
  char seconds[48];
  snprintf(seconds, sizeof seconds, "%" PRId64 ".%06" PRId64, duration / TIDEGATE_SECOND,
           duration % TIDEGATE_SECOND);
  int64_t again;
  REQUIRE(tidegate_duration_parse(seconds, &again, NULL) == TIDEGATE_OK && again == duration);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = text_of(data, size);
  tidegate_algorithm algorithm = (tidegate_algorithm)(size % TIDEGATE_ALGORITHMS);
  tidegate_rule rule;
  tidegate_error error = {0};
  if (tidegate_rule_parse(text, algorithm, &rule, &error) == TIDEGATE_OK)
    check_round_trip(&rule);
  else
    require_message(&error);
  check_duration(text);
  free(text);
  return 0;
}
