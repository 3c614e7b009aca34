#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
    "is not found.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP "  --cost N       how many units to take (default 1)\n"
    "  --timeout D    be denied unless the turn is within D, such as 30s or 2m\n"
    "  --quiet        print only errors\n"
    "\n"
    "Examples:\n"
    "  xargs -P8 -n1 tidegate run github --limit '5000/hour gcra' -- curl -sO < urls.txt\n"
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

int cli_run(int argc, char **argv) {
  cli_target target = {0};
  const char *timeout_text = NULL;
  bool quiet = false;
  const app_option options[] = {CLI_TARGET_OPTIONS(target),
                                {"cost", .value = &target.cost},
                                {"timeout", .value = &timeout_text},
                                {"quiet", .flag = &quiet},
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status == APP_DONE ? APP_DONE : RUN_FAILED;
  char **command = find_command(&operands);
  int64_t timeout = TIDEGATE_FOREVER;
  if (!command || (timeout_text && !app_read_duration("--timeout", timeout_text, &timeout)))
    return RUN_FAILED;
  target.key = operands.items[0];

  /* A mistyped command should cost neither the wait nor the units. */
  int fault = command_fault(command[0]);
  if (fault)
    return refuse_command(command[0], fault);

  tidegate_result result;
  bool decided = cli_target_open(&target) && cli_wait(&target, timeout, !quiet, &result);
  cli_target_close(&target);
  if (!decided)
    return RUN_FAILED;
  if (!result.allowed) {
    if (!quiet)
      app_say("%s", cli_denial_words(&result).text);
    return RUN_DENIED;
  }
  execvp(command[0], command);
  return refuse_command(command[0], errno);
}
