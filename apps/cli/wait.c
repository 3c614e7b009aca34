/* Waiting for a turn in a way that a signal can end. */
#include "cli/target.h"

#include <math.h>
#include <signal.h>
#include <sys/select.h>
#include <unistd.h>

#include "common/format.h"
#include "common/message.h"

/* The system's timers stand still while the machine is suspended, and the store's clock does not.
 * This bounds how late that can make a turn. */
#define LONGEST_SLEEP (10 * TIDEGATE_SECOND)

#define HAND_BACK_PATIENCE (TIDEGATE_SECOND / 2)
#define HAND_BACK_PAUSE 1000

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
#define ENDING_SIGNALS (sizeof ending_signals / sizeof *ending_signals)

static volatile sig_atomic_t caught;

static void note_signal(int number) {
  caught = number;
}

/* May end early. `mask` is the signal mask for that time, unless it is NULL. */
static void doze(int64_t duration, const sigset_t *mask) {
  if (duration > LONGEST_SLEEP)
    duration = LONGEST_SLEEP;
  struct timespec span = {duration / TIDEGATE_SECOND, duration % TIDEGATE_SECOND * 1000};
  pselect(0, NULL, NULL, NULL, &span, mask);
}

void cli_sleep_until(int64_t instant) {
  for (int64_t now; (now = tidegate_steady_now()) < instant;)
    doze(instant - now, NULL);
}

/* A signal that was ignored from the start, as under nohup, stays ignored. */
static void doze_catching_signals(int64_t duration, const sigset_t *mask) {
  struct sigaction catching = {.sa_handler = note_signal}, previous[ENDING_SIGNALS];
  sigemptyset(&catching.sa_mask);
  for (size_t i = 0; i < ENDING_SIGNALS; i++) {
    sigaction(ending_signals[i], NULL, &previous[i]);
    if (previous[i].sa_handler != SIG_IGN)
      sigaction(ending_signals[i], &catching, NULL);
  }
  doze(duration, mask);
  for (size_t i = 0; i < ENDING_SIGNALS; i++)
    sigaction(ending_signals[i], &previous[i], NULL);
}

/* About how many requests like the target's it takes to put off a key's reset by `span`. */
static double turns_in(const cli_target *target, double span) {
  const tidegate_rule *rule = tidegate_limiter_rule(target->item.limiter);
  double rate = INFINITY;
  for (const tidegate_limit *limit = rule->limits; limit < rule->limits + rule->count; limit++)
    if (limit->algorithm < TIDEGATE_CAP && (double)limit->count / (double)limit->window < rate)
      rate = (double)limit->count / (double)limit->window;
  return span * rate / (double)target->item.cost;
}

static double reset_at(const tidegate_result *result) {
  return (double)result->now + (double)result->reset_after;
}

/* Only the last turn booked can go back. Ctrl-C reaches all the jobs of `xargs -P` at once and in
 * no order, so each keeps trying for as long as those behind it are leaving. One with many behind
 * it tries seldom, or hundreds of them would starve the only one that can go. `result` comes in as
 * the booking's. */
static bool hand_back(const cli_target *target, tidegate_call call, tidegate_result *result) {
  const tidegate_turn turn = *call.turn;
  double own_reset = reset_at(result), last_reset = INFINITY;
  int64_t deadline = 0;
  while (cli_target_perform(target, call, result)) {
    if (result->allowed || result->degraded)
      return true;
    if (reset_at(result) < last_reset) {
      last_reset = reset_at(result);
      deadline = tidegate_steady_now() + HAND_BACK_PATIENCE;
    } else if (tidegate_steady_now() > deadline) {
      return true;
    }
    double behind = turns_in(target, last_reset - own_reset);
    doze(HAND_BACK_PAUSE * (behind < 1 ? 1 : behind < 100 ? (int64_t)behind : 100), NULL);
    *call.turn = turn;
  }
  return false;
}

static bool drive(const cli_target *target, tidegate_waiter *waiter, const sigset_t *mask,
                  bool announce, tidegate_result *result) {
  bool failed = false;
  for (;;) {
    tidegate_step step = tidegate_waiter_next(waiter, tidegate_steady_now());
    if (step.kind == TIDEGATE_STEP_DONE) {
      if (failed || caught)
        return false;
      *result = *step.result;
      return true;
    }
    if (step.kind == TIDEGATE_STEP_CALL) {
      bool answered = step.call->operation == TIDEGATE_HAND_BACK
                          ? hand_back(target, *step.call, result)
                          : cli_target_perform(target, *step.call, result);
      failed |= !answered;
      tidegate_waiter_report(waiter, answered ? result : NULL, tidegate_steady_now());
      continue;
    }
    if (announce && step.sleep >= TIDEGATE_SECOND && isatty(STDERR_FILENO))
      app_say("waiting %s for a turn", app_duration(step.sleep).text);
    announce = false;
    doze_catching_signals(step.sleep, mask);
    if (caught)
      tidegate_waiter_give_up(waiter);
  }
}

/* The process has no other waiter that could wake this one. */
static void never_woken(void *context) {
  (void)context;
}

bool cli_wait(const cli_target *target, int64_t timeout, bool announce, tidegate_permit *permit,
              tidegate_result *result) {
  tidegate_waiter_options options = {
      .size = sizeof options, .timeout = timeout, .wake = never_woken, .permit = permit};
  tidegate_error error;
  tidegate_waiter *waiter =
      tidegate_waiter_open(&target->item, 1, &options, tidegate_steady_now(), &error);
  if (!waiter) {
    cli_say_failure(&error);
    return false;
  }

  /* Held back except while asleep, so that none falls between the booking and the sleep. */
  sigset_t ending, mask;
  sigemptyset(&ending);
  for (size_t i = 0; i < ENDING_SIGNALS; i++)
    sigaddset(&ending, ending_signals[i]);
  sigprocmask(SIG_BLOCK, &ending, &mask);
  bool answered = drive(target, waiter, &mask, announce, result);
  tidegate_waiter_close(waiter);
  if (permit && permit->id) {
    doze_catching_signals(0, &mask);
    if (caught)
      cli_target_perform(target, (tidegate_call){.operation = TIDEGATE_RELEASE, .permit = permit},
                         result);
  }
  sigprocmask(SIG_SETMASK, &mask, NULL);

  if (caught) {
    raise(caught);
    /* A container's first process is immune to signals that it does not handle. */
    _exit(128 + caught);
  }
  return answered;
}
