/* Fails each allocation and system call in turn. Every trial has a process of its own, so that what
 * the library sets up once per process fails too. */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <tidegate.h>

#include "library/failure/faults.h"
#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define RULE "10/day"
#define PATH "/dev/shm/store"
#define FILE_URL "shared://" PATH SMALL
#define NAMED_URL "shared://store" SMALL

typedef struct scenario {
  const char *url;
  /* Uses an open limiter. Returns the first error, and adds the units that it was granted. */
  tidegate_status (*use)(tidegate_limiter *limiter, tidegate_error *error);
  void (*prepare)(void);
  /* The calls whose failure need not be an error, since the library has another way to go. */
  const char *survives;
  tidegate_store_options options;
} scenario;

#define EVERY_CALL "*"

static int granted;

static tidegate_status tell(tidegate_status status, const tidegate_result *result,
                            tidegate_error *error) {
  granted += result->allowed;
  if (status == TIDEGATE_OK) {
    assert_true(result->allowed);
  } else {
    assert_false(result->allowed);
    error->status = status;
    snprintf(error->message, sizeof error->message, "%s", tidegate_status_message(status));
  }
  return status;
}

/* ---- Uses ---- */

static tidegate_status acquire(tidegate_limiter *limiter, tidegate_error *error) {
  tidegate_result result;
  return tell(tidegate_acquire(limiter, "key", 3, 1, &result), &result, error);
}

static tidegate_status wait_for_turn(tidegate_limiter *limiter, tidegate_error *error) {
  tidegate_result result;
  return tell(tidegate_wait(limiter, "key", 3, 1, TIDEGATE_FOREVER, &result), &result, error);
}

/* A table that cannot grow goes on in the room that it has. */
static tidegate_status grow(tidegate_limiter *limiter, tidegate_error *error) {
  tidegate_status status = acquire(limiter, error);
  tidegate_result result;
  for (int i = 0; i < 3000; i++)
    assert_true(tidegate_acquire(limiter, &i, sizeof i, 1, &result) == TIDEGATE_OK &&
                result.allowed);
  return status;
}

static void ignore_wake(void *context) {
  (void)context;
}

/* Three waiters queue for a key that is used up. The first is closed, and the others give up. */
static tidegate_status queue_and_leave(tidegate_limiter *limiter, tidegate_error *error) {
  tidegate_result result;
  tidegate_reset(limiter, "busy", 4);
  tidegate_acquire(limiter, "busy", 4, 10, &result);
  tidegate_item item = {limiter, "busy", 4, 1};
  tidegate_waiter_options options = {
      .size = sizeof options, .timeout = TIDEGATE_FOREVER, .wake = ignore_wake};
  enum { WAITERS = 3 };
  tidegate_waiter *waiters[WAITERS];
  size_t count = 0;
  while (count < WAITERS && (waiters[count] = tidegate_waiter_open(&item, 1, &options, 0, error)))
    count++;
  for (size_t i = 0; i < count; i++) {
    for (int leaving = 0; leaving < (i ? 2 : 1); leaving++) {
      if (leaving)
        tidegate_waiter_give_up(waiters[i]);
      tidegate_step step;
      while ((step = tidegate_waiter_next(waiters[i], 0)).kind == TIDEGATE_STEP_CALL) {
        assert_int_equal(tidegate_perform(step.call, &result, NULL), TIDEGATE_OK);
        tidegate_waiter_report(waiters[i], &result, 0);
      }
      assert_int_equal(step.kind, leaving ? TIDEGATE_STEP_DONE : TIDEGATE_STEP_SLEEP);
    }
    tidegate_waiter_close(waiters[i]);
  }
  return count == WAITERS ? TIDEGATE_OK : error->status;
}

static tidegate_status list_networks(tidegate_limiter *limiter, tidegate_error *error) {
  (void)limiter;
  tidegate_networks *networks = tidegate_networks_open((const char *[]){"10.0.0.0/8"}, 1, error);
  assert_int_equal(tidegate_networks_contain(networks, "10.1.2.3"), networks != NULL);
  tidegate_status status = networks ? TIDEGATE_OK : error->status;
  tidegate_networks_close(networks);
  return status;
}

/* The trial goes on in the child. */
static tidegate_status fork_and_acquire(tidegate_limiter *limiter, tidegate_error *error) {
  pid_t child = child_start();
  if (child) {
    child_finish(child);
    _exit(0);
  }
  return acquire(limiter, error);
}

/* Nothing is sent anywhere: the exchange is told that its server is down. */
static tidegate_status exchange_in_an_outage(tidegate_limiter *limiter, tidegate_error *error) {
  tidegate_item item = {limiter, "key", 3, 1};
  tidegate_call call = {.size = sizeof call, .items = &item, .count = 1};
  tidegate_exchange *exchange = tidegate_exchange_open(&call, error);
  if (!exchange)
    return error->status;
  while (tidegate_exchange_next(exchange, 0))
    tidegate_exchange_fail(exchange, TIDEGATE_ERR_UNAVAILABLE, "it is down");
  tidegate_result result;
  tidegate_status status = tidegate_exchange_finish(exchange, &result, error);
  tidegate_exchange_close(exchange);
  assert_int_equal(result.degraded, status == TIDEGATE_OK);
  return status;
}

/* ---- What is there beforehand ---- */

#define TAKEN_BEFORE 3

/* In a child, so that this process sets nothing up that the trials would inherit. */
static void make_file(void) {
  pid_t child = child_start();
  if (!child)
    _exit(take(limiter_on(FILE_URL, RULE, NULL), "key", TAKEN_BEFORE) != TAKEN_BEFORE);
  child_finish(child);
  granted = TAKEN_BEFORE;
}

static void make_file_behind_a_link(void) {
  make_file();
  assert_int_equal(symlink("store", "/dev/shm/link"), 0);
}

static void make_file_of_an_earlier_boot(void) {
  make_file();
  file_age_by_a_boot(PATH);
}

static void make_sparse_file(void) {
  make_file();
  char bytes[SMALL_BYTES];
  file_read(PATH, bytes, sizeof bytes);
  file_write_sparsely(PATH, bytes, sizeof bytes);
}

static void make_file_of_version_1(void) {
  file_copy_fixture(PATH);
}

static void make_file_with_a_dead_holder(void) {
  make_file();
  child_kill(stopped_holder(FILE_URL, RULE, "key"));
}

static void take_the_directory_name(void) {
  file_write("/dev/shm/tidegate-0", "", 0);
}

/* ---- Trials ---- */

static tidegate_status run(const scenario *plan, tidegate_error *error) {
  tidegate_store_options options = plan->options;
  options.size = sizeof options;
  tidegate_store *store = tidegate_store_open_with(plan->url, &options, error);
  tidegate_limiter *limiter = store ? tidegate_limiter_open(store, RULE, NULL, error) : NULL;
  tidegate_status status = limiter ? plan->use(limiter, error) : error->status;
  tidegate_limiter_close(limiter);
  tidegate_store_close(store);
  return status;
}

static bool is_listed(const char *name, const char *list) {
  char word[32];
  snprintf(word, sizeof word, " %s ", name);
  return list && (!strcmp(list, EVERY_CALL) || strstr(list, word));
}

/* Returns whether there were enough calls for one to fail. */
static bool try_failing(const scenario *plan, int failing, bool lasting) {
  int descriptors = count_descriptors();
  tidegate_error error = {0};
  faults = (fault_plan){.armed = true, .failing = failing, .lasting = lasting};
  tidegate_status status = run(plan, &error);
  faults.armed = false;

  /* Two are only advice, and the third is tried twice. */
  bool may_pass = !faults.failed || is_listed(faults.failed, " cgroup madvise pthread_atfork ") ||
                  is_listed(faults.failed, plan->survives);
  if (status == TIDEGATE_OK ? !may_pass : !faults.failed || !*error.message)
    fail_msg("call %d, to %s, gave %s", failing, faults.failed, tidegate_status_name(status));
  if (faults.blocks || faults.pages || count_descriptors() != descriptors)
    fail_msg("call %d, to %s, left %d blocks, %ld pages and %d descriptors", failing, faults.failed,
             faults.blocks, faults.pages, count_descriptors() - descriptors);
  if (plan->prepare == make_file_of_version_1) {
    if (status != TIDEGATE_OK)
      assert_fixture_is_whole("shared://" PATH);
    return faults.failed;
  }
  if (run(plan, &error) != TIDEGATE_OK)
    fail_msg("call %d, to %s, failed for good: %s", failing, faults.failed, error.message);
  if (!strncmp(plan->url, "shared", 6) && !plan->options.isolated && plan->use != grow)
    assert_int_equal(remaining(limiter_on(plan->url, RULE, NULL), "key"), 10 - granted);
  return faults.failed;
}

static void each_failure_is_clean(void **state) {
  const scenario *plan = *state;
  bool *reached = common_memory(sizeof *reached);
  int failing = 0;
  do {
    failing++;
    for (int lasting = 0; lasting < 2; lasting++) {
      sandbox_mount("/dev/shm", NULL);
      pid_t child = child_start();
      if (!child) {
        if (plan->prepare)
          plan->prepare();
        *reached = try_failing(plan, failing, lasting);
        _exit(0);
      }
      child_finish(child);
      assert_int_equal(umount("/dev/shm"), 0);
    }
  } while (*reached);
  print_message("%d calls failed in turn\n", failing - 1);
  assert_true(failing > 5);
}

static void a_decision_on_a_known_key_makes_no_allocation_and_no_system_call(void **state) {
  (void)state;
  const char *urls[] = {"memory://", NAMED_URL, FILE_URL};
  const char *rules[] = {"3/day",
                         "3/day gcra",
                         "3/day leaky_bucket",
                         "3/day fixed_window",
                         "3/day sliding_window",
                         "3/day; 5/hour"};
  for (size_t i = 0; i < LENGTH(urls) * LENGTH(rules); i++) {
    tidegate_limiter *limiter = limiter_on(urls[i / LENGTH(rules)], rules[i % LENGTH(rules)], NULL);
    take(limiter, "key", 1);
    faults = (fault_plan){.armed = true};
    take(limiter, "key", 5);
    remaining(limiter, "key");
    tidegate_result results[2];
    tidegate_turn turn;
    int failures = tidegate_acquire_batch(
                       limiter, (tidegate_request[]){{"key", 3, 1}, {"key", 3, 2}}, 2, results) ||
                   tidegate_book(limiter, "key", 3, 1, TIDEGATE_FOREVER, &turn, results) ||
                   tidegate_hand_back(limiter, "key", 3, &turn, NULL) ||
                   tidegate_adjust(limiter, "key", 3, -1, TIDEGATE_JUST_NOW, results) ||
                   tidegate_reset(limiter, "key", 3);
    faults.armed = false;
    assert_int_equal(failures, 0);
    assert_int_equal(faults.calls, 0);
    tidegate_limiter_close(limiter);
  }
}

/* The header is first read without the file's lock, and again with it if anything is amiss. */
#define SECOND_TRY " pread fstat fcntl "

#define CASE(name, ...)                                                                            \
  {                                                                                                \
    name, each_failure_is_clean, NULL, NULL, &(scenario) {                                         \
      .url = __VA_ARGS__                                                                           \
    }                                                                                              \
  }

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      CASE("memory store", "memory://?prefix=a", acquire),
      CASE("new named store", NAMED_URL, acquire, .survives = " pread fstat "),
      CASE("name taken", NAMED_URL, acquire, take_the_directory_name, " pread fstat "),
      CASE("new file", FILE_URL, acquire, .survives = " pread fstat "),
      CASE("isolated store", NAMED_URL, acquire, NULL, " pread fstat ", {.isolated = true}),
      CASE("file behind a link", "shared:///dev/shm/link", acquire, make_file_behind_a_link,
           SECOND_TRY),
      CASE("file after a reboot", FILE_URL, acquire, make_file_of_an_earlier_boot, " pread fstat "),
      CASE("sparse file", FILE_URL, acquire, make_sparse_file, SECOND_TRY),
      CASE("dead holder", "shared://" PATH "?timeout=100ms", acquire, make_file_with_a_dead_holder,
           SECOND_TRY, {.one_shot = true}),
      CASE("fork", FILE_URL, fork_and_acquire, make_file, SECOND_TRY "getentropy open mmap "),
      CASE("blocking call", FILE_URL, wait_for_turn, make_file, SECOND_TRY),
      CASE("growing memory", "memory://?max_memory=1MiB", grow, .survives = " mprotect "),
      CASE("growing file", "shared://" PATH "?max_memory=1MiB", grow,
           .survives = " pread fstat open posix_fallocate "),
      CASE("upgrade", FILE_URL, acquire, make_file_of_version_1, " pread fstat "),
      CASE("waiters", "memory://", queue_and_leave),
      CASE("networks", "memory://", list_networks),
      CASE("carried Redis store", "redis://127.0.0.1:1", exchange_in_an_outage,
           .survives = " calloc malloc getentropy ",
           .options = {.carried = true, .keeps_no_notes = true}),
      CASE("a machine's fallback", "redis://127.0.0.1:1", exchange_in_an_outage,
           .survives = EVERY_CALL, .options = {.carried = true, .state_directory = "/dev/shm"}),
      SANDBOXED(a_decision_on_a_known_key_makes_no_allocation_and_no_system_call),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
