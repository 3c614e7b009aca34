/* Fails each allocation and system call of the Redis transport in turn: transport_failure URL. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>
#include <tidegate.h>

#include "library/failure/faults.h"

#define RULE "100/366d"
enum { PLENTY = 100, BATCH = 2, REQUESTS = BATCH + 1, KEY_SIZE = 8 };

static const char *url;

static int is_granted_by_redis(const tidegate_result *result) {
  return result->allowed && !result->degraded;
}

static tidegate_result await_answer(tidegate_limiter *limiter, const char *key) {
  int64_t deadline = tidegate_steady_now() + 30 * TIDEGATE_SECOND;
  tidegate_result result;
  for (;; usleep(2000)) {
    assert_int_equal(tidegate_peek(limiter, key, KEY_SIZE, 1, &result), TIDEGATE_OK);
    if (!result.degraded)
      return result;
    assert_true(tidegate_steady_now() < deadline);
  }
}

/* Returns the units of `key` that Redis is known to have granted. */
static int use_store(const char *key) {
  tidegate_error error;
  tidegate_store *store = tidegate_store_open(url, &error);
  tidegate_limiter *limiter = store ? tidegate_limiter_open(store, RULE, NULL, &error) : NULL;
  tidegate_store_close(store);
  if (!limiter) {
    assert_true(error.status == TIDEGATE_ERR_MEMORY || error.status == TIDEGATE_ERR_SYSTEM);
    return 0;
  }
  tidegate_item items[] = {{limiter, key, KEY_SIZE, 1}, {limiter, key, KEY_SIZE - 1, 1}};
  tidegate_request requests[BATCH] = {{key, KEY_SIZE, 1}, {key, KEY_SIZE, 1}};
  tidegate_result results[REQUESTS];
  tidegate_status status = tidegate_acquire_all(items, 2, &results[BATCH]);
  assert_true(status == TIDEGATE_OK || status == TIDEGATE_ERR_MEMORY);
  status = tidegate_acquire_batch(limiter, requests, BATCH, results);
  assert_true(status == TIDEGATE_OK || status == TIDEGATE_ERR_MEMORY);
  if (!faults.lasting) {
    faults.failing = 0;
    await_answer(limiter, key);
  }
  tidegate_limiter_close(limiter);
  int granted = 0;
  for (size_t i = 0; i < REQUESTS; i++)
    granted += is_granted_by_redis(&results[i]);
  return granted;
}

static int try_each_failure(tidegate_limiter *witness, bool lasting) {
  int affected = 0;
  for (int failing = 1;; failing++) {
    char key[32] = "";
    snprintf(key, sizeof key, "%d:%d", lasting, failing);
    await_answer(witness, key);
    int descriptors = count_descriptors();
    faults = (fault_plan){.armed = true, .failing = failing, .lasting = lasting};
    int granted = use_store(key);
    faults.armed = false;
    if (faults.blocks || faults.pages || count_descriptors() > descriptors)
      fail_msg("a leak when call %d, to %s, failed", failing, faults.failed);
    assert_in_range(PLENTY - await_answer(witness, key).remaining, granted, REQUESTS);
    affected += granted < REQUESTS;
    if (!faults.failed) {
      print_message("%d calls failed in turn, and %d affected an answer\n", failing - 1, affected);
      return affected;
    }
  }
}

static void a_failure_leaks_nothing_and_charges_nothing_twice(void **unused) {
  (void)unused;
  tidegate_store *store = tidegate_store_open(url, NULL);
  tidegate_limiter *witness = tidegate_limiter_open(store, RULE, NULL, NULL);
  assert_non_null(witness);
  assert_true(try_each_failure(witness, false) >= 10);
  assert_true(try_each_failure(witness, true) >= 10);
  tidegate_limiter_close(witness);
  tidegate_store_close(store);
}

int main(int count, char **arguments) {
  url = arguments[count - 1];
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_failure_leaks_nothing_and_charges_nothing_twice)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
