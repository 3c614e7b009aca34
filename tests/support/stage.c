#include "support/stage.h"

#include <stdio.h>
#include <unistd.h>

const char *stage_url = "memory://";
struct stage stage;

static tidegate_limiter *limiters[128];
static size_t limiter_count;

static int64_t read_stage_clock(__attribute__((unused)) void *context) {
  return stage.now;
}

int stage_close(__attribute__((unused)) void **cmocka_state) {
  while (limiter_count)
    tidegate_limiter_close(limiters[--limiter_count]);
  tidegate_store_close(stage.store);
  stage.store = NULL;
  return 0;
}

static void open_with(const char *query, int64_t (*clock)(void *context), bool isolated) {
  stage_close(NULL);
  /* A prefix that was never used makes even a lasting store empty. */
  char url[1024];
  static int opened;
  snprintf(url, sizeof url, "%s%cprefix=test-%d-%lld-%d&%s", stage_url,
           strchr(stage_url, '?') ? '&' : '?', getpid(), (long long)tidegate_steady_now(), opened++,
           query);
  tidegate_store_options options = {.size = sizeof options, .clock = clock, .isolated = isolated};
  tidegate_error error;
  stage.now = NOON;
  stage.store = tidegate_store_open_with(url, &options, &error);
  require(stage.store, "%s", error.message);
}

void stage_open(const char *options) {
  open_with(options, read_stage_clock, false);
}

void stage_open_isolated(void) {
  open_with("", read_stage_clock, true);
}

void stage_open_live(const char *options) {
  open_with(options, NULL, false);
}

tidegate_limiter *limiter_named(const char *name, const char *rule) {
  tidegate_limiter_options options = {.size = sizeof options, .name = name};
  tidegate_error error;
  require(limiter_count < COUNT_OF(limiters), "too many limiters");
  tidegate_limiter *limiter = tidegate_limiter_open(stage.store, rule, &options, &error);
  require(limiter, "%s", error.message);
  return limiters[limiter_count++] = limiter;
}

tidegate_limiter *limiter_for(const char *rule) {
  return limiter_named(NULL, rule);
}

tidegate_limiter *fresh(const char *rule) {
  stage_open("");
  return limiter_for(rule);
}

static tidegate_result checked(tidegate_status status, const tidegate_result *result) {
  assert_ok(status);
  assert_false(result->degraded);
  return *result;
}

tidegate_result acquire(tidegate_limiter *limiter, const char *key, int64_t cost) {
  tidegate_result result;
  return checked(tidegate_acquire(limiter, key, strlen(key), cost, &result), &result);
}

tidegate_result peek(tidegate_limiter *limiter, const char *key, int64_t cost) {
  tidegate_result result;
  return checked(tidegate_peek(limiter, key, strlen(key), cost, &result), &result);
}

tidegate_result book(tidegate_limiter *limiter, const char *key, int64_t cost, int64_t timeout) {
  tidegate_result result;
  return checked(tidegate_book(limiter, key, strlen(key), cost, timeout, NULL, &result), &result);
}

tidegate_result perform(tidegate_call call) {
  call.size = sizeof call;
  tidegate_result result;
  return checked(tidegate_perform(&call, &result, NULL), &result);
}

int allowed_of(tidegate_limiter *limiter, const char *key, int count) {
  int allowed = 0;
  while (count--)
    allowed += acquire(limiter, key, 1).allowed;
  return allowed;
}
