/* Whether a rule applies to a request. */
#include "policy/matching.h"

#include <string.h>
#include <strings.h>

/* Most frameworks answer HEAD by running the handler for GET. */
static bool method_matches(const char *pattern, const void *method) {
  return strcasecmp(pattern, method) == 0 ||
         (strcasecmp(pattern, "GET") == 0 && strcasecmp(method, "HEAD") == 0);
}

span span_trim(const char *start, const char *end) {
  while (start < end && (*start == ' ' || *start == '\t'))
    start++;
  while (start < end && (end[-1] == ' ' || end[-1] == '\t'))
    end--;
  return (span){start, (size_t)(end - start)};
}

/* Proxies join repeated headers with commas, and pass on blanks that an application will drop. So a
 * value matches if it does as a whole, or if any of its members does. */
static bool value_matches(const char *pattern, const char *value,
                          bool (*matches)(const char *pattern, span text)) {
  const char *end = value + strlen(value);
  if (matches(pattern, span_trim(value, end)))
    return true;
  const char *member = value;
  for (const char *comma; (comma = strchr(member, ',')); member = comma + 1)
    if (matches(pattern, span_trim(member, comma)))
      return true;
  return member != value && matches(pattern, span_trim(member, end));
}

static bool is_text(const char *pattern, span text) {
  return strncasecmp(pattern, text.start, text.length) == 0 && !pattern[text.length];
}

span match_host_name(span text) {
  const char *host = text.start;
  const char *bracket = host[0] == '[' ? memchr(host, ']', text.length) : NULL;
  const char *port = bracket ? bracket + 1 : memchr(host, ':', text.length);
  size_t length = port ? (size_t)(port - host) : text.length;
  while (length > 0 && host[length - 1] == '.')
    length--;
  return (span){host, length};
}

static bool is_host(const char *pattern, span text) {
  span name = match_host_name(text);
  bool wildcard = pattern[0] == '*';
  size_t wanted = strlen(pattern + wildcard);
  return (wildcard ? name.length > wanted : name.length == wanted) &&
         strncasecmp(name.start + name.length - wanted, pattern + wildcard, wanted) == 0;
}

static bool host_matches(const char *pattern, const void *host) {
  return value_matches(pattern, host, is_host);
}

static bool pattern_matches(const char *pattern, const void *path) {
  return path_matches(pattern, path);
}

/* A request gets out of a rule only if it is beyond doubt what it asks for. */
static bool is_surely_host(const char *pattern, const void *host) {
  return !strchr(host, ',') && host_matches(pattern, host);
}

static bool is_surely_path(const char *pattern, const void *path) {
  const path_forms *forms = path;
  return !forms->unresolved && !forms->has_odd_separator && path_matches(pattern, path);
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
    const tidegate_header *header = &request->headers[i];
    if (tidegate_header_is(header->name, wanted->name) &&
        (!wanted->value || value_matches(wanted->value, header->value, is_text)))
      return true;
  }
  return false;
}

static bool holds(const config_condition *condition, const policy_request *request,
                  const path_forms *path, bool surely) {
  if (!any(&condition->methods, method_matches, request->method) ||
      !any(&condition->paths, surely ? is_surely_path : pattern_matches, path) ||
      !any(&condition->hosts, surely ? is_surely_host : host_matches, request->host))
    return false;
  for (size_t i = 0; i < condition->header_count; i++)
    if (!has_header(request, &condition->headers[i]))
      return false;
  return true;
}

bool match_rule(const config_rule *rule, const policy_request *request, const path_forms *path) {
  if (rule->never_matches ||
      !(match_is_empty(&rule->match) || holds(&rule->match, request, path, false)))
    return false;
  for (size_t i = 0; i < rule->unless_count; i++)
    if (holds(&rule->unless[i], request, path, true))
      return false;
  return true;
}

bool match_is_empty(const config_condition *condition) {
  return !condition->methods.count && !condition->hosts.count && !condition->paths.count &&
         !condition->header_count;
}
