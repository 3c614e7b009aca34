#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate peek KEY (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Shows KEY's allowance and takes nothing. Exits with 0 if a request would be allowed,\n"
    "1 if it would be denied, 2 on error.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP
    "  --cost N       the cost of that request (default 1)\n" CLI_STYLE_HELP "\n"
    "Examples:\n"
    "  tidegate peek github --limit '5000/hour gcra'\n"
    "  tidegate peek 203.0.113.7 --config limits.yaml --rule login --json\n";

int cli_peek(int argc, char **argv) {
  cli_target target = {0};
  cli_style style = {0};
  const app_option options[] = {
      CLI_TARGET_OPTIONS(target), CLI_STYLE_OPTIONS(style), {"cost", .value = &target.cost}, {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (!app_expect_operands(&operands, 1, 1, "a KEY"))
    return APP_ERROR;
  target.key = operands.items[0];
  return cli_call_once(&target, (tidegate_call){.operation = TIDEGATE_PEEK}, "would be allowed",
                       style);
}
