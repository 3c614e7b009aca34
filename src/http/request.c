/* Reading the parts of a request, and of a response, that limits depend on. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/error.h"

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
