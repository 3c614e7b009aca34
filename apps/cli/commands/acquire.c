/* `tidegate acquire`. */
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate acquire KEY (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Takes units from KEY's allowance. Exits with 0 if allowed, 1 if denied, 2 on error.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP "  --cost N       how many units to take (default 1)\n"
    "  --wait         wait for a turn instead of being denied\n"
    "  --timeout D    wait, but only for a turn within D, such as 30s or 2m\n" CLI_STYLE_HELP "\n"
    "Examples:\n"
    "  tidegate acquire disk-alert --limit 3/hour --quiet && echo 'disk is full'\n"
    "  tidegate acquire model --limit 90000/minute --cost 4000 --timeout 1m --json\n";

int cli_acquire(int argc, char **argv) {
  cli_target target = {0};
  cli_style style = {0};
  bool wait = false;
  const char *timeout_text = NULL;
  const app_option options[] = {CLI_TARGET_OPTIONS(target),          CLI_STYLE_OPTIONS(style),
                                {"cost", .value = &target.cost},     {"wait", .flag = &wait},
                                {"timeout", .value = &timeout_text}, {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  int64_t timeout = TIDEGATE_FOREVER;
  if (!app_expect_operands(&operands, 1, 1, "a KEY") ||
      (timeout_text && !app_read_duration("--timeout", timeout_text, &timeout)))
    return APP_ERROR;
  target.key = operands.items[0];
  if (!wait && !timeout_text)
    return cli_call_once(&target, (tidegate_call){.operation = TIDEGATE_ACQUIRE}, "allowed", style);

  tidegate_result result;
  bool decided =
      cli_target_open(&target) && cli_wait(&target, timeout, !style.quiet, NULL, &result);
  cli_target_close(&target);
  return decided ? cli_report("allowed", &result, style) : APP_ERROR;
}
