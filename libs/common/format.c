#include "common/format.h"

#include <inttypes.h>
#include <stdio.h>

app_word app_seconds(int64_t microseconds, const char *never) {
  app_word word;
  if (microseconds == TIDEGATE_NEVER) {
    snprintf(word.text, sizeof word.text, "%s", never);
    return word;
  }
  int end = snprintf(word.text, sizeof word.text, "%" PRId64 ".%06" PRId64,
                     microseconds / TIDEGATE_SECOND, microseconds % TIDEGATE_SECOND);
  while (word.text[end - 1] == '0')
    end--;
  word.text[word.text[end - 1] == '.' ? end - 1 : end] = '\0';
  return word;
}

bool app_microseconds(double seconds, int64_t *microseconds) {
  if (!(seconds >= 0 && seconds <= 1e11))
    return false;
  int64_t whole = (int64_t)seconds;
  *microseconds = whole * TIDEGATE_SECOND + (int64_t)((seconds - (double)whole) * 1e6 + 0.5);
  return true;
}

app_word app_duration(int64_t microseconds) {
  static const struct {
    int64_t length;
    char letter;
  } units[] = {{DAY, 'd'}, {HOUR, 'h'}, {MINUTE, 'm'}};
  app_word word = {""};
  size_t used = 0;
  int64_t left = (microseconds + 999) / 1000 * 1000;
  for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
    if (left >= units[i].length)
      used += (size_t)snprintf(word.text + used, sizeof word.text - used, "%" PRId64 "%c",
                               left / units[i].length, units[i].letter);
    left %= units[i].length;
  }
  if (left || !used)
    snprintf(word.text + used, sizeof word.text - used, "%.6ss", app_seconds(left, "").text);
  return word;
}

app_members app_result_members(const tidegate_result *result) {
  app_members members;
  snprintf(members.text, sizeof members.text,
           "\"allowed\":%s,\"remaining\":%" PRId64 ",\"retry_after\":%s,\"reset_after\":%s,"
           "\"delay\":%s,\"limit\":%" PRId64
           ",\"degraded\":%s,\"banned\":%s,\"blocked\":%s,\"charged_at\":%s",
           result->allowed ? "true" : "false", result->remaining,
           app_seconds(result->retry_after, "null").text,
           app_seconds(result->reset_after, "null").text, app_seconds(result->delay, "null").text,
           result->limit, result->degraded ? "true" : "false", result->banned ? "true" : "false",
           result->blocked ? "true" : "false", app_seconds(result->charged_at, "null").text);
  return members;
}
