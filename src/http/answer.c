/* A result as HTTP headers and a problem body. RateLimit and RateLimit-Policy follow
 * draft-ietf-httpapi-ratelimit-headers, which may still change. */
#include <string.h>

#include "base/exact.h"
#include "store/store.h"

typedef struct policy {
  const tg_header_name *name;
  int ordinal; /* among the policies of this name, from 1; 0 if it is the only one */
  const tidegate_limit *limit;
  tidegate_figures figures;
} policy;

/* Every request of a web application comes through here, so it does without snprintf, and without
 * loops whose length the processor could not predict. It writes past what it keeps: the answer's
 * storage has room for that, with the longest names and numbers. */
TG_INLINE char *put(char *out, const char *text) {
  size_t length = strlen(text);
  return (char *)memcpy(out, text, length + 1) + length;
}

#define EIGHT_DIGITS 100000000

/* The eight digits of a number, one to a byte, by halving each field three times. */
TG_INLINE uint64_t spread(uint32_t number) {
  uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
  uint64_t high = fours * 10486 >> 20 & 0x0000007f0000007f;
  uint64_t twos = high | (fours - high * 100) << 16;
  high = twos * 103 >> 10 & 0x000f000f000f000f;
  return high | (twos - high * 10) << 8;
}

static char *put_digits(char *out, uint64_t digits, int skipped) {
  tg_store_word(out, (digits | 0x3030303030303030) >> 8 * skipped);
  return put(out + 8 - skipped, "");
}

static char *put_decimal(char *out, int64_t number) {
  if (number >= EIGHT_DIGITS)
    return put_digits(put_decimal(out, number / EIGHT_DIGITS),
                      spread((uint32_t)(number % EIGHT_DIGITS)), 0);
  if (number < 10)
    return put_digits(out, (uint64_t)tg_max(number, 0) << 56, 7);
  uint64_t digits = spread((uint32_t)number);
  return put_digits(out, digits, __builtin_ctzll(digits) / 8);
}

TG_INLINE char *put_number(char *out, const char *label, int64_t number) {
  return put_decimal(put(out, label), number);
}

TG_INLINE char *put_name(char *out, const policy *item) {
  out = (char *)memcpy(put(out, "\""), item->name->text, TG_MOST_HEADER_NAME) + item->name->length;
  return put(item->ordinal ? put_number(out, "-", item->ordinal) : out, "\"");
}

static int64_t seconds(int64_t microseconds) {
  return microseconds / TIDEGATE_SECOND + (microseconds % TIDEGATE_SECOND > 0);
}

static void give_ordinal(policy *policies, policy *item) {
  item->ordinal = 0;
  for (policy *earlier = policies; earlier < item; earlier++)
    if (strcmp(earlier->name->text, item->name->text) == 0) {
      earlier->ordinal = earlier->ordinal ? earlier->ordinal : 1;
      item->ordinal = earlier->ordinal + 1;
    }
}

/* A ban is no policy of its own. It leaves nothing of its rule's rate limits. */
static void apply_ban(const tidegate_figures *ban, policy *item) {
  if (!ban->reset_after || item->limit->algorithm == TIDEGATE_CAP)
    return;
  item->figures.denied |= ban->denied;
  item->figures.remaining = 0;
  item->figures.next_after = tg_max(item->figures.next_after, ban->reset_after);
}

static size_t list_policies(const tidegate_item *items, size_t count,
                            const tidegate_figures *figures, policy *policies) {
  policy *next = policies;
  for (const tidegate_item *item = items; item < items + count; item++) {
    const tidegate_rule *rule = &item->limiter->rule;
    tidegate_figures ban = {0};
    policy *first = next;
    for (const tidegate_limit *limit = rule->limits; limit < rule->limits + rule->count;
         limit++, figures++) {
      if (limit->algorithm == TIDEGATE_BAN) {
        ban = *figures;
        continue;
      }
      next->name = &item->limiter->header_name;
      next->limit = figures->limit ? figures->limit : limit;
      next->figures = *figures;
      give_ordinal(policies, next++);
    }
    for (; first < next; first++)
      apply_ban(&ban, first);
  }
  return (size_t)(next - policies);
}

/* When the next request fits if none does now, and otherwise when the whole allowance is back. */
static int64_t reset_of(const policy *item) {
  const tidegate_figures *figures = &item->figures;
  return figures->remaining || figures->next_after == TIDEGATE_NEVER ? figures->reset_after
                                                                     : figures->next_after;
}

/* A cap that has let the request in says nothing of how many more may follow. */
static int64_t left_of(const policy *item) {
  return item->limit->algorithm == TIDEGATE_CAP && !item->figures.denied ? INT64_MAX
                                                                         : item->figures.remaining;
}

static const policy *tightest(const policy *policies, size_t count) {
  const policy *found = policies;
  for (const policy *item = policies + 1; item < policies + count; item++)
    if (left_of(item) < left_of(found) || (!left_of(item) && reset_of(item) > reset_of(found)))
      found = item;
  return found;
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
    const policy *item = &policies[i];
    /* Retry-After must not point earlier than t. */
    int64_t until = result->allowed ? reset_of(item) : tg_min(reset_of(item), result->retry_after);
    out = put_number(put_name(i ? put(out, ", ") : out, item), ";r=", item->figures.remaining);
    if (item->limit->algorithm != TIDEGATE_CAP || until)
      out = put_number(out, ";t=", seconds(until));
  }
  out = start = add(answer, "RateLimit", start, out);
  for (size_t i = 0; i < count; i++) {
    const tidegate_limit *limit = policies[i].limit;
    out = put_name(i ? put(out, ", ") : out, &policies[i]);
    bool is_cap = limit->algorithm == TIDEGATE_CAP;
    /* A window is advertised in whole seconds, so a shorter one gives what a second allows. */
    bool is_short = !is_cap && limit->window < TIDEGATE_SECOND;
    out = put_number(
        out, ";q=", is_short ? limit->count * TIDEGATE_SECOND / limit->window : limit->count);
    out = is_cap ? put(out, ";qu=\"concurrent-requests\"")
                 : put_number(out, ";w=", seconds(limit->window));
  }
  return add(answer, "RateLimit-Policy", start, out);
}

static char *add_limit_headers(tidegate_answer *answer, const policy *policies, size_t count,
                               const tidegate_result *result) {
  const policy *shown = tightest(policies, count);
  char *out = add_draft_headers(answer, answer->storage, policies, count, result);
  out = add_number(answer, "X-RateLimit-Limit", out, shown->limit->count);
  out = add_number(answer, "X-RateLimit-Remaining", out, shown->figures.remaining);
  return add_number(answer, "X-RateLimit-Reset", out,
                    seconds(tg_add_saturating(result->now, reset_of(shown))));
}

static const char *cause_of(const policy *policies, size_t count, const tidegate_result *result) {
  if (result->retry_after == TIDEGATE_NEVER)
    return "This request is larger than the rate limit ever allows.";
  if (result->banned)
    return "Too many requests have led to a ban.";
  bool by_cap = false, by_rate = false;
  for (size_t i = 0; i < count; i++)
    *(policies[i].limit->algorithm == TIDEGATE_CAP ? &by_cap : &by_rate) |=
        policies[i].figures.denied;
  return by_cap && !by_rate ? "Too many requests are in progress at once."
                            : "The rate limit is used up.";
}

static void put_problem(char *out, int status, const policy *policies, size_t count,
                        const tidegate_result *result) {
  if (status == 403)
    out = put(out, "{\"title\":\"Forbidden\",\"status\":403,\"detail\":\"This client is blocked.");
  else if (status == 503)
    out = put(out, "{\"title\":\"Service Unavailable\",\"status\":503,\"detail\":\"This request "
                   "cannot be checked at the moment.");
  else
    out =
        put(put(out, "{\"type\":\"https://iana.org/assignments/http-problem-types#quota-exceeded\","
                     "\"title\":\"Too Many Requests\",\"status\":429,\"detail\":\""),
            cause_of(policies, count, result));
  if (result->retry_after != TIDEGATE_NEVER)
    out = put(put_number(out, " Try again in ", seconds(result->retry_after)), " s.");
  if (status != 429) {
    put(out, "\"}");
    return;
  }
  out = put(out, "\",\"violated-policies\":[");
  const char *separator = "";
  for (size_t i = 0; i < count; i++)
    if (policies[i].figures.denied) {
      out = put_name(put(out, separator), &policies[i]);
      separator = ",";
    }
  put(out, "]}");
}

static bool are_valid(const tidegate_item *items, size_t count, bool has_figures) {
  size_t limits = 0;
  for (size_t i = 0; items && i < count; i++) {
    if (!items[i].limiter)
      return false;
    limits += items[i].limiter->rule.count;
  }
  return limits >= 1 && limits <= (has_figures ? TIDEGATE_MAX_CALL_LIMITS : 1);
}

tidegate_status tidegate_answer_format(const tidegate_item *items, size_t count,
                                       const tidegate_result *result,
                                       const tidegate_figures *figures, tidegate_answer *answer) {
  if (!result || !answer)
    return TIDEGATE_ERR_ARGUMENT;
  answer->status = result->allowed ? 200 : result->blocked ? 403 : result->unavailable ? 503 : 429;
  answer->header_count = 0;
  answer->body = "";
  char *out = answer->storage;
  policy policies[TIDEGATE_MAX_CALL_LIMITS];
  size_t total = 0;
  if (answer->status == 200 || answer->status == 429) {
    tidegate_figures only = {.denied = !result->allowed,
                             .remaining = result->remaining,
                             .reset_after = result->reset_after,
                             .next_after = result->next_after};
    total = are_valid(items, count, figures)
                ? list_policies(items, count, figures ? figures : &only, policies)
                : 0;
    if (!total)
      return TIDEGATE_ERR_ARGUMENT;
    out = add_limit_headers(answer, policies, total, result);
  }
  if (result->allowed)
    return TIDEGATE_OK;
  if (result->retry_after != TIDEGATE_NEVER)
    out = add_number(answer, "Retry-After", out, seconds(result->retry_after));
  out = add(answer, "Cache-Control", out, put(out, "no-store"));
  out = add(answer, "Content-Type", out, put(out, "application/problem+json"));
  answer->body = out;
  put_problem(out, answer->status, policies, total, result);
  return TIDEGATE_OK;
}
