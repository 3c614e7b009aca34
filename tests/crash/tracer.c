#include "crash/tracer.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "support/children.h"
#include "support/store_files.h"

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

pid_t writer_start(const char *url, const char *rule, int64_t now) {
  char cost[24];
  char instant[24];
  snprintf(cost, sizeof cost, "%d", WRITER_COST);
  snprintf(instant, sizeof instant, "%" PRId64, now);
  pid_t writer = child_start();
  if (!writer) {
    assert_int_equal(ptrace(PTRACE_TRACEME, 0, NULL, NULL), 0);
    _exit(execl(WRITER, WRITER, url, rule, WRITER_KEY, cost, instant, (char *)NULL));
  }
  child_await_stop(writer);
  assert_int_equal(ptrace(PTRACE_SETOPTIONS, writer, NULL, (long)PTRACE_O_TRACESYSGOOD), 0);
  writer_finish_stage(writer);
  return writer;
}

void writer_finish_stage(pid_t writer) {
  assert_false(run(writer, PTRACE_CONT));
}

/* Not memcmp, which the sanitizers slow down. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static bool
differ(const volatile uint64_t *file, const uint64_t *before) {
  for (size_t i = 0; i < SMALL_BYTES / 8; i++)
    if (file[i] != before[i])
      return true;
  return false;
}

bool writer_run_to_change(pid_t writer, const void *file) {
  uint64_t before[SMALL_BYTES / 8];
  memcpy(before, file, sizeof before);
  while (run(writer, PTRACE_SINGLESTEP))
    if (differ(file, before))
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
