#include "cli/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/format.h"
#include "common/message.h"

static const char degraded_note[] = " (the store is out of reach, so its on_failure decided)";

cli_words cli_denial_words(const tidegate_result *result) {
  cli_words words = {"denied: the rule can never fit this cost"};
  if (result->blocked)
    words = (cli_words){"denied: blocked for good"};
  if (result->retry_after != TIDEGATE_NEVER)
    snprintf(words.text, sizeof words.text, "denied: %sretry in %s%s",
             result->blocked  ? "blocked, "
             : result->banned ? "banned, "
                              : "",
             app_duration(result->retry_after).text, result->degraded ? degraded_note : "");
  return words;
}

static void print_words(const char *verb, const tidegate_result *result) {
  if (!result->allowed) {
    puts(cli_denial_words(result).text);
    return;
  }
  printf("%s: ", verb);
  if (result->delay)
    printf("start in %s, ", app_duration(result->delay).text);
  printf("%" PRId64 " remaining", result->remaining);
  if (result->reset_after && result->reset_after != TIDEGATE_NEVER)
    printf(", all back in %s", app_duration(result->reset_after).text);
  puts(result->degraded ? degraded_note : "");
}

int cli_report(const char *verb, const tidegate_result *result, cli_style style) {
  if (style.json)
    printf("{%s}\n", app_result_members(result).text);
  else if (!style.quiet)
    print_words(verb, result);
  return result->allowed ? APP_DONE : APP_DENIED;
}
