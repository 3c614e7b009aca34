/* `tidegate adjust`. */
#include <inttypes.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "common/format.h"
#include "common/message.h"
#include "common/options.h"

static const char help[] =
    "Usage: tidegate adjust KEY DELTA (--limit RULE | --config FILE --rule NAME) [OPTION...]\n"
    "\n"
    "Settles a cost that was known only afterwards: charges DELTA more units, or refunds them\n"
    "if it is negative. It is never denied.\n"
    "\n"
    "Options:\n" CLI_TARGET_HELP
    "  --charged-at T the charged_at of the first charge's JSON. A window takes a refund\n"
    "                 only off that charge, and a rolling window needs to be told\n" CLI_STYLE_HELP
    "\n"
    "Examples:\n"
    "  tidegate adjust model 1200 --limit 90000/minute\n"
    "  tidegate adjust model -800 --limit 1M/month --charged-at 1767268800.25\n";

static bool read_instant(const char *text, int64_t *instant) {
  char *end;
  double seconds = strtod(text, &end);
  if (end != text && !*end && app_microseconds(seconds, instant))
    return true;
  app_say("--charged-at must be Unix seconds, not '%s'", text);
  return false;
}

/* A refund gives no credit, though someone may well expect it to. */
static void say_if_short(const tidegate_figures *before, const tidegate_figures *after,
                         int64_t asked) {
  int64_t refunded = 0;
  for (size_t i = 0; i < TIDEGATE_MAX_LIMITS; i++)
    refunded =
        before[i].used - after[i].used > refunded ? before[i].used - after[i].used : refunded;
  if (refunded < asked)
    app_say("%" PRId64 " of the %" PRId64 " units were refunded, since no more had been used. "
            "'tidegate override' gives a key more than its limit",
            refunded, asked);
}

int cli_adjust(int argc, char **argv) {
  cli_target target = {.need = CLI_MAKES_OWN_STORE};
  cli_style style = {0};
  const char *charged_at = NULL;
  const app_option options[] = {CLI_TARGET_OPTIONS(target),
                                CLI_STYLE_OPTIONS(style),
                                {"charged-at", .value = &charged_at},
                                {0}};
  app_operands operands;
  if (!app_parse(argc, argv, options, help, &operands))
    return operands.status;
  tidegate_call call = {.operation = TIDEGATE_ADJUST, .charged_at = TIDEGATE_JUST_NOW};
  int64_t delta;
  if (!app_expect_operands(&operands, 2, 2, "a KEY and a DELTA") ||
      !app_read_integer("DELTA", operands.items[1], -INT64_MAX, INT64_MAX, &delta) ||
      (charged_at && !read_instant(charged_at, &call.charged_at)))
    return APP_ERROR;
  target.key = operands.items[0];

  tidegate_result result;
  bool done = cli_target_open(&target);
  tidegate_figures before[TIDEGATE_MAX_LIMITS] = {0}, after[TIDEGATE_MAX_LIMITS] = {0};
  target.item.cost = 0;
  if (done && delta < 0)
    done = cli_target_perform(
        &target, (tidegate_call){.operation = TIDEGATE_PEEK, .figures = before}, &result);
  target.item.cost = delta;
  call.figures = after;
  done = done && cli_target_perform(&target, call, &result);
  bool is_journaled = tidegate_store_is_remote(target.store);
  cli_target_close(&target);
  if (done && result.degraded && !is_journaled)
    return app_error("nothing was adjusted, because the store is out of reach");
  if (done && delta < 0 && !result.degraded)
    say_if_short(before, after, -delta);
  return done ? cli_report("adjusted", &result, style) : APP_ERROR;
}
