#include "cli/child.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <tidegate.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#define LAST_SIGNAL 64

static volatile sig_atomic_t child_id, is_told_to_stop;

/* What a terminal sends has reached the child too, but for a hangup, which is for the leader. */
static void pass_on(int number, siginfo_t *info, void *context) {
  (void)context;
  int saved = errno;
  bool is_sent = info->si_code == SI_USER || info->si_code == SI_QUEUE || info->si_code <= 0;
  if (is_sent ? info->si_pid != child_id && info->si_pid != getpid()
              : number == SIGALRM || (number == SIGHUP && getsid(0) == getpid()))
    kill(child_id, number);
  if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
    is_told_to_stop = number != SIGCONT;
  errno = saved;
}

static void catch_all(void) {
  struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO};
  sigfillset(&action.sa_mask);
  for (int number = 1; number <= LAST_SIGNAL; number++)
    sigaction(number, &action, NULL);
}

static int watch(const cli_child *child) {
  sigset_t none;
  sigemptyset(&none);
  int64_t due = tidegate_steady_now() + child->interval;
  for (bool is_stopped = false;;) {
    int status;
    while (waitpid(child_id, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
      if (WIFEXITED(status) || WIFSIGNALED(status))
        return status;
      is_stopped = WIFSTOPPED(status);
    }
    if (is_stopped && is_told_to_stop) { /* a shell sees only this process */
      is_told_to_stop = false;
      raise(SIGSTOP);
    }
    int64_t left = due - tidegate_steady_now();
    if (left > 0) {
      struct timespec span = {left / TIDEGATE_SECOND, left % TIDEGATE_SECOND * 1000};
      pselect(0, NULL, NULL, NULL, &span, &none);
    } else {
      child->tick(child->context);
      due = tidegate_steady_now() + child->interval;
    }
  }
}

int cli_child_run(const cli_child *child) {
  sigset_t all, mask;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &mask);
  /* If this is ignored, the child's status is thrown away. */
  void (*on_child)(int) = signal(SIGCHLD, SIG_DFL);
  pid_t parent = getpid();
  if ((child_id = fork()) < 0)
    return -1;
  if (child_id > 0) {
    catch_all();
    return watch(child);
  }
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  if (getppid() != parent)
    raise(SIGKILL);
  signal(SIGCHLD, on_child);
  sigprocmask(SIG_SETMASK, &mask, NULL);
  _exit(child->become(child->context));
}

int cli_child_imitate(int status) {
  if (WIFEXITED(status))
    return WEXITSTATUS(status);
  int number = WTERMSIG(status);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* or this core would replace the child's */
  signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, NULL);
  return 128 + number; /* a container's first process is immune */
}
