/* A result as HTTP headers and a problem body. RateLimit and RateLimit-Policy follow
 * draft-ietf-httpapi-ratelimit-headers, which may still change. */
#include <string.h>

#include "core/exact.h"
#include "limiter/store.h"

#define MAX_POLICY_NAME 64

typedef struct policy {
  char name[MAX_POLICY_NAME + 1];
  int ordinal; /* among the policies of this name, from 1; 0 if it is the only one */
  const tidegate_limit *limit;
  tidegate_figures figures;
} policy;

/* Every request of a web application comes through here, so it does without snprintf. The answer's
 * storage has room for the longest names and numbers. */
static char *put(char *out, const char *text) {
  return stpcpy(out, text);
}

static char *put_number(char *out, const char *label, int64_t number) {
  char digits[24];
  char *first = digits + sizeof digits - 1;
  *first = '\0';
  number = tg_max(number, 0);
  do
    *--first = (char)('0' + number % 10);
  while (number /= 10);
  return put(put(out, label), first);
}

static char *put_name(char *out, const char *separator, const policy *item) {
  out = put(put(put(out, separator), "\""), item->name);
  return put(item->ordinal ? put_number(out, "-", item->ordinal) : out, "\"");
}

static int64_t seconds(int64_t microseconds) {
  return microseconds / TIDEGATE_SECOND + (microseconds % TIDEGATE_SECOND > 0);
}

/* Keeps only what needs no escape in either a header or JSON. */
static void set_name(policy *item, const char *name) {
  name = *name ? name : "default";
  size_t length = 0;
  for (; name[length] && length < MAX_POLICY_NAME; length++) {
    char c = name[length];
    item->name[length] = (char)(c >= ' ' && c <= '~' && c != '"' && c != '\\' ? c : '_');
  }
  item->name[length] = '\0';
}

/* Returns how many there are, or 0 if the items are not valid. */
static size_t list_policies(const tidegate_item *items, size_t count, policy *policies) {
  size_t total = 0;
  for (size_t i = 0; i < count; i++) {
    const tidegate_limiter *limiter = items[i].limiter;
    if (!limiter || total + limiter->rule.count > TIDEGATE_MAX_CALL_LIMITS)
      return 0;
    for (size_t j = 0; j < limiter->rule.count; j++) {
      policy *item = &policies[total++];
      set_name(item, limiter->name);
      item->limit = &limiter->rule.limits[j];
      item->ordinal = 0;
      for (policy *earlier = policies; earlier < item; earlier++)
        if (strcmp(earlier->name, item->name) == 0) {
          earlier->ordinal = earlier->ordinal ? earlier->ordinal : 1;
          item->ordinal = earlier->ordinal + 1;
        }
    }
  }
  return total;
}

/* Records the header whose value runs from `start` to `end`, and returns where the next starts. */
static char *add(tidegate_answer *answer, const char *name, const char *start, char *end) {
  answer->headers[answer->header_count++] = (tidegate_header){name, start};
  return end + 1;
}

static char *add_number(tidegate_answer *answer, const char *name, char *start, int64_t number) {
  return add(answer, name, start, put_number(start, "", number));
}

static char *add_draft_headers(tidegate_answer *answer, char *start, const policy *policies,
                               size_t count, const tidegate_result *result) {
  char *out = start;
  for (size_t i = 0; i < count; i++) {
    const tidegate_figures *figures = &policies[i].figures;
    /* Retry-After must not point earlier than t. */
    int64_t until =
        result->allowed ? figures->reset_after : tg_min(figures->reset_after, result->retry_after);
    out = put_name(out, i ? ", " : "", &policies[i]);
    out = put_number(put_number(out, ";r=", figures->remaining), ";t=", seconds(until));
  }
  out = start = add(answer, "RateLimit", start, out);
  for (size_t i = 0; i < count; i++) {
    const tidegate_limit *limit = policies[i].limit;
    out = put_name(out, i ? ", " : "", &policies[i]);
    out = put_number(put_number(out, ";q=", limit->count), ";w=", seconds(limit->window));
  }
  return add(answer, "RateLimit-Policy", start, out);
}

static void put_problem(char *out, const policy *policies, size_t count, int64_t retry_after) {
  out = put(out, "{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
                 "\"title\":\"Too Many Requests\",\"status\":429,\"detail\":\"");
  if (retry_after == TIDEGATE_NEVER)
    out = put(out, "This request is larger than the rate limit ever allows.");
  else
    out = put(put_number(out, "The rate limit is used up. Try again in ", seconds(retry_after)),
              " s.");
  out = put(out, "\",\"violated-policies\":[");
  const char *separator = "";
  for (size_t i = 0; i < count; i++)
    if (policies[i].figures.denied) {
      out = put_name(out, separator, &policies[i]);
      separator = ",";
    }
  put(out, "]}");
}

tidegate_status tidegate_answer_format(const tidegate_item *items, size_t count,
                                       const tidegate_result *result,
                                       const tidegate_figures *figures, tidegate_answer *answer) {
  policy policies[TIDEGATE_MAX_CALL_LIMITS];
  size_t total = items && result && answer ? list_policies(items, count, policies) : 0;
  if (total == 0 || (total > 1 && !figures))
    return TIDEGATE_ERR_ARGUMENT;
  for (size_t i = 0; i < total; i++)
    policies[i].figures = figures ? figures[i]
                                  : (tidegate_figures){!result->allowed, result->remaining,
                                                       result->retry_after, result->reset_after};

  answer->status = result->allowed ? 200 : 429;
  answer->header_count = 0;
  answer->body = "";
  char *out = add_draft_headers(answer, answer->storage, policies, total, result);
  out = add_number(answer, "X-RateLimit-Limit", out, result->limit);
  out = add_number(answer, "X-RateLimit-Remaining", out, result->remaining);
  out = add_number(answer, "X-RateLimit-Reset", out,
                   seconds(tg_add_saturating(result->now, result->reset_after)));
  if (result->allowed)
    return TIDEGATE_OK;
  if (result->retry_after != TIDEGATE_NEVER)
    out = add_number(answer, "Retry-After", out, seconds(result->retry_after));
  out = add(answer, "Content-Type", out, put(out, "application/problem+json"));
  answer->body = out;
  put_problem(out, policies, total, result->retry_after);
  return TIDEGATE_OK;
}
