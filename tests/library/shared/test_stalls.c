/* A lock whose holder is stopped, or dead. */
#include <signal.h>
#include <string.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define RULE "3/day"
#define MILLISECOND 1000
#define HASTY "shared://stalls?max_memory=32KiB&timeout=50ms"
#define PATIENT "shared://stalls" SMALL

static tidegate_result acquire(tidegate_limiter *limiter, const char *key) {
  tidegate_result result;
  assert_int_equal(tidegate_acquire(limiter, key, strlen(key), 1, &result), TIDEGATE_OK);
  return result;
}

static int take_degraded(tidegate_limiter *limiter, int count) {
  int allowed = 0;
  while (count--) {
    tidegate_result result = acquire(limiter, "key");
    assert_true(result.degraded);
    allowed += result.allowed;
  }
  return allowed;
}

static void resume(pid_t holder) {
  assert_int_equal(kill(holder, SIGCONT), 0);
  child_finish(holder);
}

static void each_policy_decides_until_the_holder_resumes(void **state) {
  (void)state;
  static const struct {
    const char *url;
    int allowed;
  } policies[] = {{HASTY, 0},
                  {HASTY "&on_failure=local", 3},
                  {HASTY "&on_failure=allow", 5},
                  {HASTY "&on_failure=deny", 0}};
  for (size_t i = 0; i < LENGTH(policies); i++) {
    pid_t holder = stopped_holder(PATIENT, RULE, "key");
    tidegate_limiter *limiter = limiter_on(policies[i].url, RULE, NULL);
    assert_int_equal(take_degraded(limiter, 5), policies[i].allowed);
    tidegate_result result;
    assert_int_equal(tidegate_peek(limiter, "key", 3, 1, &result), TIDEGATE_OK);
    assert_true(result.degraded);
    tidegate_request request = {"key", 3, 1};
    assert_int_equal(tidegate_acquire_batch(limiter, &request, 1, &result), TIDEGATE_OK);
    assert_true(result.degraded);
    assert_int_equal(tidegate_reset(limiter, "key", 3), TIDEGATE_ERR_UNAVAILABLE);

    resume(holder);
    assert_int_equal(take(limiter, "key", 5), 2);
    assert_int_equal(tidegate_reset(limiter, "key", 3), TIDEGATE_OK);
    tidegate_limiter_close(limiter);
  }
}

static void count_outage(void *count, tidegate_notice kind, const char *message) {
  assert_int_equal(kind, TIDEGATE_NOTICE_OUTAGE);
  assert_non_null(strstr(message, "stopped while holding a lock"));
  ++*(int *)count;
}

static void a_stall_is_waited_for_once_and_reported_once(void **state) {
  (void)state;
  pid_t holder = stopped_holder(PATIENT, RULE, "key");
  int outages = 0;
  tidegate_store_options options = {
      .size = sizeof options, .notice = count_outage, .context = &outages};
  tidegate_store *store = tidegate_store_open_with("shared://stalls?timeout=1s", &options, NULL);
  tidegate_limiter *limiter = tidegate_limiter_open(store, RULE, NULL, NULL);
  int64_t start = tidegate_steady_now();
  take_degraded(limiter, 1);
  assert_true(tidegate_steady_now() - start >= TIDEGATE_SECOND);
  take_degraded(limiter, 29);
  assert_true(tidegate_steady_now() - start < 20 * TIDEGATE_SECOND);
  assert_int_equal(outages, 1);
  tidegate_stats stats = {.size = sizeof stats};
  assert_int_equal(tidegate_store_stats(store, &stats), TIDEGATE_OK);
  assert_int_equal(stats.degraded, 30);
  resume(holder);
  tidegate_limiter_close(limiter);
  tidegate_store_close(store);
}

static void each_of_two_holds_is_waited_for_once(void **state) {
  (void)state;
  int outages = 0;
  tidegate_store_options options = {
      .size = sizeof options, .notice = count_outage, .context = &outages};
  tidegate_limiter *limiter = limiter_with("shared://large", RULE, &options);
  pid_t first = stopped_holder("shared://large", RULE, "key");
  int other = 0;
  while (acquire(limiter, numbered_key(other)).degraded)
    other++;
  pid_t second = stopped_holder("shared://large", RULE, numbered_key(other));
  for (int i = 0; i < 20; i++)
    assert_true(acquire(limiter, i % 2 ? "key" : numbered_key(other)).degraded);
  assert_int_equal(outages, 2);
  resume(first);
  resume(second);
  tidegate_limiter_close(limiter);
}

static void a_stall_frees_no_key_that_was_spent(void **state) {
  (void)state;
  const char *rules[] = {RULE, "3/day rolling_window", "3/366d fixed_window"};
  for (size_t i = 0; i < LENGTH(rules); i++) {
    tidegate_limiter *limiter = limiter_on(HASTY "&on_failure=local", rules[i], NULL);
    assert_int_equal(take(limiter, "key", 2), 2);
    pid_t holder = stopped_holder(PATIENT, rules[i], "key");
    assert_int_equal(take_degraded(limiter, 5), 1);
    resume(holder);
    tidegate_limiter_close(limiter);
  }
}

static void a_release_that_meets_a_stall_is_made_afterwards(void **state) {
  (void)state;
  tidegate_limiter *limiter = limiter_on(HASTY, "1 concurrent", NULL);
  tidegate_permit permit, second;
  tidegate_result result;
  assert_int_equal(tidegate_hold(limiter, "key", 3, 1, &permit, &result), TIDEGATE_OK);
  pid_t holder = child_start();
  if (!holder) {
    tidegate_store_options options = {.size = sizeof options, .clock = stop_and_read_clock};
    _exit((int)remaining(limiter_with(PATIENT, "1 concurrent", &options), "key"));
  }
  child_await_stop(holder);
  assert_int_equal(tidegate_hold(limiter, "key", 3, 1, &second, &result), TIDEGATE_OK);
  assert_true(result.degraded && !result.allowed);
  assert_int_equal(tidegate_release(limiter, "key", 3, &permit), TIDEGATE_OK);
  resume(holder);
  assert_int_equal(remaining(limiter, "key"), 1);
  tidegate_limiter_close(limiter);
}

static void keys_under_other_locks_go_on(void **state) {
  (void)state;
  pid_t holder = stopped_holder("shared://large", RULE, "key");
  tidegate_limiter *limiter = limiter_on("shared://large?timeout=50ms", RULE, NULL);
  int degraded = 0;
  for (int i = 0; i < 1000; i++)
    degraded += acquire(limiter, numbered_key(i)).degraded;
  assert_in_range(degraded, 0, 180); /* a new table has eleven locks */
  resume(holder);
  tidegate_limiter_close(limiter);
}

static void a_call_that_stalls_charges_nothing_and_keeps_no_lock(void **state) {
  (void)state;
  pid_t holder = stopped_holder(PATIENT, RULE, "key");
  tidegate_limiter *limiter = limiter_on(HASTY, RULE, NULL);
  static const char keys[] = "abcdefghijklmnopqrstuvwxyz";
  tidegate_item items[26] = {{limiter, "key", 3, 1}};
  for (size_t i = 1; i < LENGTH(items); i++)
    items[i] = (tidegate_item){limiter, &keys[i], 1, 1};
  tidegate_result result;
  assert_int_equal(tidegate_acquire_all(items, LENGTH(items), &result), TIDEGATE_OK);
  assert_true(result.degraded);
  assert_int_equal(locks_held("/dev/shm/tidegate-0/stalls"), 1);
  resume(holder);
  assert_int_equal(stats_of(PATIENT).entries, 1);
  tidegate_limiter_close(limiter);
}

static void a_one_shot_program_gets_an_error(void **state) {
  (void)state;
  pid_t holder = stopped_holder(PATIENT, RULE, "key");
  tidegate_store_options options = {.size = sizeof options, .one_shot = true};
  tidegate_item item = {limiter_with(HASTY, RULE, &options), "key", 3, 1};
  tidegate_call call = {.size = sizeof call, .items = &item, .count = 1};
  tidegate_result result;
  tidegate_error error;
  assert_int_equal(tidegate_perform(&call, &result, &error), TIDEGATE_ERR_UNAVAILABLE);
  assert_non_null(strstr(error.message, "stopped while holding a lock in shared://stalls"));
  assert_false(result.allowed);
  assert_int_equal(tidegate_acquire(item.limiter, "key", 3, 1, &result), TIDEGATE_ERR_UNAVAILABLE);
  resume(holder);
  tidegate_limiter_close(item.limiter);
}

/* Continues `holder`, after a pause far longer than spinning and far shorter than a timeout. */
static pid_t resume_soon(pid_t holder) {
  pid_t child = child_start();
  if (!child) {
    usleep(20 * MILLISECOND);
    _exit(kill(holder, SIGCONT));
  }
  return child;
}

/* The holder's requests are denied and write nothing, so its two holds look alike. */
static void a_short_hold_after_a_stall_is_not_an_outage(void **state) {
  (void)state;
  tidegate_limiter *limiter = limiter_on("shared://stalls?timeout=1s", RULE, NULL);
  assert_int_equal(take(limiter, "key", 3), 3);
  pid_t holder = child_start();
  if (!holder) {
    tidegate_store_options options = {.size = sizeof options, .clock = stop_and_read_clock};
    _exit(take(limiter_with(PATIENT, RULE, &options), "key", 2));
  }
  child_await_stop(holder);
  take_degraded(limiter, 1);
  assert_int_equal(kill(holder, SIGCONT), 0);
  child_await_stop(holder);
  pid_t waker = resume_soon(holder);
  assert_int_equal(take(limiter, "key", 1), 0);
  child_finish(waker);
  child_finish(holder);
  tidegate_limiter_close(limiter);
}

/* ---- Telling the stopped from the dead ---- */

/* The lock of a stopped `holder` must be respected, and taken over once it is killed. */
static void check_life_and_death(pid_t holder) {
  tidegate_limiter *limiter = limiter_on(HASTY, RULE, NULL);
  take_degraded(limiter, 1);
  child_kill(holder);
  assert_int_equal(take(limiter, "key", 5), 3);
  tidegate_limiter_close(limiter);
}

static tidegate_limiter *stopping_limiter(void) {
  tidegate_store_options options = {.size = sizeof options, .clock = stop_and_read_clock};
  return limiter_with(PATIENT, RULE, &options);
}

static pid_t fork_holder(tidegate_limiter *limiter, void (*prepare)(void)) {
  pid_t holder = child_start();
  if (!holder) {
    if (prepare)
      prepare();
    _exit(take(limiter, "key", 1));
  }
  child_await_stop(holder);
  return holder;
}

static void an_unrelated_holder(void **state) {
  (void)state;
  check_life_and_death(stopped_holder(PATIENT, RULE, "key"));
}

static void a_holder_that_inherited_its_handle(void **state) {
  (void)state;
  tidegate_limiter *limiter = stopping_limiter();
  check_life_and_death(fork_holder(limiter, NULL));
  tidegate_limiter_close(limiter);
}

static void close_every_descriptor(void) {
  for (int file = 3; file < 256; file++)
    close(file);
}

static void a_holder_that_closed_its_descriptors(void **state) {
  (void)state;
  tidegate_limiter *limiter = stopping_limiter();
  check_life_and_death(fork_holder(limiter, close_every_descriptor));
  tidegate_limiter_close(limiter);
}

static void a_holder_whose_child_outlives_it(void **state) {
  (void)state;
  int lifeline[2];
  assert_int_equal(pipe(lifeline), 0);
  pid_t holder = child_start();
  if (!holder) {
    tidegate_limiter *limiter = stopping_limiter();
    close(lifeline[1]);
    if (fork() == 0)
      _exit((int)read(lifeline[0], &(char){0}, 1));
    _exit(take(limiter, "key", 1));
  }
  child_await_stop(holder);
  check_life_and_death(holder);
  close(lifeline[0]);
  close(lifeline[1]);
}

/* A server opens the store, does `confine`, and forks a worker that cannot open the file again. */
static void check_confined_worker(void (*confine)(void)) {
  pid_t server = child_start();
  if (!server) {
    tidegate_limiter *own = limiter_on(HASTY, RULE, NULL);
    tidegate_limiter *workers = stopping_limiter();
    confine();
    pid_t worker = fork_holder(workers, NULL);
    take_degraded(own, 1);
    child_kill(worker);
    assert_int_equal(take(own, "key", 5), 3);
    _exit(0);
  }
  child_finish(server);
}

static void drop_privileges(void) {
  assert_int_equal(setuid(NEIGHBOUR), 0);
}

static void a_holder_forked_after_privileges_were_dropped(void **state) {
  (void)state;
  check_confined_worker(drop_privileges);
}

static void a_holder_forked_after_descriptors_were_closed(void **state) {
  (void)state;
  check_confined_worker(close_every_descriptor);
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(each_policy_decides_until_the_holder_resumes),
      SANDBOXED(a_stall_is_waited_for_once_and_reported_once),
      SANDBOXED(each_of_two_holds_is_waited_for_once),
      SANDBOXED(a_stall_frees_no_key_that_was_spent),
      SANDBOXED(a_release_that_meets_a_stall_is_made_afterwards),
      SANDBOXED(keys_under_other_locks_go_on),
      SANDBOXED(a_call_that_stalls_charges_nothing_and_keeps_no_lock),
      SANDBOXED(a_one_shot_program_gets_an_error),
      SANDBOXED(a_short_hold_after_a_stall_is_not_an_outage),
      SANDBOXED(an_unrelated_holder),
      SANDBOXED(a_holder_that_inherited_its_handle),
      SANDBOXED(a_holder_that_closed_its_descriptors),
      SANDBOXED(a_holder_whose_child_outlives_it),
      SANDBOXED(a_holder_forked_after_privileges_were_dropped),
      SANDBOXED(a_holder_forked_after_descriptors_were_closed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
