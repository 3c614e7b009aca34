/* `tidegate peek`. */
#include "cli/admin.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate peek KEY [--name NAME] [OPTION...]\n"
    "       tidegate peek KEY (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Shows KEY's allowance and takes nothing. Exits with 0 if a request would be allowed,\n"
    "1 if it would be denied, 2 on error. The first form looks under every named rule.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP "  --id ID        in place of KEY: its id, from 'tidegate top'\n"
    "  --cost N       the cost of that request (default 1)\n" CLI_STYLE_HELP "\n"
    "Examples:\n"
    "  tidegate peek 203.0.113.7 --store redis://cache\n"
    "  tidegate peek github --limit '5000/hour gcra'\n"
    "  tidegate peek 203.0.113.7 --config limits.yaml --rule login --json\n";

int cli_peek(int argc, char **argv) {
  cli_target target = {.need = CLI_TAKES_AS_EMPTY};
  const char *id = NULL;
  cli_style style = {0};
  const app_option options[] = {CLI_TARGET_OPTIONS(target),
                                CLI_STYLE_OPTIONS(style),
                                {"id", .value = &id},
                                {"cost", .value = &target.cost},
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (!app_expect_operands(&operands, !id, !id, "a KEY or --id"))
    return APP_ERROR;
  target.key = operands.items[0];
  if (!target.limit && !target.rule)
    return cli_peek_or_reset_client(&target, id, false, style);
  if (id)
    return app_usage_error("--id goes with --name, and not with --limit or --rule");
  return cli_call_once(&target, (tidegate_call){.operation = TIDEGATE_PEEK}, "would be allowed",
                       style);
}
