#include "cli/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/message.h"

#define SECONDS_SIZE 32

static const char degraded_note[] = " (the store is out of reach, so its on_failure decided)";

/* Exact, with no trailing zeros. */
static const char *decimal_seconds(char text[SECONDS_SIZE], int64_t duration) {
  int end = snprintf(text, SECONDS_SIZE, "%" PRId64 ".%06" PRId64, duration / TIDEGATE_SECOND,
                     duration % TIDEGATE_SECOND);
  while (text[end - 1] == '0')
    end--;
  text[text[end - 1] == '.' ? end - 1 : end] = '\0';
  return text;
}

cli_words cli_duration_words(int64_t duration) {
  static const struct {
    int64_t length;
    char letter;
  } units[] = {
      {86400 * TIDEGATE_SECOND, 'd'}, {3600 * TIDEGATE_SECOND, 'h'}, {60 * TIDEGATE_SECOND, 'm'}};
  cli_words words = {""};
  size_t used = 0;
  int64_t left = (duration + 999) / 1000 * 1000;
  for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
    if (left >= units[i].length)
      used += (size_t)snprintf(words.text + used, sizeof words.text - used, "%" PRId64 "%c",
                               left / units[i].length, units[i].letter);
    left %= units[i].length;
  }
  char seconds[SECONDS_SIZE];
  if (left || !used)
    snprintf(words.text + used, sizeof words.text - used, "%ss", decimal_seconds(seconds, left));
  return words;
}

cli_words cli_denial_words(const tidegate_result *result) {
  cli_words words = {"denied: the rule can never fit this cost"};
  if (result->retry_after != TIDEGATE_NEVER)
    snprintf(words.text, sizeof words.text, "denied: retry in %.64s%s",
             cli_duration_words(result->retry_after).text, result->degraded ? degraded_note : "");
  return words;
}

static void print_duration_member(const char *name, int64_t duration) {
  char seconds[SECONDS_SIZE];
  printf("\"%s\":%s,", name,
         duration == TIDEGATE_NEVER ? "null" : decimal_seconds(seconds, duration));
}

static void print_json(const tidegate_result *result) {
  printf("{\"allowed\":%s,\"remaining\":%" PRId64 ",", result->allowed ? "true" : "false",
         result->remaining);
  print_duration_member("retry_after", result->retry_after);
  print_duration_member("reset_after", result->reset_after);
  print_duration_member("delay", result->delay);
  printf("\"limit\":%" PRId64 ",\"degraded\":%s}\n", result->limit,
         result->degraded ? "true" : "false");
}

static void print_words(const char *verb, const tidegate_result *result) {
  if (!result->allowed) {
    puts(cli_denial_words(result).text);
    return;
  }
  printf("%s: ", verb);
  if (result->delay)
    printf("start in %s, ", cli_duration_words(result->delay).text);
  printf("%" PRId64 " remaining", result->remaining);
  if (result->reset_after && result->reset_after != TIDEGATE_NEVER)
    printf(", all back in %s", cli_duration_words(result->reset_after).text);
  puts(result->degraded ? degraded_note : "");
}

int cli_report(const char *verb, const tidegate_result *result, cli_style style) {
  if (style.json)
    print_json(result);
  else if (!style.quiet)
    print_words(verb, result);
  return result->allowed ? APP_DONE : APP_DENIED;
}
