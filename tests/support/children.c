#include "support/children.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

pid_t child_start(void) {
  fflush(NULL);
  pid_t child = fork();
  assert_true(child >= 0);
  if (child)
    return child;
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* a failed test leaves no stopped or looping child behind */
#endif
  /* Left to itself, cmocka would catch a failure and run the remaining tests in the child. */
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
  for (size_t i = 0; i < LENGTH(caught); i++)
    signal(caught[i], SIG_DFL);
  return 0;
}

static int await(pid_t child, int options) {
  int status = 0;
  assert_int_equal(waitpid(child, &status, options), child);
  return status;
}

void child_finish(pid_t child) {
  assert_int_equal(await(child, 0), 0);
}

void child_await_stop(pid_t child) {
  int status = await(child, WUNTRACED);
  assert_true(WIFSTOPPED(status));
}

void child_kill(pid_t child) {
  assert_int_equal(kill(child, SIGKILL), 0);
  int status = await(child, 0);
  assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void *common_memory(size_t size) {
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(memory != MAP_FAILED);
  return memory;
}

void line_up(atomic_int *arrived, int count) {
  atomic_fetch_add(arrived, 1);
  while (atomic_load(arrived) < count)
    sched_yield();
}

unsigned draw(uint64_t *seed, unsigned bound) {
  *seed = *seed * UINT64_C(6364136223846793005) + 1;
  return (unsigned)(*seed >> 33) % bound;
}
