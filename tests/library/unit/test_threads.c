/* The memory store under real threads, forks and sleeps. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/stage.h"

typedef struct work {
  tidegate_limiter *limiter;
  atomic_int_fast64_t tickets;
  atomic_int_fast64_t allowed;
  atomic_bool stop;
} work;

static size_t start(pthread_t *threads, size_t count, void *(*job)(void *), work *shared) {
  for (size_t i = 0; i < count; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, job, shared), 0);
  return count;
}

static void join(const pthread_t *threads, size_t count) {
  while (count)
    pthread_join(threads[--count], NULL);
}

static void run_together(size_t count, void *(*job)(void *), work *shared) {
  pthread_t threads[64];
  join(threads, start(threads, count, job, shared));
}

static bool allows(tidegate_limiter *limiter, int64_t key) {
  tidegate_result result;
  return tidegate_acquire(limiter, &key, sizeof key, 1, &result) == TIDEGATE_OK && result.allowed;
}

#define TICKETS 400000

/* Neighbouring tickets are for one key, so threads meet on it. */
static void *take_pairs(void *argument) {
  work *shared = argument;
  for (int64_t ticket; (ticket = shared->tickets++) < TICKETS;)
    shared->allowed += allows(shared->limiter, ticket / 2);
  return NULL;
}

TEST(simultaneous_first_requests_are_all_allowed) {
  stage_open_live("");
  work shared = {.limiter = limiter_for("2/hour")};
  run_together(4, take_pairs, &shared);
  assert_int_equal(shared.allowed, TICKETS);
}

static void *churn(void *argument) {
  work *shared = argument;
  while (!shared->stop)
    allows(shared->limiter, shared->tickets++ % 300);
  return NULL;
}

TEST(a_charge_is_kept_while_others_reclaim) {
  stage_open_live("max_memory=32KiB");
  work shared = {.limiter = limiter_for("1000/ms")};
  tidegate_limiter *kept = limiter_for("2/hour");
  pthread_t threads[2];
  start(threads, 2, churn, &shared);
  int allowed = 0;
  for (int i = 0; i < 20000; i++) {
    allowed += allowed_of(kept, "k", 3);
    assert_ok(tidegate_reset(kept, "k", 1));
  }
  shared.stop = true;
  join(threads, 2);
  assert_int_equal(allowed, 2 * 20000);
}

/* The table has two groups, so a fork often catches a lock held and a write half done. */
TEST(a_child_can_use_the_store_whatever_the_fork_interrupted) {
  stage_open_live("max_memory=32KiB");
  work shared = {.limiter = limiter_for("1000000/ms")};
  tidegate_limiter *kept = limiter_for("100/day");
  assert_true(acquire(kept, "k", 98).allowed);
  pthread_t threads[2];
  start(threads, 2, churn, &shared);
  int failures = 0;
  for (int i = 0; i < 50; i++) {
    pid_t child = fork();
    if (child == 0) {
      alarm(60);
      int allowed = 0;
      for (int64_t key = 0; key < 100; key++)
        allowed += allows(shared.limiter, key);
      tidegate_result result;
      tidegate_wait(kept, "k", 1, 1, 0, &result);
      _exit(allowed == 100 && result.remaining == 1 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    failures += status != 0;
  }
  shared.stop = true;
  join(threads, 2);
  assert_int_equal(failures, 0);
}

static void *wait_five_times(void *argument) {
  work *shared = argument;
  for (int i = 0; i < 5; i++) {
    tidegate_result result;
    shared->allowed +=
        tidegate_wait(shared->limiter, "k", 1, 1, TIDEGATE_FOREVER, &result) == TIDEGATE_OK &&
        result.allowed && result.delay == 0;
  }
  return NULL;
}

TEST(blocking_calls_are_all_allowed_and_none_early) {
  stage_open_live("");
  work shared = {.limiter = limiter_for("100/second gcra")};
  int64_t began = tidegate_steady_now();
  run_together(10, wait_five_times, &shared);
  assert_int_equal(shared.allowed, 50);
  assert_true(tidegate_steady_now() - began >= 490 * MS);
}

TEST(a_limiter_outlives_its_stores_handle) {
  tidegate_store *store = tidegate_store_open("memory://", NULL);
  tidegate_limiter *limiter = tidegate_limiter_open(store, "1/hour", NULL, NULL);
  tidegate_store_close(store);
  assert_int_equal(allowed_of(limiter, "k", 2), 1);
  tidegate_limiter_close(limiter);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(simultaneous_first_requests_are_all_allowed),
      cmocka_unit_test(a_charge_is_kept_while_others_reclaim),
      cmocka_unit_test(a_child_can_use_the_store_whatever_the_fork_interrupted),
      cmocka_unit_test(blocking_calls_are_all_allowed_and_none_early),
      cmocka_unit_test(a_limiter_outlives_its_stores_handle)};
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
