/* `tidegate run`. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tidegate.h>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

/* ---- The child process ---- */

typedef struct cli_child {
  int (*become)(void *context); /* in the child: returns an exit status if it cannot */
  void (*tick)(void *context);  /* in this process, every `interval` while the child lives */
  void *context;
  int64_t interval;
} cli_child;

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

/* Passes signals on until the child ends, and returns its wait status, or -1 if there could be no
 * child. Signals then stay blocked. On Linux the child dies with this process. */
static int cli_child_run(const cli_child *child) {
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

/* Ends this process by the signal that ended the child, or else returns its exit status. */
static int cli_child_imitate(int status) {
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

/* ---- The command ---- */

/* As timeout(1) and env(1) have them, which leaves the low statuses to the command. */
enum { RUN_DENIED = 124, RUN_FAILED = 125, RUN_CANNOT_EXECUTE = 126, RUN_NOT_FOUND = 127 };

static const char help[] =
    "Usage: tidegate run KEY (--limit RULE | --config FILE --rule NAME) [OPTION...] -- COMMAND...\n"
    "\n"
    "Waits for a turn on KEY, then becomes COMMAND, with no shell between. The exit status is\n"
    "the command's, or 124 if denied, 125 on error, 126 if the command cannot be run, 127 if it\n"
    "is not found. Under a cap, the permit lasts until the command ends.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP "  --cost N       how many units to take (default 1)\n"
    "  --timeout D    be denied unless the turn is within D, such as 30s or 2m\n"
    "  --refund-on-failure  give the units back unless the command exits with 0\n"
    "  --quiet        print only errors\n"
    "\n"
    "Examples:\n"
    "  xargs -P8 -n1 tidegate run github --limit '5000/hour gcra' -- curl -sO < urls.txt\n"
    "  tidegate run encode --limit '3 concurrent' -- ffmpeg -i in.mov out.mp4\n"
    "  tidegate run backup --limit '1/day fixed_window' --timeout 0 --quiet -- ./backup.sh\n";

/* These give 0, or the errno with which execvp is sure to fail. */
static int file_fault(const char *path) {
  struct stat status;
  if (stat(path, &status) != 0 || access(path, X_OK) != 0)
    return errno;
  return S_ISREG(status.st_mode) ? 0 : EACCES;
}

static int command_fault(const char *name) {
  if (!*name || strchr(name, '/'))
    return file_fault(name);
  const char *directory = getenv("PATH");
  if (!directory)
    return 0;
  int fault = ENOENT;
  do {
    int length = (int)strcspn(directory, ":");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s%s", length, directory, length ? "/" : "", name);
    int found = file_fault(path);
    if (found == 0 || found == EACCES)
      fault = found;
    directory += length;
  } while (fault && *directory++);
  return fault;
}

static int refuse_command(const char *name, int fault) {
  app_say("cannot run '%s': %s", name, strerror(fault));
  return fault == ENOENT ? RUN_NOT_FOUND : RUN_CANNOT_EXECUTE;
}

/* Takes "KEY -- COMMAND", and "-- KEY -- COMMAND" for a key that starts with a dash. */
static char **find_command(const app_operands *operands) {
  if (operands->before_dashes == 1 && operands->count > 1)
    return operands->items + 1;
  if (operands->before_dashes == 0 && operands->count > 2 && strcmp(operands->items[1], "--") == 0)
    return operands->items + 2;
  app_usage_error(operands->before_dashes > 1
                      ? "run takes one KEY before --, and a rule with spaces needs quotes"
                      : "run needs a KEY, then --, then a COMMAND");
  return NULL;
}

typedef struct job {
  cli_target target;
  char **command;
  tidegate_permit permit;
  tidegate_result result;
} job;

static int become(void *context) {
  char **command = ((job *)context)->command;
  execvp(command[0], command);
  return refuse_command(command[0], errno);
}

static void perform(job *self, tidegate_operation operation) {
  tidegate_call call = {
      .operation = operation, .permit = &self->permit, .charged_at = self->result.charged_at};
  cli_target_perform(&self->target, call, &(tidegate_result){0});
}

static void tend(void *context) {
  tidegate_store_tend(((job *)context)->target.store);
}

/* Returns the command's wait status, or -1 after printing an error. */
static int see_through(job *self, bool refunds) {
  tidegate_keep_renewed(&self->target.item, 1, &self->permit);
  int64_t interval = tidegate_store_tend_interval(self->target.store);
  int status = cli_child_run(&(cli_child){become, tend, self, interval});
  if (status < 0)
    app_say("cannot start a process: %s", strerror(errno));
  tidegate_store_tend(self->target.store);
  if (status < 0 || (refunds && status != 0)) {
    self->target.item.cost *= -1;
    perform(self, TIDEGATE_ADJUST);
    self->target.item.cost = 0;
  }
  perform(self, TIDEGATE_RELEASE);
  return status;
}

int cli_run(int argc, char **argv) {
  job self = {0};
  const char *timeout_text = NULL;
  bool quiet = false, refunds = false;
  const app_option options[] = {
      CLI_TARGET_OPTIONS(self.target),     {"cost", .value = &self.target.cost},
      {"timeout", .value = &timeout_text}, {"refund-on-failure", .flag = &refunds},
      {"quiet", .flag = &quiet},           {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status == APP_DONE ? APP_DONE : RUN_FAILED;
  char **command = self.command = find_command(&operands);
  int64_t timeout = TIDEGATE_FOREVER;
  if (!command || (timeout_text && !app_read_duration("--timeout", timeout_text, &timeout)))
    return RUN_FAILED;
  self.target.key = operands.items[0];

  /* A mistyped command should cost neither the wait nor the units. */
  int fault = command_fault(command[0]);
  if (fault)
    return refuse_command(command[0], fault);

  int status = RUN_FAILED, wait_status = -1;
  if (cli_target_open(&self.target) &&
      cli_wait(&self.target, timeout, !quiet, &self.permit, &self.result)) {
    if (!self.result.allowed) {
      if (!quiet)
        app_say("%s", cli_denial_words(&self.result).text);
      status = RUN_DENIED;
    } else if (self.permit.id || refunds) {
      wait_status = see_through(&self, refunds);
    } else {
      cli_target_close(&self.target);
      return become(&self);
    }
  }
  cli_target_close(&self.target);
  return wait_status < 0 ? status : cli_child_imitate(wait_status);
}
