/* `tidegate reset`. */
#include "cli/admin.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate reset KEY [--name NAME] [OPTION...]\n"
    "       tidegate reset KEY (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Gives KEY its whole allowance back. The first form does so under every named rule. In the\n"
    "second, the rule and the name must be those that charged it.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP
    "  --id ID        in place of KEY: its id, from 'tidegate top'\n" CLI_STYLE_HELP "\n"
    "Examples:\n"
    "  tidegate reset 203.0.113.7 --store redis://cache\n"
    "  tidegate reset alice --limit 100/hour --name api --store shared://app\n"
    "  tidegate reset 203.0.113.7 --config limits.yaml --rule login\n";

int cli_reset(int argc, char **argv) {
  cli_target target = {.need = CLI_TAKES_AS_EMPTY};
  const char *id = NULL;
  cli_style style = {0};
  const app_option options[] = {
      CLI_TARGET_OPTIONS(target), CLI_STYLE_OPTIONS(style), {"id", .value = &id}, {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  if (!app_expect_operands(&operands, !id, !id, "a KEY or --id"))
    return APP_ERROR;
  target.key = operands.items[0];
  if (!target.limit && !target.rule)
    return cli_peek_or_reset_client(&target, id, true, style);
  if (id)
    return app_usage_error("--id goes with --name, and not with --limit or --rule");

  /* A mistyped key, name or rule reaches state that nobody has used. Saying so gives that away. */
  tidegate_result before = {0}, after;
  const tidegate_item *item = &target.item;
  bool done = cli_target_open(&target);
  if (done) /* if this fails, so does the reset, which says why */
    tidegate_peek(item->limiter, item->key, item->key_length, item->cost, &before);
  done = done && cli_target_perform(&target, (tidegate_call){.operation = TIDEGATE_RESET}, &after);
  cli_target_close(&target);
  if (!done)
    return APP_ERROR;
  return cli_report(before.reset_after || before.remaining < after.remaining ? "reset"
                                                                             : "nothing to reset",
                    &after, style);
}
