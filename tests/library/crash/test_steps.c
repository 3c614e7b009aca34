/* Steps a writer through a request, and after each change that it makes to the file, takes up a
 * copy. A copy has none of the locks, so to its user the writer died there. Between two changes the
 * file is the same, so that covers a death at any instruction. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "library/crash/tracer.h"
#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define WINDOW (366 * INT64_C(86400) * TIDEGATE_SECOND)
#define BUCKET "11/366d"
#define FIXED "10/366d fixed_window"
#define SLIDING "10/366d sliding_window"
#define ROLLING "10/366d rolling_window"
#define SEVERAL BUCKET "; " FIXED "; " SLIDING

#define PATH "/dev/shm/store"
#define COPY "/dev/shm/copy"
#define URL "shared://" PATH SMALL
#define GROWING "shared://" PATH "?max_memory=8MiB&timeout=30s"
#define FEW 20
#define TOO_MANY 800 /* for 512 slots */
#define MOST_KEYS 80000
#define MOST_LIMITS 3

typedef struct scenario {
  const char *rule;
  int others;          /* keys besides the writer's, which is numbered after them */
  bool others_expired; /* they were last used two windows ago */
  int64_t used_ago;    /* when the writer's key took 5 units, or -1 */
  int charges;         /* of one unit, that each key has had a second apart, instead */
  int64_t refund;      /* the writer gives back this many units of the first of those */
  bool after_a_crash;  /* the writer finds another's write pending */
  bool after_a_reboot; /* and dies while it opens the store */
  bool evicts;
  bool from_version_1; /* the file is the fixture, and the writer's key is its last */
  /* Instead of `others`: as many as leave it to the writer to raise this word of the table's
   * header. */
  size_t raises;
  uint32_t to; /* past this, if not 0 */
} scenario;

/* What each limit says of each key. */
typedef struct view {
  struct {
    int64_t remaining, reset_after;
  } figures[MOST_KEYS][MOST_LIMITS];
} view;

static int64_t now;
static int others;
static unsigned char file[8 << 20];

static const char *url_of(const scenario *plan) {
  return plan->raises ? GROWING : URL;
}

static void charge(tidegate_limiter *limiter, int key, int64_t cost) {
  tidegate_result result;
  assert_int_equal(
      tidegate_acquire(limiter, numbered_key(key), strlen(numbered_key(key)), cost, &result),
      TIDEGATE_OK);
  assert_true(result.allowed);
}

static void fill(const scenario *plan, tidegate_limiter *limiter, int64_t *instant, int key) {
  *instant = plan->others_expired ? now - 2 * WINDOW : now;
  if (!plan->charges)
    charge(limiter, key, 3 + key % 8);
  for (int i = 0; i < plan->charges; i++) {
    *instant = now - (plan->charges - i) * TIDEGATE_SECOND;
    charge(limiter, key, 1);
  }
}

static const unsigned char *map_file(void) {
  int descriptor = open(PATH, O_RDONLY);
  void *bytes = mmap(NULL, sizeof file, PROT_READ, MAP_SHARED, descriptor, 0);
  assert_true(bytes != MAP_FAILED);
  close(descriptor);
  return bytes;
}

/* Fills a store until the word rises, and then goes back to the empty file, with its secret. */
static int count_keys_before_the_rise(const scenario *plan) {
  int64_t instant;
  tidegate_limiter *limiter = limiter_on(GROWING, plan->rule, &instant);
  size_t size = file_read(PATH, file, sizeof file);
  const unsigned char *mapped = map_file();
  const volatile uint32_t *word = (const uint32_t *)(mapped + AT_TABLE + plan->raises);
  int keys = 0;
  for (uint32_t first = plan->to ? plan->to : *word; *word <= first; keys++)
    fill(plan, limiter, &instant, keys);
  munmap((void *)mapped, sizeof file);
  tidegate_limiter_close(limiter);
  file_write(PATH, file, size);
  return keys - 1;
}

static size_t pending_at(size_t group) {
  return AT_GROUPS + group * GROUP_BYTES + IN_GROUP_PENDING;
}

static pid_t start(const scenario *plan) {
  int64_t cost = plan->refund ? -plan->refund : plan->charges ? 1 : 2;
  return writer_start(url_of(plan), plan->rule, numbered_key(others), cost, now,
                      now - plan->charges * TIDEGATE_SECOND);
}

static void leave_a_write_pending(const scenario *plan) {
  const unsigned char *mapped = map_file();
  pid_t writer = start(plan);
  writer_finish_stage(writer);
  while (!mapped[pending_at(0)] && !mapped[pending_at(0) + 1] && !mapped[pending_at(1)] &&
         !mapped[pending_at(1) + 1])
    assert_true(writer_run_to_change(writer, mapped, SMALL_BYTES));
  child_kill(writer);
  munmap((void *)mapped, sizeof file);
}

static void prepare(const scenario *plan) {
  now = plan->from_version_1 ? FIXTURE_TIME : time(NULL) * TIDEGATE_SECOND;
  others = plan->from_version_1 ? FIXTURE_KEYS
           : plan->raises       ? count_keys_before_the_rise(plan)
                                : plan->others;
  assert_true(others < MOST_KEYS);
  if (plan->from_version_1)
    file_copy_fixture(PATH);
  int64_t instant;
  tidegate_limiter *limiter = limiter_on(url_of(plan), plan->rule, &instant);
  for (int i = 0; !plan->from_version_1 && i < others + (plan->charges && !plan->raises); i++)
    fill(plan, limiter, &instant, i);
  instant = now - plan->used_ago;
  if (plan->used_ago >= 0)
    charge(limiter, others, 5);
  tidegate_limiter_close(limiter);
  if (plan->after_a_crash)
    leave_a_write_pending(plan);
  if (plan->after_a_reboot)
    file_age_by_a_boot(PATH);
}

static void read_figures(tidegate_limiter *limiter, view *seen) {
  for (int i = 0; i <= others; i++) {
    tidegate_figures figures[MOST_LIMITS] = {0};
    tidegate_item item = {limiter, numbered_key(i), strlen(numbered_key(i)), 0};
    tidegate_call call = {.size = sizeof call,
                          .operation = TIDEGATE_PEEK,
                          .items = &item,
                          .count = 1,
                          .figures = figures};
    tidegate_result result;
    if (tidegate_perform(&call, &result, NULL) != TIDEGATE_OK || result.degraded)
      fail_msg("key %d cannot be read", i);
    for (size_t limit = 0; limit < MOST_LIMITS; limit++) {
      seen->figures[i][limit].remaining = figures[limit].remaining;
      seen->figures[i][limit].reset_after = figures[limit].reset_after;
    }
  }
}

/* The entries in `a` that are as in neither `b` nor `c`. */
static int differences(const view *a, const view *b, const view *c) {
  int count = 0;
  for (int key = 0; key <= others; key++)
    for (size_t limit = 0; limit < MOST_LIMITS; limit++)
      count += memcmp(&a->figures[key][limit], &b->figures[key][limit], sizeof **a->figures) != 0 &&
               memcmp(&a->figures[key][limit], &c->figures[key][limit], sizeof **a->figures) != 0;
  return count;
}

/* Takes up the file as it is now. A table that was growing must be able to go on doing so. */
static void look(const scenario *plan, bool journal, bool goes_on, view *seen) {
  file_write(COPY, file, file_read(PATH, file, sizeof file));
  for (size_t group = 0; !journal && group < SMALL_GROUPS; group++)
    file_patch(COPY, pending_at(group), &(uint16_t){0}, 2);
  tidegate_limiter *survivor = limiter_on("shared://" COPY, plan->rule, &now);
  for (int i = 1; goes_on && i <= others / 2; i++)
    charge(survivor, -i, 1);
  read_figures(survivor, seen);
  int64_t left = remaining(survivor, numbered_key(others));
  assert_int_equal(take(survivor, numbered_key(others), (int)left + 2), left);
  tidegate_limiter_close(survivor);
}

static void run_to(pid_t writer, long system_call) {
  for (long call = -1; call != system_call;)
    assert_true(writer_run_to_system_call(writer, &call));
}

/* Returns at how many crash points some entry was neither as before nor as after. */
static int count_torn_states(const scenario *plan, bool journal) {
  static view before, after, seen;
  static unsigned char original[sizeof file];
  prepare(plan);
  size_t size = file_read(PATH, original, sizeof original);
  look(plan, true, false, &before);
  pid_t writer = start(plan);
  writer_finish_stage(writer);
  if (!plan->after_a_reboot)
    writer_finish_stage(writer);
  child_kill(writer);
  look(plan, true, false, &after);
  /* The request reaches its own entries, and one other for each that it evicts. */
  int limits = strchr(plan->rule, ';') ? MOST_LIMITS : 1;
  assert_int_equal(differences(&after, &before, &before), plan->after_a_reboot ? 0
                                                          : plan->evicts       ? 2 * limits
                                                                               : limits);

  file_write(PATH, original, size);
  const unsigned char *mapped = map_file();
  writer = start(plan);
  if (plan->after_a_reboot)
    run_to(writer, SYS_fcntl); /* nothing is written before the file is locked */
  else
    writer_finish_stage(writer);
  /* In a large table only the header is watched, since the rest would take minutes. */
  size_t watched = plan->to ? AT_TABLE + IN_TABLE_CLASSES : size / 8 * 8;
  int points = 0, torn = 0;
  for (; writer_run_to_change(writer, mapped, watched); points++) {
    look(plan, journal, plan->raises && (plan->to || points % 8 == 0), &seen);
    torn += differences(&seen, &before, &after) > 0;
  }
  child_kill(writer);
  munmap((void *)mapped, sizeof file);
  print_message("%d crash points, %d torn\n", points, torn);
  assert_true(points >= 5);
  return torn;
}

static void every_crash_leaves_a_whole_state(void **state) {
  assert_int_equal(count_torn_states(*state, true), 0);
}

/* Shows that the test above can fail, by erasing what the dead writer had marked as pending. */
static void without_the_journal_a_crash_tears_the_state(void **state) {
  assert_true(count_torn_states(*state, false) > 0);
}

/* Returns whether it was still opening the store. */
static bool kill_opener_after(const char *url, int system_calls) {
  pid_t writer = writer_start(url, FIXED, "key", 1, 0, 0);
  bool opening = true;
  for (int made = 0; opening && made < system_calls; made++)
    opening = writer_run_to_system_call(writer, NULL);
  child_kill(writer);
  return opening;
}

static void a_creator_may_die_at_any_system_call(void **state) {
  (void)state;
  const char *urls[] = {"shared://store" SMALL, URL};
  for (size_t i = 0; i < LENGTH(urls); i++) {
    int point = 0;
    for (bool opening = true; opening; point++) {
      opening = kill_opener_after(urls[i], point);
      tidegate_limiter *limiter = limiter_on(urls[i], FIXED, NULL);
      assert_int_equal(take(limiter, "key", 12), 10);
      tidegate_limiter_close(limiter);
      assert_int_equal(i ? unlink(PATH)
                         : unlink("/dev/shm/tidegate-0/store") || rmdir("/dev/shm/tidegate-0"),
                       0);
    }
    print_message("%d crash points\n", point);
    assert_true(point > 40);
  }
}

static void an_upgrade_may_die_at_any_system_call(void **state) {
  (void)state;
  int point = 0;
  for (bool opening = true; opening; point++) {
    file_copy_fixture(PATH);
    opening = kill_opener_after(URL, point);
    assert_fixture_is_whole("shared://" PATH);
  }
  print_message("%d crash points\n", point);
  assert_true(point > 40);
}

static void a_stopped_creator_is_waited_for_only_so_long(void **state) {
  (void)state;
  pid_t writer = writer_start(URL, FIXED, "key", 1, 0, 0);
  run_to(writer, SYS_fallocate);
  assert_refused("shared://" PATH, TIDEGATE_ERR_UNAVAILABLE, "stopped while setting up");
  writer_finish_stage(writer);
  assert_int_equal(stats_of("shared://" PATH).bytes, SMALL_BYTES - AT_TABLE);
  child_kill(writer);
}

/* The kernel's own account, beside that of the wrappers in tests/library/failure. */
static void a_request_on_a_known_key_makes_no_system_call(void **state) {
  (void)state;
  const char *rules[] = {BUCKET, SEVERAL, ROLLING};
  for (size_t i = 0; i < LENGTH(rules); i++) {
    tidegate_limiter *limiter = limiter_on(URL, rules[i], NULL);
    take(limiter, "key", 1);
    tidegate_limiter_close(limiter);
    pid_t writer = writer_start(URL, rules[i], "key", 1, 0, 0);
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
      .rule = __VA_ARGS__                                                                          \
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
      WHOLE("new entry", FIXED, FEW, .used_ago = -1),
      WHOLE("reuse of an entry", FIXED, TOO_MANY, .others_expired = true, .used_ago = -1),
      WHOLE("eviction", FIXED, TOO_MANY, .used_ago = -1, .evicts = true),
      WHOLE("update of several limits", SEVERAL, FEW, .used_ago = WINDOW),
      WHOLE("first record of a list", ROLLING, FEW, .used_ago = -1, .charges = 1),
      WHOLE("later record", ROLLING, FEW, .used_ago = -1, .charges = 2),
      WHOLE("list that outgrows its room", ROLLING, FEW, .used_ago = -1, .charges = 3),
      WHOLE("refund within a list", ROLLING, FEW, .used_ago = -1, .charges = 5, .refund = 1),
      WHOLE("split", FIXED, .used_ago = -1, .raises = IN_TABLE_TOP),
      WHOLE("new level of the directory", FIXED, .used_ago = -1, .raises = IN_TABLE_DEPTH, .to = 4),
      WHOLE("carrying over from version 1", "1000/hour", .used_ago = -1, .from_version_1 = true),
      WHOLE("repair after another crash", SLIDING, FEW, .used_ago = WINDOW, .after_a_crash = true),
      WHOLE("recovery after a reboot", SLIDING, FEW, .used_ago = WINDOW, .after_a_crash = true,
            .after_a_reboot = true),
      TORN("update", SLIDING, FEW, .used_ago = WINDOW),
      TORN("rebuild", ROLLING, FEW, .used_ago = -1, .charges = 1),
      SANDBOXED(a_creator_may_die_at_any_system_call),
      SANDBOXED(an_upgrade_may_die_at_any_system_call),
      SANDBOXED(a_stopped_creator_is_waited_for_only_so_long),
      SANDBOXED(a_request_on_a_known_key_makes_no_system_call),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
