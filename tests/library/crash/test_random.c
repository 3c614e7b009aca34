/* SIGKILL at random moments, while other writers go on. */
#include "support/children.h"
#include "support/sandbox.h"
#include "support/store_files.h"

#define KILLS 1000
#define WRITERS 2
#define BYSTANDERS 100
#define URL "shared://store" SMALL

/* The writers move on to a new key under this rule every ten kills. */
#define SCARCE "50/366d"
#define SCARCE_COUNT 50
#define SCARCE_KEYS 100
/* Its key starts half used, so that the flood never evicts it. */
#define AMPLE "1000000000000/366d fixed_window; 1000000000000/366d sliding_window"
#define AMPLE_START (TIDEGATE_MAX_COUNT / 2)
#define FLOOD "1000000/366d"

/* What the writers were told. A writer counts a request only after it returns. */
typedef struct tally {
  atomic_int scarce_key;
  atomic_int scarce[SCARCE_KEYS];
  _Atomic int64_t ample;
  atomic_int flood;
  atomic_int started[WRITERS];
} tally;

typedef struct limiters {
  tidegate_limiter *scarce, *ample, *flood;
} limiters;

static limiters open_limiters(void) {
  tidegate_store_options options = {.size = sizeof options, .one_shot = true};
  tidegate_store *store = tidegate_store_open_with(URL, &options, NULL);
  limiters opened = {tidegate_limiter_open(store, SCARCE, NULL, NULL),
                     tidegate_limiter_open(store, AMPLE, NULL, NULL),
                     tidegate_limiter_open(store, FLOOD, NULL, NULL)};
  tidegate_store_close(store);
  return opened;
}

static _Noreturn void write_for_ever(limiters use, tally *told, int index) {
  for (;;) {
    int key = told->scarce_key;
    told->scarce[key] += take(use.scarce, numbered_key(key), 1);
    told->ample += take(use.ample, "ample", 1);
    assert_int_equal(take(use.flood, numbered_key(told->flood++), 1), 1);
    told->started[index] = 1;
  }
}

/* Half of the writers inherit their handle, and half open their own. */
static pid_t start_writer(limiters inherited, tally *told, int index, uint64_t *seed) {
  bool inherits = draw(seed, 2);
  told->started[index] = 0;
  pid_t writer = child_start();
  if (!writer)
    write_for_ever(inherits ? inherited : open_limiters(), told, index);
  for (int waited = 0; !told->started[index]; waited++) {
    assert_true(waited < 600000);
    usleep(50);
  }
  return writer;
}

static void a_thousand_kills_admit_nothing_over_the_limit(void **state) {
  (void)state;
  limiters own = open_limiters();
  tidegate_result result;
  tidegate_acquire(own.ample, "ample", 5, AMPLE_START, &result);
  for (int i = 0; i < BYSTANDERS; i++)
    take(own.scarce, numbered_key(-1 - i), 10 + i % 41);

  tally *told = common_memory(sizeof *told);
  uint64_t seed = 1;
  pid_t writers[WRITERS];
  for (int i = 0; i < WRITERS; i++)
    writers[i] = start_writer(own, told, i, &seed);
  for (int kills = 0; kills < KILLS - WRITERS; kills++) {
    usleep(draw(&seed, 200));
    int victim = (int)draw(&seed, WRITERS);
    told->scarce_key = kills / (KILLS / SCARCE_KEYS);
    child_kill(writers[victim]);
    writers[victim] = start_writer(own, told, victim, &seed);
  }
  for (int i = 0; i < WRITERS; i++)
    child_kill(writers[i]);

  /* Each death may have charged one request that nobody was told of, and no more. */
  int64_t ample = TIDEGATE_MAX_COUNT - AMPLE_START - remaining(own.ample, "ample");
  assert_in_range(ample - told->ample, 0, KILLS);
  int64_t untold = ample - told->ample;
  for (int key = 0; key < SCARCE_KEYS; key++) {
    int admitted = told->scarce[key] + take(own.scarce, numbered_key(key), SCARCE_COUNT + 1);
    assert_in_range(admitted, 0, SCARCE_COUNT);
    untold += SCARCE_COUNT - admitted;
  }
  print_message("%d keys, and %d requests charged to the dead\n", told->flood, (int)untold);
  assert_in_range(untold, 0, KILLS);
  for (int i = 0; i < BYSTANDERS; i++)
    assert_int_equal(remaining(own.scarce, numbered_key(-1 - i)), 40 - i % 41);
  assert_true(stats_of(URL).evictions > 0);
  tidegate_limiter_close(own.scarce);
  tidegate_limiter_close(own.ample);
  tidegate_limiter_close(own.flood);
}

int main(int argc, char **argv) {
  (void)argc;
  sandbox_enter(argv);
  const struct CMUnitTest tests[] = {SANDBOXED(a_thousand_kills_admit_nothing_over_the_limit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
