/* Kills a writer after each change that it makes to the file, and at each system call of creation.
 * Between two changes the file is the same, so that covers a death at any instruction. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "crash/tracer.h"
#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define WINDOW (366 * INT64_C(86400) * TIDEGATE_SECOND)
#define BUCKET "11/366d"
#define FIXED "10/366d fixed_window"
#define SLIDING "10/366d sliding_window"
#define SEVERAL BUCKET "; " FIXED "; " SLIDING

#define PATH "/dev/shm/store"
#define URL "shared://" PATH SMALL
#define FEW 20
#define TOO_MANY 800 /* for 512 slots */
#define MOST_LIMITS 3

typedef struct scenario {
  const char *rule;
  int others;          /* keys besides the writer's */
  bool others_expired; /* they were last used two windows ago */
  int64_t used_ago;    /* when the writer's key took 5 units, or -1 */
  bool supplied_clock; /* which takes the general path, even for one limit */
  bool after_a_crash;  /* the writer finds another's write pending */
  bool after_a_reboot; /* and is killed while it opens the store */
  bool evicts;
} scenario;

/* What each limit says of each key. The writer's key is last. */
typedef struct view {
  tidegate_figures figures[TOO_MANY + 1][MOST_LIMITS];
} view;

static int64_t now;

static void charge(const char *rule, const char *key, int64_t cost, int64_t instant) {
  tidegate_limiter *limiter = limiter_on(URL, rule, &instant);
  tidegate_result result;
  assert_int_equal(tidegate_acquire(limiter, key, strlen(key), cost, &result), TIDEGATE_OK);
  assert_true(result.allowed);
  tidegate_limiter_close(limiter);
}

static const unsigned char *map_file(void) {
  int file = open(PATH, O_RDONLY);
  void *bytes = mmap(NULL, SMALL_BYTES, PROT_READ, MAP_SHARED, file, 0);
  assert_true(bytes != MAP_FAILED);
  close(file);
  return bytes;
}

static size_t pending_at(size_t group) {
  return AT_GROUPS + group * GROUP_BYTES + IN_GROUP_PENDING;
}

static bool is_write_pending(const unsigned char *file) {
  for (size_t group = 0; group < SMALL_GROUPS; group++)
    if (file[pending_at(group)] || file[pending_at(group) + 1])
      return true;
  return false;
}

static pid_t start(const scenario *plan) {
  return writer_start(URL, plan->rule, plan->supplied_clock ? now : 0);
}

static void run_to(pid_t writer, long system_call) {
  for (long call = -1; call != system_call;)
    assert_true(writer_run_to_system_call(writer, &call));
}

/* Returns the file, mapped. */
static const unsigned char *prepare(const scenario *plan) {
  now = time(NULL) * TIDEGATE_SECOND;
  for (int i = 0; i < plan->others; i++)
    charge(plan->rule, numbered_key(i), 3 + i % 8, plan->others_expired ? now - 2 * WINDOW : now);
  if (plan->used_ago >= 0)
    charge(plan->rule, WRITER_KEY, 5, now - plan->used_ago);
  const unsigned char *file = map_file();
  if (plan->after_a_crash) {
    pid_t writer = start(plan);
    writer_finish_stage(writer);
    while (!is_write_pending(file))
      assert_true(writer_run_to_change(writer, file));
    child_kill(writer);
  }
  if (plan->after_a_reboot)
    file_age_by_a_boot(PATH);
  return file;
}

/* Closes `survivor`. */
static void look(const scenario *plan, tidegate_limiter *survivor, view *seen) {
  memset(seen, 0, sizeof *seen);
  for (int i = 0; i <= plan->others; i++) {
    const char *key = i < plan->others ? numbered_key(i) : WRITER_KEY;
    tidegate_item item = {survivor, key, strlen(key), 0};
    tidegate_call call = {.size = sizeof call,
                          .operation = TIDEGATE_PEEK,
                          .items = &item,
                          .count = 1,
                          .figures = seen->figures[i]};
    tidegate_result result;
    assert_int_equal(tidegate_perform(&call, &result, NULL), TIDEGATE_OK);
    assert_false(result.degraded);
  }
  int64_t left = remaining(survivor, WRITER_KEY);
  assert_int_equal(take(survivor, WRITER_KEY, 12), left);
  assert_int_equal(locks_held(PATH), 0);
  tidegate_limiter_close(survivor);
}

static int differences(const view *a, const view *b, const view *c) {
  int count = 0;
  for (size_t key = 0; key <= TOO_MANY; key++)
    for (size_t limit = 0; limit < MOST_LIMITS; limit++) {
      const tidegate_figures *x = &a->figures[key][limit];
      const tidegate_figures *y = &b->figures[key][limit];
      const tidegate_figures *z = &c->figures[key][limit];
      count += (x->remaining != y->remaining || x->reset_after != y->reset_after) &&
               (x->remaining != z->remaining || x->reset_after != z->reset_after);
    }
  return count;
}

/* A request on one limit has happened or not. One on several has, for each entry. */
static bool is_whole(const scenario *plan, const view *seen, const view *before,
                     const view *after) {
  if (strchr(plan->rule, ';'))
    return differences(seen, before, after) == 0;
  return differences(seen, before, before) == 0 || differences(seen, after, after) == 0;
}

/* Kills the writer after `changes`. Returns how many it made. */
static int crash(const scenario *plan, const unsigned char *file, int changes, bool journal,
                 view *seen) {
  tidegate_limiter *survivor = plan->after_a_reboot ? NULL : limiter_on(URL, plan->rule, &now);
  pid_t writer = start(plan);
  if (plan->after_a_reboot)
    run_to(writer, SYS_fcntl); /* nothing is written before the file is locked */
  else
    writer_finish_stage(writer);
  int made = 0;
  while (made < changes && writer_run_to_change(writer, file))
    made++;
  child_kill(writer);
  for (size_t group = 0; !journal && group < SMALL_GROUPS; group++)
    file_patch(PATH, pending_at(group), &(uint16_t){0}, 2);
  look(plan, survivor ? survivor : limiter_on(URL, plan->rule, &now), seen);
  return made;
}

/* Returns at how many crash points the state was neither that before nor that after. */
static int count_torn_states(const scenario *plan, bool journal) {
  static view before, after, seen;
  const unsigned char *file = prepare(plan);
  unsigned char original[SMALL_BYTES];
  memcpy(original, file, sizeof original);
  crash(plan, file, 0, true, &before);
  file_patch(PATH, 0, original, sizeof original);
  int changes = crash(plan, file, INT32_MAX, true, &after);
  assert_true(changes >= 5);

  /* The request reaches its own entries, and one other for each that it evicts. */
  int limits = strchr(plan->rule, ';') ? MOST_LIMITS : 1;
  int reached = plan->after_a_reboot ? 0 : plan->evicts ? 2 * limits : limits;
  assert_int_equal(differences(&after, &before, &before), reached);

  int torn = 0;
  for (int point = 1; point <= changes; point++) {
    file_patch(PATH, 0, original, sizeof original);
    crash(plan, file, point, journal, &seen);
    torn += !is_whole(plan, &seen, &before, &after);
  }
  print_message("%d crash points, %d torn\n", changes, torn);
  munmap((void *)file, SMALL_BYTES);
  return torn;
}

static void every_crash_leaves_a_whole_state(void **state) {
  assert_int_equal(count_torn_states(*state, true), 0);
}

/* Shows that the test above can fail, by erasing what the dead writer had marked as pending. */
static void without_the_journal_a_crash_tears_the_state(void **state) {
  assert_true(count_torn_states(*state, false) > 0);
}

static void a_creator_may_die_at_any_system_call(void **state) {
  (void)state;
  const char *urls[] = {"shared://store" SMALL, URL};
  for (size_t i = 0; i < LENGTH(urls); i++) {
    int point = 0;
    for (bool opening = true; opening; point++) {
      pid_t writer = writer_start(urls[i], FIXED, 0);
      for (int made = 0; opening && made < point; made++)
        opening = writer_run_to_system_call(writer, NULL);
      child_kill(writer);
      tidegate_limiter *limiter = limiter_on(urls[i], FIXED, NULL);
      assert_int_equal(take(limiter, WRITER_KEY, 12), 10);
      tidegate_limiter_close(limiter);
      assert_int_equal(i ? unlink(PATH)
                         : unlink("/dev/shm/tidegate-0/store") || rmdir("/dev/shm/tidegate-0"),
                       0);
    }
    print_message("%d crash points\n", point);
    assert_true(point > 40);
  }
}

static void a_stopped_creator_is_waited_for_only_so_long(void **state) {
  (void)state;
  pid_t writer = writer_start(URL, FIXED, 0);
  run_to(writer, SYS_fallocate);
  assert_refused("shared://" PATH, TIDEGATE_ERR_UNAVAILABLE, "stopped while setting up");
  writer_finish_stage(writer);
  assert_int_equal(stats_of("shared://" PATH).bytes, SMALL_BYTES);
  child_kill(writer);
}

/* The kernel's own account, beside that of the wrappers in tests/failure. */
static void a_request_on_a_known_key_makes_no_system_call(void **state) {
  (void)state;
  const char *rules[] = {BUCKET, SEVERAL};
  for (size_t i = 0; i < LENGTH(rules); i++) {
    charge(rules[i], WRITER_KEY, 1, time(NULL) * TIDEGATE_SECOND);
    pid_t writer = writer_start(URL, rules[i], 0);
    writer_finish_stage(writer);
    /* Those of raise, and the clock where the machine cannot read it from user space. */
    for (long call; writer_run_to_system_call(writer, &call);)
      if (call != -1 && call != SYS_getpid && call != SYS_gettid && call != SYS_tgkill &&
          call != SYS_rt_sigprocmask && call != SYS_clock_gettime)
        fail_msg("made system call %ld", call);
    child_kill(writer);
  }
}

/* Stepping is several times faster when the tracer and the writer share a processor. */
static void keep_to_one_processor(void) {
  cpu_set_t processors;
  CPU_ZERO(&processors);
  CPU_SET((size_t)sched_getcpu(), &processors);
  sched_setaffinity(0, sizeof processors, &processors);
}

#define CASE(test, name, ...)                                                                      \
  {                                                                                                \
    name, test, sandbox_set_up, sandbox_tear_down, &(scenario) {                                   \
      __VA_ARGS__                                                                                  \
    }                                                                                              \
  }
#define WHOLE(name, ...) CASE(every_crash_leaves_a_whole_state, name, __VA_ARGS__)
#define TORN(name, ...)                                                                            \
  CASE(without_the_journal_a_crash_tears_the_state, name " without the journal", __VA_ARGS__)

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  keep_to_one_processor();
  const struct CMUnitTest tests[] = {
      WHOLE("update of a bucket", BUCKET, FEW, .used_ago = 0),
      WHOLE("update into a new window", SLIDING, FEW, .used_ago = WINDOW),
      WHOLE("update by the general path", SLIDING, FEW, .used_ago = WINDOW, .supplied_clock = true),
      WHOLE("new entry", FIXED, FEW, .used_ago = -1),
      WHOLE("reuse of an entry", FIXED, TOO_MANY, .others_expired = true, .used_ago = -1),
      WHOLE("eviction", FIXED, TOO_MANY, .used_ago = -1, .evicts = true),
      WHOLE("update of several limits", SEVERAL, FEW, .used_ago = WINDOW, .supplied_clock = true),
      WHOLE("repair after another crash", SLIDING, FEW, .used_ago = WINDOW, .after_a_crash = true),
      WHOLE("recovery after a reboot", SLIDING, FEW, .used_ago = WINDOW, .after_a_crash = true,
            .after_a_reboot = true),
      TORN("update", SLIDING, FEW, .used_ago = WINDOW),
      TORN("eviction", FIXED, TOO_MANY, .used_ago = -1, .evicts = true),
      SANDBOXED(a_creator_may_die_at_any_system_call),
      SANDBOXED(a_stopped_creator_is_waited_for_only_so_long),
      SANDBOXED(a_request_on_a_known_key_makes_no_system_call),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
