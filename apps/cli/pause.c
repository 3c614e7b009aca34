#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate pause KEY DURATION (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Lets nothing new through on KEY for DURATION, in any process, then resumes with no\n"
    "burst. The rule needs a bucket, gcra, a rolling window or a ban.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP CLI_STYLE_HELP "\n"
    "Examples:\n"
    "  tidegate pause github 90s --limit '5000/hour gcra'\n"
    "  tidegate pause partner-key 1h --config limits.yaml --rule api\n";

int cli_pause(int argc, char **argv) {
  cli_target target = {0};
  cli_style style = {0};
  const app_option options[] = {CLI_TARGET_OPTIONS(target), CLI_STYLE_OPTIONS(style), {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  tidegate_call call = {.operation = TIDEGATE_PAUSE};
  if (!app_expect_operands(&operands, 2, 2, "a KEY and a DURATION") ||
      !app_read_duration("DURATION", operands.items[1], &call.duration))
    return APP_ERROR;
  target.key = operands.items[0];
  return cli_call_once(&target, call, "paused", style);
}
