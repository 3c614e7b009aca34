/* Many processes on one store. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define PROCESSES 8

typedef struct race {
  atomic_int arrived;
  atomic_int allowed[PROCESSES];
  const char *url;
  const char *rule;
  int calls;
  int64_t *now;
} race;

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): it makes only bare system calls */
static void give_way(int signal_number) {
  (void)signal_number;
  int saved = errno;
  sched_yield();
  ualarm(200, 0);
  errno = saved;
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

/* On a busy machine, each process could be done within one time slice and meet no other. So from
 * here on a timer makes it give way, at whatever instruction it has reached. */
static void start_together(race *plan) {
  line_up(&plan->arrived, PROCESSES);
  signal(SIGALRM, give_way);
  ualarm(20, 0);
}

/* Runs `work` in each process, and adds up what they return. */
static int run_race(race plan, int (*work)(race *plan, int index)) {
  race *common = common_memory(sizeof *common);
  memcpy(common, &plan, sizeof plan);
  pid_t children[PROCESSES];
  for (int i = 0; i < PROCESSES; i++)
    if (!(children[i] = child_start())) {
      common->allowed[i] = work(common, i);
      _exit(0);
    }
  int total = 0;
  for (int i = 0; i < PROCESSES; i++) {
    child_finish(children[i]);
    total += common->allowed[i];
  }
  return total;
}

static int create_and_take(race *plan, int index) {
  tidegate_store_options options = {.size = sizeof options,
                                    .max_memory = (size_t)(index + 1) << 16};
  start_together(plan);
  return take(limiter_with(plan->url, plan->rule, &options), "key", plan->calls);
}

static void racing_creators_end_up_on_one_table(void **state) {
  (void)state;
  for (int round = 0; round < 12; round++) {
    char name[64];
    snprintf(name, sizeof name, "%srace%d?timeout=30s", round % 2 ? "shared://" : "", round);
    race plan = {.url = round % 2 ? name : file_url(name), .rule = "20/day", .calls = 10};
    assert_int_equal(run_race(plan, create_and_take), 20);
    if (round % 2) { /* so that they race for the directory too */
      snprintf(name, sizeof name, "/dev/shm/used%d", round);
      assert_int_equal(rename("/dev/shm/tidegate-0", name), 0);
    }
  }
}

static int open_and_take(race *plan, int index) {
  (void)index;
  tidegate_limiter *limiter = limiter_on(plan->url, plan->rule, plan->now);
  start_together(plan);
  return take(limiter, "key", plan->calls);
}

static void eight_processes_admit_exactly_the_limit(void **state) {
  (void)state;
  /* A unit comes back after 26 minutes. */
  static const char *const rules[] = {"20000/366d token_bucket", "20000/366d leaky_bucket",
                                      "20000/366d gcra burst 20000", "20000/366d fixed_window",
                                      "20000/366d sliding_window"};
  int64_t now = 1700000000 * TIDEGATE_SECOND;
  for (size_t i = 0; i < LENGTH(rules); i++) {
    race real = {.url = "shared://limits?timeout=30s", .rule = rules[i], .calls = 5000};
    assert_int_equal(run_race(real, open_and_take), 20000);
    race supplied = {.url = file_url("limits" SMALL), .rule = rules[i], .calls = 5000, .now = &now};
    assert_int_equal(run_race(supplied, open_and_take), 20000);
  }
}

static void contention_is_never_a_denial(void **state) {
  (void)state;
  race plan = {.url = "shared://limits?timeout=30s", .rule = "40000/366d", .calls = 5000};
  assert_int_equal(run_race(plan, open_and_take), 40000);
}

#define OWN_RULE "1000/366d; 2000/365d"
#define GLOBAL_RULE "5000/366d"

/* Half of the processes name the items in the other order, which must not deadlock. */
static int take_own_and_global(race *plan, int index) {
  tidegate_store *store = tidegate_store_open(plan->url, NULL);
  const char *key = numbered_key(index);
  tidegate_item items[2];
  items[index % 2] =
      (tidegate_item){tidegate_limiter_open(store, OWN_RULE, NULL, NULL), key, strlen(key), 1};
  items[1 - index % 2] =
      (tidegate_item){tidegate_limiter_open(store, GLOBAL_RULE, NULL, NULL), "all", 3, 1};
  start_together(plan);
  int allowed = 0;
  for (int i = 0; i < plan->calls; i++) {
    tidegate_result result;
    assert_int_equal(tidegate_acquire_all(items, 2, &result), TIDEGATE_OK);
    assert_false(result.degraded);
    allowed += result.allowed;
  }
  assert_int_equal(remaining(limiter_on(plan->url, "1000/366d", NULL), key), 1000 - allowed);
  assert_int_equal(remaining(limiter_on(plan->url, "2000/365d", NULL), key), 2000 - allowed);
  return allowed;
}

static void several_entries_are_charged_together_or_not_at_all(void **state) {
  (void)state;
  race plan = {.url = "shared://all?max_memory=64KiB&timeout=30s", .calls = 3000};
  assert_int_equal(run_race(plan, take_own_and_global), 5000);
}

static void an_isolated_store_takes_memory_only_as_it_is_used(void **state) {
  (void)state;
  int file = dup(STDERR_FILENO); /* the number that the store's file will get */
  close(file);
  tidegate_store_options options = {.size = sizeof options, .isolated = true};
  tidegate_limiter *limiter = limiter_with("shared://unused", "10/day", &options);
  assert_int_equal(take(limiter, "key", 11), 10);
  struct stat about;
  assert_int_equal(fstat(file, &about), 0);
  assert_in_range(about.st_blocks * 512, 1, 128 << 10);
  tidegate_limiter_close(limiter);
}

static void a_handle_works_in_children_and_grandchildren(void **state) {
  (void)state;
  for (int isolated = 0; isolated < 2; isolated++) {
    tidegate_store_options options = {.size = sizeof options, .isolated = isolated};
    tidegate_limiter *limiter = limiter_with("shared://family" SMALL, "10/day", &options);
    assert_int_equal(take(limiter, "key", 1), 1);
    pid_t child = child_start();
    if (!child) {
      pid_t grandchild = child_start();
      assert_int_equal(take(limiter, "key", 3), 3);
      tidegate_limiter_close(limiter);
      if (grandchild)
        child_finish(grandchild);
      _exit(0);
    }
    child_finish(child);
    assert_int_equal(take(limiter, "key", 10), 3);
    tidegate_limiter_close(limiter);
  }
}

static void openers_get_the_size_of_the_file(void **state) {
  (void)state;
  tidegate_stats small = stats_of(file_url("sized" SMALL));
  assert_int_equal(small.bytes, SMALL_BYTES - AT_TABLE);
  assert_int_equal(stats_of(file_url("sized?max_memory=8MiB")).capacity, small.capacity);
  assert_int_equal(stats_of(file_url("sized")).bytes, small.bytes);

  uint64_t bytes = stats_of("shared://usual").bytes;
  assert_in_range(bytes, 1, 128 << 10);
  assert_int_equal(stats_of("shared://usual" SMALL).bytes, bytes);
  struct stat about;
  assert_int_equal(stat("/dev/shm/tidegate-0/usual", &about), 0);
  assert_int_equal(about.st_size, AT_TABLE + bytes);
  assert_true(about.st_blocks * 512 >= about.st_size);
}

/* As in `program >&-`, where the next descriptor to be opened is the one that printf writes to. */
static void output_to_a_closed_stream_does_not_reach_the_file(void **state) {
  (void)state;
  const char *urls[] = {file_url("streams" SMALL), "shared://streams" SMALL};
  for (size_t i = 0; i < LENGTH(urls); i++) {
    pid_t child = child_start();
    if (!child) {
      for (int stream = 0; stream < 3; stream++)
        close(stream);
      take(limiter_on(urls[i], "10/day", NULL), "key", 4);
      for (int stream = 0; stream < 3; stream++)
        assert_int_equal(write(stream, "allowed\n", 8), -1);
      _exit(0);
    }
    child_finish(child);
    tidegate_limiter *limiter = limiter_on(urls[i], "10/day", NULL);
    assert_int_equal(remaining(limiter, "key"), 6);
    tidegate_limiter_close(limiter);
  }
}

/* Runs `work` in a time namespace whose steady clock is a week ahead. */
static void a_week_ahead(void (*work)(void)) {
  pid_t child = child_start();
  if (!child) {
    static const char offset[] = "boottime 604800 500000000";
    assert_int_equal(unshare(CLONE_NEWTIME), 0);
    int file = open("/proc/self/timens_offsets", O_WRONLY);
    assert_int_equal(write(file, offset, strlen(offset)), strlen(offset));
    pid_t inside = child_start();
    if (inside)
      child_finish(inside);
    else
      work();
    _exit(0);
  }
  child_finish(child);
}

static void take_three(void) {
  tidegate_limiter *limiter = limiter_on(file_url("clocks" SMALL), "10/day", NULL);
  int64_t before = remaining(limiter, "key");
  assert_int_equal(take(limiter, "key", 3), 3);
  assert_int_equal(remaining(limiter, "key"), before - 3);
  tidegate_limiter_close(limiter);
}

static void time_namespaces_share_one_clock(void **state) {
  (void)state;
  a_week_ahead(take_three);
  take_three();
  a_week_ahead(take_three);
  tidegate_limiter *limiter = limiter_on(file_url("clocks"), "10/day", NULL);
  assert_int_equal(remaining(limiter, "key"), 1);
  tidegate_result result;
  assert_int_equal(tidegate_peek(limiter, "key", 3, 1, &result), TIDEGATE_OK);
  assert_in_range(result.now / TIDEGATE_SECOND, time(NULL) - 60, time(NULL) + 60);
  tidegate_limiter_close(limiter);
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {
      SANDBOXED(racing_creators_end_up_on_one_table),
      SANDBOXED(eight_processes_admit_exactly_the_limit),
      SANDBOXED(contention_is_never_a_denial),
      SANDBOXED(several_entries_are_charged_together_or_not_at_all),
      SANDBOXED(an_isolated_store_takes_memory_only_as_it_is_used),
      SANDBOXED(a_handle_works_in_children_and_grandchildren),
      SANDBOXED(openers_get_the_size_of_the_file),
      SANDBOXED(output_to_a_closed_stream_does_not_reach_the_file),
      SANDBOXED(time_namespaces_share_one_clock),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
