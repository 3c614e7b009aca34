#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate reset KEY (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Gives KEY its whole allowance back. The rule and the name must be those that charged it.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP CLI_STYLE_HELP "\n"
    "Examples:\n"
    "  tidegate reset alice --limit 100/hour --name api --store shared://app\n"
    "  tidegate reset 203.0.113.7 --config limits.yaml --rule login\n";

int cli_reset(int argc, char **argv) {
  cli_target target = {0};
  cli_style style = {0};
  const app_option options[] = {CLI_TARGET_OPTIONS(target), CLI_STYLE_OPTIONS(style), {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (!app_expect_operands(&operands, 1, 1, "a KEY"))
    return APP_ERROR;
  target.key = operands.items[0];

  /* A mistyped key, name or rule reaches state that nobody has used. Saying so gives that away. */
  tidegate_result before, after;
  bool done = cli_target_open(&target) &&
              cli_target_perform(&target, (tidegate_call){.operation = TIDEGATE_PEEK}, &before) &&
              cli_target_perform(&target, (tidegate_call){.operation = TIDEGATE_RESET}, &after);
  cli_target_close(&target);
  if (!done)
    return APP_ERROR;
  return cli_report(before.reset_after || before.remaining < after.remaining ? "reset"
                                                                             : "nothing to reset",
                    &after, style);
}
