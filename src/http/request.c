/* Reading the parts of a request, and of a response, that limits depend on. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"

tidegate_status tidegate_statuses_add(tidegate_statuses *statuses, const char *text,
                                      tidegate_error *error) {
  const char *at = text;
  do {
    size_t length = strcspn(at, ", ");
    bool is_class = length == 3 && strncasecmp(at + 1, "xx", 2) == 0;
    if (length != 3 || *at < '1' || *at > '5' || (!is_class && strspn(at, "0123456789") != 3))
      return tg_fail(error, TIDEGATE_ERR_ARGUMENT,
                     "failures must be statuses such as 401, or classes such as 4xx, not \"%.80s\"",
                     text);
    long first = strtol(at, NULL, 10) * (is_class ? 100 : 1);
    for (long status = first; status < first + (is_class ? 100 : 1); status++)
      statuses->words[status / 64] |= UINT64_C(1) << status % 64;
    at += length + strspn(at + length, ", ");
  } while (*at);
  return TIDEGATE_OK;
}

static bool is_blank(char byte) {
  return byte == ' ' || byte == '\t';
}

static int fold(char letter) {
  return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool tidegate_header_is(const char *name, const char *other) {
  while (*name && fold(*name) == fold(*other))
    name++, other++;
  return !*name && !*other;
}

char tidegate_url_take_byte(const char **cursor) {
  const char *at = (*cursor)++;
  if (at[0] != '%' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
    return at[0];
  long value = strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
  *cursor += value ? 2 : 0;
  return (char)(value ? value : '%');
}

/* ---- The values that may be keys ---- */

typedef struct span {
  const char *start;
  size_t length;
} span;

static span trimmed(const char *start, const char *end) {
  while (start < end && is_blank(*start))
    start++;
  while (start < end && is_blank(end[-1]))
    end--;
  return (span){start, (size_t)(end - start)};
}

static bool is_named(const tidegate_values *values, span given, const char *name) {
  return given.length == strlen(name) &&
         (values->ignores_case ? strncasecmp : strncmp)(given.start, name, given.length) == 0;
}

/* False if the value is new, and there are `most` already. */
static bool add_value(tidegate_values *values, span value, size_t most) {
  for (size_t i = 0; i < values->count; i++)
    if (values->items[i].length == value.length &&
        memcmp(values->items[i].start, value.start, value.length) == 0)
      return true;
  if (values->count == most)
    return false;
  values->items[values->count].start = value.start;
  values->items[values->count++].length = value.length;
  return true;
}

bool tidegate_find_header(const tidegate_header *headers, size_t count, const char *name,
                          tidegate_values *values) {
  for (size_t i = 0; i < count; i++)
    if (tidegate_header_is(headers[i].name, name) &&
        !add_value(values, trimmed(headers[i].value, strchr(headers[i].value, '\0')), 1))
      return false;
  return true;
}

static bool add_cookies(const char *cookies, const char *name, tidegate_values *values) {
  for (const char *end; *cookies; cookies = *end ? end + 1 : end) {
    end = cookies + strcspn(cookies, ";");
    const char *equals = memchr(cookies, '=', (size_t)(end - cookies));
    if (!equals || !is_named(values, trimmed(cookies, equals), name))
      continue;
    span value = trimmed(equals + 1, end);
    if (value.length >= 2 && value.start[0] == '"' && value.start[value.length - 1] == '"')
      value = (span){value.start + 1, value.length - 2};
    if (!add_value(values, value, TIDEGATE_MAX_VALUES))
      return false;
  }
  return true;
}

bool tidegate_find_cookie(const tidegate_header *headers, size_t count, const char *name,
                          tidegate_values *values) {
  for (size_t i = 0; i < count; i++)
    if (strcasecmp(headers[i].name, "Cookie") == 0 && !add_cookies(headers[i].value, name, values))
      return false;
  return true;
}

/* Decodes the text up to the next of `ends`, and moves past it. */
static span take_decoded(const char **cursor, const char *ends, char **space) {
  span text = {*space, 0};
  for (; **cursor && !strchr(ends, **cursor); text.length++) {
    bool is_space = **cursor == '+';
    char byte = tidegate_url_take_byte(cursor);
    *(*space)++ = (char)(is_space ? ' ' : byte);
  }
  return text;
}

bool tidegate_find_parameter(const char *target, const char *name, char *space,
                             tidegate_values *values) {
  for (const char *at = target + strcspn(target, "?#"); *at == '?' || *at == '&';) {
    at++;
    span given = take_decoded(&at, "=&#", &space);
    at += *at == '=';
    span value = take_decoded(&at, "&#", &space);
    if (is_named(values, given, name) && !add_value(values, value, TIDEGATE_MAX_VALUES))
      return false;
  }
  return true;
}

/* Each scheme keeps the spelling that its clients send, under which their usage is stored. */
static void spell_scheme(char *scheme, size_t length) {
  static const char *const unusual[] = {
      "AWS4-HMAC-SHA256", "Api-Key", "ApiKey", "DPoP", "HMAC", "JWT", "NTLM", "OAuth", "SSWS"};
  for (size_t i = 0; i < length; i++) {
    bool is_letter = (unsigned)((scheme[i] | 0x20) - 'a') < 26;
    scheme[i] = (char)(!is_letter ? scheme[i] : i ? scheme[i] | 0x20 : scheme[i] & ~0x20);
  }
  for (size_t i = 0; i < sizeof unusual / sizeof *unusual; i++)
    if (strlen(unusual[i]) == length && strncasecmp(scheme, unusual[i], length) == 0)
      memcpy(scheme, unusual[i], length);
}

size_t tidegate_authorization_key(char *value, size_t length, size_t *token) {
  size_t scheme = 0;
  while (scheme < length && !is_blank(value[scheme]))
    scheme++;
  size_t start = scheme;
  while (start < length && is_blank(value[start]))
    start++;
  *token = 0;
  if (!scheme || start == length)
    return length;
  spell_scheme(value, scheme);
  value[scheme] = ' ';
  *token = scheme + 1;
  memmove(value + *token, value + start, length - start);
  return *token + length - start;
}

/* ---- Preflights ---- */

static const char *find_header(const tidegate_header *headers, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (strcasecmp(headers[i].name, name) == 0 && *headers[i].value)
      return headers[i].value;
  return NULL;
}

bool tidegate_is_preflight(const char *method, const tidegate_header *headers, size_t count) {
  if (!method || strcmp(method, "OPTIONS") != 0)
    return false;
  const char *length = find_header(headers, count, "Content-Length");
  return find_header(headers, count, "Origin") &&
         find_header(headers, count, "Access-Control-Request-Method") &&
         (!length || strcmp(length, "0") == 0) &&
         !find_header(headers, count, "Transfer-Encoding") &&
         !find_header(headers, count, "Cookie") && !find_header(headers, count, "Authorization");
}
