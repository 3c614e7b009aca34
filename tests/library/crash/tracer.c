#include "library/crash/tracer.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "support/children.h"

static bool run(pid_t writer, enum __ptrace_request how) {
  assert_int_equal(ptrace(how, writer, NULL, NULL), 0);
  int status = 0;
  assert_int_equal(waitpid(writer, &status, 0), writer);
  assert_true(WIFSTOPPED(status));
  if (WSTOPSIG(status) == SIGSTOP)
    return false;
  assert_int_equal(WSTOPSIG(status) & 0x7f, SIGTRAP);
  return true;
}

pid_t writer_start(const char *url, const char *rule, const char *key, int64_t cost, int64_t now,
                   int64_t charged_at) {
  char numbers[3][24];
  for (int i = 0; i < 3; i++)
    snprintf(numbers[i], sizeof *numbers, "%" PRId64, (int64_t[]){cost, now, charged_at}[i]);
  pid_t writer = child_start();
  if (!writer) {
    assert_int_equal(ptrace(PTRACE_TRACEME, 0, NULL, NULL), 0);
    _exit(execl(WRITER, WRITER, url, rule, key, numbers[0], numbers[1], numbers[2], (char *)NULL));
  }
  child_await_stop(writer);
  assert_int_equal(ptrace(PTRACE_SETOPTIONS, writer, NULL, (long)PTRACE_O_TRACESYSGOOD), 0);
  writer_finish_stage(writer);
  return writer;
}

void writer_finish_stage(pid_t writer) {
  assert_false(run(writer, PTRACE_CONT));
}

bool writer_run_to_change(pid_t writer, const void *file, size_t size) {
  static char before[1 << 18];
  assert_true(size <= sizeof before);
  memcpy(before, file, size);
  while (run(writer, PTRACE_SINGLESTEP))
    if (memcmp(file, before, size) != 0)
      return true;
  return false;
}

bool writer_run_to_system_call(pid_t writer, long *entered) {
  if (!run(writer, PTRACE_SYSCALL))
    return false;
  struct __ptrace_syscall_info call = {0};
  assert_true(ptrace(PTRACE_GET_SYSCALL_INFO, writer, sizeof call, &call) > 0);
  if (entered)
    *entered = call.op == PTRACE_SYSCALL_INFO_ENTRY ? (long)call.entry.nr : -1;
  return true;
}
