#include "match.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static int fold(char letter) {
  return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool match_header_name(const char *a, const char *b) {
  for (; *a && fold(*a) == fold(*b); a++, b++) {
  }
  return !*a && !*b;
}

/* Most frameworks answer HEAD by running the handler for GET. */
static bool method_matches(const char *pattern, const void *method) {
  return strcasecmp(pattern, method) == 0 ||
         (strcasecmp(pattern, "GET") == 0 && strcasecmp(method, "HEAD") == 0);
}

static bool host_matches(const char *pattern, const void *value) {
  const char *host = value;
  const char *bracket = host[0] == '[' ? strchr(host, ']') : NULL;
  size_t length = bracket ? (size_t)(bracket + 1 - host) : strcspn(host, ":");
  while (length > 0 && host[length - 1] == '.')
    length--;
  bool wildcard = pattern[0] == '*';
  size_t wanted = strlen(pattern + wildcard);
  return (wildcard ? length > wanted : length == wanted) &&
         strncasecmp(host + length - wanted, pattern + wildcard, wanted) == 0;
}

static bool pattern_matches(const char *pattern, const void *path) {
  return path_matches(pattern, path);
}

static bool any(const config_list *list, bool (*matches)(const char *, const void *),
                const void *value) {
  for (size_t i = 0; value && i < list->count; i++)
    if (matches(list->items[i], value))
      return true;
  return list->count == 0;
}

static bool has_header(const policy_request *request, const config_header *wanted) {
  for (size_t i = 0; i < request->header_count; i++) {
    const policy_header *header = &request->headers[i];
    if (match_header_name(header->name, wanted->name) &&
        (!wanted->value || strcasecmp(header->value, wanted->value) == 0))
      return true;
  }
  return false;
}

bool match_rule(const config_rule *rule, const policy_request *request, const path_forms *path) {
  if (!any(&rule->methods, method_matches, request->method) ||
      !any(&rule->paths, pattern_matches, path) || !any(&rule->hosts, host_matches, request->host))
    return false;
  for (size_t i = 0; i < rule->header_count; i++)
    if (!has_header(request, &rule->headers[i]))
      return false;
  return true;
}
