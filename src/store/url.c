#include "store/url.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "rule/scan.h"

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+"

/* No message here quotes the URL, since a malformed one may have its password anywhere. */
static tidegate_status refuse(tidegate_error *error, const char *fault) {
  return tg_fail(error, TIDEGATE_ERR_URL, "bad store URL: %s", fault);
}

static int hex_digit(char c) {
  c = tg_lower(c);
  return tg_is_digit(c) ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* Appends the decoded bytes from `start` to `end`, and returns them. NULL for a bad escape. */
static char *decode(const char *start, const char *end, char **out) {
  char *part = *out;
  for (const char *at = start; at < end; at++) {
    char c = *at;
    if (c == '%') {
      if (end - at < 3 || hex_digit(at[1]) < 0 || hex_digit(at[2]) < 0)
        return NULL;
      c = (char)(hex_digit(at[1]) * 16 + hex_digit(at[2]));
      if (!c)
        return NULL;
      at += 2;
    }
    *(*out)++ = c;
  }
  *(*out)++ = '\0';
  return part;
}

static const char bad_escape[] = "a % must be followed by two hex digits; write %25 for a % itself";

static const char *parse_query(const char *at, tg_url *url, char **out) {
  for (; *at; at += *at == '&') {
    const char *end = at + strcspn(at, "&");
    const char *equals = at + strcspn(at, "=&");
    if (at == end)
      continue;
    if (equals == end)
      return "each option needs a value, as in timeout=250ms";
    if (url->option_count == TG_MAX_URL_OPTIONS)
      return "there are too many options";
    tg_url_option *option = &url->options[url->option_count];
    option->name = decode(at, equals, out);
    option->value = decode(equals + 1, end, out);
    if (!option->name || !option->value)
      return bad_escape;
    for (size_t i = 0; i < url->option_count; i++)
      if (strcmp(url->options[i].name, option->name) == 0)
        return "an option is given twice";
    url->option_count++;
    at = end;
  }
  return NULL;
}

/* Everything before the @ is hidden unless it is plainly a user's name: "redis://secret@host" is a
 * common slip. So is an option that is named like a password. */
static void show(const char *text, const char *authority, const char *host, tg_url *url) {
  size_t user = url->password ? strcspn(authority, ":") + 1 : 0;
  size_t place = strcspn(host, "?");
  size_t length = (size_t)snprintf(url->shown, sizeof url->shown, "%.*s%s%.*s",
                                   (int)((size_t)(authority - text) + user), text,
                                   host > authority ? "***@" : "", (int)place, host);
  char separator = '?';
  for (const char *at = host + place; *at++; at += strcspn(at, "&")) {
    size_t size = strcspn(at, "&");
    size_t name = strcspn(at, "=&");
    bool secret = memchr(at, '%', name) || (name >= 8 && !strncmp(at + name - 8, "password", 8));
    if (size == 0 || secret)
      continue;
    length += (size_t)snprintf(url->shown + length, sizeof url->shown - length, "%c%.*s", separator,
                               (int)size, at);
    separator = '&';
  }
}

tidegate_status tg_url_parse(const char *text, tg_url *url, tidegate_error *error) {
  if (strlen(text) > TG_MAX_URL)
    return refuse(error, "it is over 8192 bytes");
  size_t scheme = strspn(text, SCHEME_CHARACTERS);
  if (scheme == 0 || strncmp(text + scheme, "://", 3) != 0)
    return refuse(error, "write memory://, shared://NAME, shared:///path/to/file or redis://HOST");
  for (const char *at = text; *at; at++)
    if ((unsigned char)*at < ' ' || *at == 0x7f)
      return refuse(error, "it contains a line break or another control character");

  const char *authority = text + scheme + 3;
  const char *path = authority + strcspn(authority, "/?");
  const char *query = path + strcspn(path, "?");
  const char *host = path;
  while (host > authority && host[-1] != '@')
    host--;
  /* An @ further on means that a password's / or ? cut the authority short. */
  if (path > authority && strchr(path, '@'))
    return refuse(error, "write / and ? in a password as %2F and %3F, and any later @ as %40");

  memset(url, 0, offsetof(tg_url, shown));
  char *out = url->text;
  char *lowered = decode(text, text + scheme, &out);
  for (char *at = lowered; at && *at; at++)
    *at = tg_lower(*at);
  url->scheme = lowered;
  if (host > authority) {
    const char *colon = memchr(authority, ':', (size_t)(host - authority));
    const char *user = decode(authority, colon ? colon : host - 1, &out);
    const char *password = colon ? decode(colon + 1, host - 1, &out) : "";
    if (!user || !password)
      return refuse(error, bad_escape);
    url->user = *user ? user : NULL;
    url->password = *password ? password : NULL;
  }
  url->host = decode(host, path, &out);
  url->path = decode(path, query, &out);
  if (!url->host || !url->path)
    return refuse(error, bad_escape);
  const char *fault = *query ? parse_query(query + 1, url, &out) : NULL;
  if (fault)
    return refuse(error, fault);
  show(text, authority, host, url);
  return TIDEGATE_OK;
}

const char *tg_url_take(tg_url *url, const char *name) {
  for (size_t i = 0; i < url->option_count; i++)
    if (strcmp(url->options[i].name, name) == 0) {
      url->options[i].taken = true;
      return url->options[i].value;
    }
  return NULL;
}

tidegate_status tg_url_finish(const tg_url *url, tidegate_error *error) {
  for (size_t i = 0; i < url->option_count; i++)
    if (!url->options[i].taken)
      return tg_fail(error, TIDEGATE_ERR_URL,
                     "bad store URL: unknown option \"%.60s\" for %.30s://", url->options[i].name,
                     url->scheme);
  return TIDEGATE_OK;
}
