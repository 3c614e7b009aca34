#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/child.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/wait.h"
#include "common/message.h"
#include "common/options.h"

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
