/* `tidegate pause`. */
#include <string.h>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/keys.h"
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

static void judge_key(void *context, const tidegate_note *rule) {
  cli_target *target = context;
  if (strcmp(rule->name, target->name) == 0)
    target->key_fault = app_key_fault(rule->key_kind, rule->ipv6_prefix, true, target->key);
}

/* The store may know what kind of key a named rule has. */
static bool check_key(cli_target *target) {
  tidegate_query query = {.size = sizeof query,
                          .kind = TIDEGATE_LIST_RULES,
                          .store = target->store,
                          .each = judge_key,
                          .context = target};
  if (target->name)
    tidegate_ask(&query, &(tidegate_result){0}, NULL);
  tidegate_error error;
  if (app_check_key(&target->item, target->key_fault, &error) == TIDEGATE_OK)
    return true;
  app_say("nothing was paused: %s", error.message);
  return false;
}

int cli_pause(int argc, char **argv) {
  cli_target target = {.need = CLI_MAKES_OWN_STORE};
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
  tidegate_result result;
  bool done =
      cli_target_open(&target) && check_key(&target) && cli_target_perform(&target, call, &result);
  bool is_journaled = tidegate_store_is_remote(target.store);
  cli_target_close(&target);
  if (done && result.degraded && !is_journaled)
    return app_error("nothing was paused, because the store is out of reach");
  return done ? cli_report("paused", &result, style) : APP_ERROR;
}
