#include "os/quick_clock.h"
#include "support/stage.h"

/* A machine whose counter and real clock the test drives. */
typedef struct machine {
  tg_quick_clock clock;
  uint64_t counter;
  uint64_t nanoseconds;
  uint64_t ticks_in_10ns;
  int quick_readings;
} machine;

static void pass(machine *self, int64_t nanoseconds) {
  self->nanoseconds += (uint64_t)nanoseconds / 10 * 10;
  self->counter += (uint64_t)nanoseconds / 10 * self->ticks_in_10ns;
}

/* How far ahead of the real clock a reading is. The thread may be interrupted around a real one. */
static int64_t error_of_reading(machine *self, uint64_t *seed) {
  int64_t now;
  if (tg_quick_clock_get(&self->clock, self->counter, &now)) {
    self->quick_readings++;
    return now - (int64_t)self->nanoseconds / 1000;
  }
  uint64_t before = self->counter;
  pass(self, random_below(seed, 50) ? 20 : random_below(seed, 50000));
  uint64_t nanoseconds = self->nanoseconds;
  pass(self, random_below(seed, 50) ? 20 : random_below(seed, 50000));
  tg_quick_clock_set(&self->clock, before, nanoseconds, self->counter);
  return 0;
}

TEST(a_sound_counter_is_never_ahead_and_hardly_behind) {
  for (uint64_t seed = 0, speed = 10; speed <= 50; speed += 8) {
    machine self = {.nanoseconds = 123456789, .ticks_in_10ns = speed};
    for (int i = 0; i < 100000; i++) {
      pass(&self, random_below(&seed, 1000) ? random_below(&seed, 3000) : 1000000);
      assert_in_range(-error_of_reading(&self, &seed), 0, 3);
    }
    assert_true(self.quick_readings > 50000);
  }
}

TEST(a_counter_that_jumps_or_changes_speed_is_off_by_a_span_at_most) {
  machine self = {.ticks_in_10ns = 26};
  uint64_t seed = 1;
  for (int i = 0; i < 500000; i++) {
    pass(&self, random_below(&seed, 3000));
    if (random_below(&seed, 500) == 0)
      self.ticks_in_10ns = 10 + (uint64_t)random_below(&seed, 40);
    if (random_below(&seed, 500) == 0)
      self.counter += (uint64_t)random_below(&seed, INT64_C(1) << random_below(&seed, 62));
    assert_in_range(llabs(error_of_reading(&self, &seed)), 0, TG_QUICK_ERROR);
  }
}

TEST(a_slow_counter_is_not_used) {
  machine self = {.ticks_in_10ns = 9};
  uint64_t seed = 1;
  for (int i = 0; i < 10000; i++) {
    pass(&self, 1000);
    error_of_reading(&self, &seed);
  }
  assert_int_equal(self.quick_readings, 0);
}

TEST(the_hot_path_keeps_the_time_of_the_general_one) {
  stage_open_live("");
  tidegate_limiter *limiter = limiter_for("1000/ms");
  for (int i = 0; i < 100000; i++) {
    int64_t before = peek(limiter, "other", 0).now;
    int64_t now = acquire(limiter, "k", 1).now;
    assert_in_range(now, before - TG_QUICK_ERROR, peek(limiter, "other", 0).now + TG_QUICK_ERROR);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_sound_counter_is_never_ahead_and_hardly_behind),
      cmocka_unit_test(a_counter_that_jumps_or_changes_speed_is_off_by_a_span_at_most),
      cmocka_unit_test(a_slow_counter_is_not_used),
      cmocka_unit_test(the_hot_path_keeps_the_time_of_the_general_one)};
  return cmocka_run_group_tests(tests, NULL, stage_close);
}
