/* `tidegate pace`. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

/* A sleep overshoots, and a turn that has passed unbooked is lost. So lines that are already here
 * book the turns that fall this soon, which keeps rates finer than the timer. */
#define HORIZON (TIDEGATE_SECOND / 100)
#define MOST_BOOKED 4096

static const char help[] =
    "Usage: tidegate pace [KEY] (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Copies lines from standard input to standard output at the rule's rate. A limit that names\n"
    "no algorithm is gcra, which spaces them evenly. With a KEY the rate is shared with other\n"
    "processes, and without one it is this command's own.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP "  --cost N       how many units a line takes (default 1)\n"
    "  --null         lines end with a NUL byte, as from find -print0\n"
    "\n"
    "Examples:\n"
    "  seq 10 | tidegate pace --limit 5/second\n"
    "  tidegate pace github --limit '5000/hour gcra' < urls.txt | xargs -P8 -n1 curl -sO\n";

typedef struct lines {
  char terminator;
  bool ended;
  size_t start, end; /* of what has been read and not yet written */
  char bytes[65536];
} lines;

/* Where the line that begins at `from` ends, or 0 if it is not all here. */
static size_t line_end(const lines *input, size_t from) {
  const char *terminator = memchr(input->bytes + from, input->terminator, input->end - from);
  if (terminator)
    return (size_t)(terminator - input->bytes) + 1;
  return input->ended && from < input->end ? input->end : 0;
}

/* A failure is left for main to report. */
static int write_up_to(lines *input, size_t end) {
  fwrite(input->bytes + input->start, 1, end - input->start, stdout);
  input->start = end;
  return fflush(stdout) == 0 && !ferror(stdout) ? APP_DONE : APP_ERROR;
}

static int read_more(lines *input) {
  /* The front of a line too long to hold goes ahead, and only its end waits for the turn. */
  if (input->end - input->start == sizeof input->bytes &&
      write_up_to(input, input->end - 1) != APP_DONE)
    return APP_ERROR;
  input->end -= input->start;
  memmove(input->bytes, input->bytes + input->start, input->end);
  input->start = 0;

  ssize_t count = read(STDIN_FILENO, input->bytes + input->end, sizeof input->bytes - input->end);
  if (count < 0)
    return app_error("cannot read the input: %s", strerror(errno));
  input->end += (size_t)count;
  input->ended = count == 0;
  return APP_DONE;
}

/* Under on_failure=deny an outage holds the lines back, and loses none. */
static int wait_and_pass_line(const cli_target *target, lines *input) {
  tidegate_result result;
  while (cli_wait(target, TIDEGATE_FOREVER, false, NULL, &result)) {
    if (result.allowed)
      return write_up_to(input, line_end(input, input->start));
    if (!result.degraded || result.retry_after == TIDEGATE_NEVER) {
      app_say("%s", cli_denial_words(&result).text);
      return APP_DENIED;
    }
    cli_sleep_until(tidegate_steady_now() + result.retry_after);
  }
  return APP_ERROR;
}

/* Passes on at least the first line, which must be all here. */
static int pass_lines(const cli_target *target, lines *input) {
  const tidegate_call booking = {
      .operation = TIDEGATE_ACQUIRE, .patience = TIDEGATE_TURN_WITHIN, .timeout = HORIZON};
  int64_t turns[MOST_BOOKED];
  size_t booked = 0;
  for (size_t end = input->start; booked < MOST_BOOKED && (end = line_end(input, end));) {
    tidegate_result result;
    if (!cli_target_perform(target, booking, &result))
      return APP_ERROR;
    if (!result.allowed)
      break;
    turns[booked++] = tidegate_steady_now() + result.delay;
    if (!result.delay)
      break;
  }
  if (!booked)
    return wait_and_pass_line(target, input);

  int status = APP_DONE;
  for (size_t i = 0; i < booked && status == APP_DONE; i++) {
    cli_sleep_until(turns[i]);
    status = write_up_to(input, line_end(input, input->start));
  }
  return status;
}

static int copy_lines(const cli_target *target, char terminator) {
  lines input = {.terminator = terminator};
  int status = APP_DONE;
  while (status == APP_DONE && (!input.ended || input.start < input.end))
    status = line_end(&input, input.start) ? pass_lines(target, &input) : read_more(&input);
  return status;
}

int cli_pace(int argc, char **argv) {
  cli_target target = {.algorithm = TIDEGATE_GCRA, .long_lived = true};
  bool null = false;
  const app_option options[] = {
      CLI_TARGET_OPTIONS(target), {"cost", .value = &target.cost}, {"null", .flag = &null}, {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (!app_expect_operands(&operands, 0, 1, "at most a KEY"))
    return APP_ERROR;
  target.key = operands.items[0];
  if (!target.key) {
    if (target.store_url || target.name || target.config)
      return app_usage_error("--store, --name and --config share a rate, which needs a KEY");
    target.key = "";
    target.store_url = "memory://?max_memory=1MiB";
  }
  int status = cli_target_open(&target) ? copy_lines(&target, null ? '\0' : '\n') : APP_ERROR;
  cli_target_close(&target);
  return status;
}
