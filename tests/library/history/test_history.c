/* Threads and processes call at once, by the real clock, and some serial order must explain what
 * they were told. The conformance tests vouch for the single decisions. */
#include <pthread.h>
#include <sched.h>

#include "library/history/serial.h"
#include "support/children.h"

#define BATCH 5

typedef struct recording {
  tidegate_limiter *limiter;
  tidegate_limiter *flood; /* whose keys keep the table growing */
  atomic_int arrived;
  _Atomic int64_t counter;
  history past;
} recording;

static recording *common;
static const char keys[KEYS] = {'a', 'b', 'c'};

static tidegate_status call_batch(event *events, uint64_t *seed) {
  tidegate_request requests[BATCH];
  tidegate_result results[BATCH];
  for (int i = 0; i < BATCH; i++) {
    unsigned key = draw(seed, KEYS);
    requests[i] = (tidegate_request){&keys[key], 1, 1 + draw(seed, 2)};
    events[i] = (event){.keys = 1U << key, .cost = requests[i].cost};
  }
  tidegate_status status = tidegate_acquire_batch(common->limiter, requests, BATCH, results);
  for (int i = 0; i < BATCH; i++)
    events[i].result = results[i];
  return status;
}

static tidegate_status call_once(event *made, uint64_t *seed) {
  unsigned key = draw(seed, KEYS);
  unsigned other = key + 1; /* items go in the order of their keys, which settles ties */
  *made = (event){.keys = 1U << key, .cost = 1 + draw(seed, 3)};
  tidegate_item items[] = {{common->limiter, &keys[key], 1, made->cost},
                           {common->limiter, keys + other, 1, made->cost}};
  tidegate_call call = {
      .size = sizeof call, .items = items, .count = 1, .charged_at = TIDEGATE_JUST_NOW};
  unsigned kind = draw(seed, 20);
  if (kind < 12)
    return tidegate_acquire(common->limiter, &keys[key], 1, made->cost, &made->result);
  if (kind < 16 && other < KEYS) {
    made->keys |= 1U << other;
    call.count = 2;
  }
  made->operation = call.operation = kind < 15   ? TIDEGATE_ACQUIRE
                                     : kind < 17 ? TIDEGATE_PEEK
                                     : kind < 19 ? TIDEGATE_ADJUST
                                                 : TIDEGATE_RESET;
  if (call.operation == TIDEGATE_ADJUST)
    made->cost = items[0].cost = -made->cost;
  return tidegate_perform(&call, &made->result, NULL);
}

/* A call that fails is left with a result that no order explains. */
static void *make_calls(void *first) {
  event *events = first;
  uint64_t seed = (uint64_t)(events - common->past.events[0]);
  line_up(&common->arrived, CALLERS);
  for (int done = 0; done < EVENTS;) {
    int count = done + BATCH <= EVENTS && draw(&seed, 10) == 0 ? BATCH : 1;
    int64_t began = common->counter++;
    (count == 1 ? call_once : call_batch)(&events[done], &seed);
    int64_t ended = common->counter++;
    for (; count; count--, done++) {
      events[done].began = began;
      events[done].ended = ended;
    }
    for (int i = 0; i < 8; i++)
      tidegate_acquire(common->flood, &(int64_t){began * 8 + i}, 8, 1, &(tidegate_result){0});
    if (draw(&seed, 500) == 0)
      sched_yield();
  }
  return NULL;
}

static void call_from_threads(void) {
  pthread_t threads[CALLERS];
  for (int i = 0; i < CALLERS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, make_calls, common->past.events[i]), 0);
  for (int i = 0; i < CALLERS; i++)
    pthread_join(threads[i], NULL);
}

static int count_overlaps(void) {
  int count = 0;
  for (int caller = 0; caller < CALLERS; caller++)
    for (int i = 0; i < EVENTS; i++)
      count += common->past.events[caller][i].ended > common->past.events[caller][i].began + 1;
  return count;
}

static tidegate_rule record(const char *url, const char *text, void (*call)(void)) {
  tidegate_store_options options = {.size = sizeof options, .isolated = true};
  tidegate_store *store = tidegate_store_open_with(url, &options, NULL);
  common->limiter = tidegate_limiter_open(store, text, NULL, NULL);
  common->flood = tidegate_limiter_open(store, "1/day", NULL, NULL);
  assert_non_null(common->limiter);
  common->arrived = 0;
  call();
  tidegate_rule rule = *tidegate_limiter_rule(common->limiter);
  tidegate_limiter_close(common->limiter);
  tidegate_limiter_close(common->flood);
  tidegate_store_close(store);
  return rule;
}

static void check_histories(const char *url, void (*call)(void)) {
  static const char *const rules[] = {"31/ms token_bucket",   "31/ms leaky_bucket",
                                      "97/ms gcra burst 20",  "30/ms fixed_window",
                                      "30/ms sliding_window", "31/ms; 40/3ms sliding_window"};
  int overlaps = 0;
  /* A busy machine may run the callers one at a time, and then gets more rounds. */
  for (size_t round = 0; round < (overlaps < 5000 ? 8 : 2) * LENGTH(rules); round++) {
    tidegate_rule rule = record(url, rules[round % LENGTH(rules)], call);
    if (!is_serial(&common->past, &rule))
      fail_msg("no order explains the history under %s", rules[round % LENGTH(rules)]);
    overlaps += count_overlaps();
  }
  print_message("%d calls overlapped another\n", overlaps);
}

static void threads_on_a_memory_store(void **state) {
  (void)state;
  check_histories("memory://", call_from_threads);
}

#ifndef TIDEGATE_PORTABLE
#define SHARED "shared://history?timeout=30s"

static void call_from_processes(void) {
  pid_t children[CALLERS];
  for (int i = 0; i < CALLERS; i++)
    if (!(children[i] = child_start())) {
      make_calls(common->past.events[i]);
      _exit(0);
    }
  for (int i = 0; i < CALLERS; i++)
    child_finish(children[i]);
}

static void threads_on_a_shared_store(void **state) {
  (void)state;
  check_histories(SHARED, call_from_threads);
}

static void processes_on_a_shared_store(void **state) {
  (void)state;
  check_histories(SHARED, call_from_processes);
}
#endif

static void call_one_after_another(void) {
  common->arrived = CALLERS;
  for (int i = 0; i < CALLERS; i++)
    make_calls(common->past.events[i]);
}

static void the_search_can_fail(void **state) {
  (void)state;
  tidegate_rule rule = record("memory://", "30/day", call_one_after_another);
  assert_true(is_serial(&common->past, &rule));
  /* A lost update: a second caller is given the very units that the first was. */
  common->past.events[1][0] = common->past.events[0][0];
  assert_true(common->past.events[0][0].operation == TIDEGATE_ACQUIRE);
  assert_false(is_serial(&common->past, &rule));
}

int main(void) {
  common = common_memory(sizeof *common);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_on_a_memory_store),
#ifndef TIDEGATE_PORTABLE
      cmocka_unit_test(threads_on_a_shared_store),
      cmocka_unit_test(processes_on_a_shared_store),
#endif
      cmocka_unit_test(the_search_can_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
