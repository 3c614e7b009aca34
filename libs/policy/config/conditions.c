/* Reads a rule's `match` and `unless`. */
#include "policy/config/rules.h"

#include <string.h>
#include <strings.h>

#include "policy/matching.h"

#define MAX_ALTERNATIVES 256

/* Each of these checks one alternative of a match, and gives the form to keep, or NULL. */

static const char *check_method(reader *in, size_t line, const char *method) {
  if (reader_made_of(method, LETTERS "_-"))
    return method;
  reader_fail(in, line, "\"%.80s\" is not a method: write one, or a list such as [GET, POST]",
              method);
  return NULL;
}

static const char *check_host(reader *in, size_t line, const char *host) {
  size_t length = strlen(host);
  bool literal = host[0] == '[' && host[length - 1] == ']';
  if (!literal && !reader_made_of(host + (strncmp(host, "*.", 2) == 0 ? 2 : 0), WORD ".")) {
    reader_fail(in, line,
                "\"%.80s\" is not a host: write example.com or \"*.example.com\", in ASCII and "
                "with no scheme or port",
                host);
    return NULL;
  }
  char *name = reader_copy(in, host);
  while (name && length > 1 && name[length - 1] == '.')
    name[--length] = '\0';
  return name;
}

static const char *check_path(reader *in, size_t line, const char *path) {
  const char *star = strchr(path, '*'), *problem = NULL;
  while (star && star != path && star[-1] == '/' && (!star[1] || star[1] == '/'))
    star = strchr(star + 1, '*');
  if (path[0] != '/')
    problem = "must start with /";
  else if (star)
    problem = "may have * only as a whole segment, as in /users/*/export or /api/*";
  else if (strpbrk(path, "?#;"))
    problem = "must have no query, fragment or parameter";
  else if (strpbrk(path, "{}<>") || strstr(path, "/:"))
    problem = "has a placeholder, which would match only itself: write * instead";
  else if (strstr(path, " /") || strstr(path, ",/"))
    problem = "looks like several: write a list such as [/a, /b]";
  if (problem) {
    reader_fail(in, line, "the path \"%.80s\" %s", path, problem);
    return NULL;
  }
  char *space = reader_allocate(in, PATH_SPACE(strlen(path)), 1);
  return space ? path_read(path, space).resolved : NULL;
}

static bool read_alternatives(reader *in, const yaml_node_t *node, const char *what,
                              const char *(*check)(reader *, size_t, const char *),
                              config_list *list) {
  if (!node)
    return true;
  if (!reader_check_count(in, node, what, reader_count(node), MAX_ALTERNATIVES) ||
      !reader_texts(in, node, what, list))
    return false;
  for (size_t i = 0; i < list->count; i++) {
    list->items[i] = check(in, reader_line(reader_item(in, node, i)), list->items[i]);
    if (!list->items[i])
      return false;
  }
  return true;
}

/* `value` is NULL where the header is one text: "NAME" or "NAME: VALUE". */
static bool read_header(reader *in, const yaml_node_t *name, const yaml_node_t *value,
                        config_header *header) {
  char *text = reader_text(in, name, "header");
  if (!text)
    return false;
  char *colon = value ? NULL : strchr(text, ':');
  if (colon) {
    *colon++ = '\0';
    header->value = colon + strspn(colon, " ");
  }
  header->name = text;
  if (!reader_made_of(text, HTTP_TOKEN))
    return reader_fail(in, reader_line(name), "header must be NAME or {NAME: VALUE}");
  if (!reader_is_blank(value) && !(header->value = reader_text(in, value, "a header's value")))
    return false;
  if (header->value && (!*header->value || strcmp(header->value, "*") == 0))
    header->value = NULL;
  return true;
}

static bool read_headers(reader *in, const yaml_node_t *node, config_condition *condition) {
  if (!node)
    return true;
  bool pairs = node->type == YAML_MAPPING_NODE;
  condition->header_count = pairs ? reader_pair_count(node) : reader_count(node);
  if (!reader_check_count(in, node, "header", condition->header_count, CONFIG_MAX_HEADERS) ||
      !(condition->headers =
            reader_allocate(in, condition->header_count, sizeof *condition->headers)))
    return false;
  for (size_t i = 0; i < condition->header_count; i++) {
    const yaml_node_t *name = pairs ? reader_key(in, node, i) : reader_item(in, node, i);
    if (!read_header(in, name, pairs ? reader_value(in, node, i) : NULL, &condition->headers[i]))
      return false;
    for (size_t j = 0; j < i; j++)
      if (tidegate_header_is(condition->headers[j].name, condition->headers[i].name))
        return reader_fail(in, reader_line(name), "the header %.80s is given twice",
                           condition->headers[i].name);
  }
  return true;
}

static bool read_condition(reader *in, const yaml_node_t *node, const char *what,
                           config_condition *condition) {
  enum { METHOD, HOST, PATH, HEADER, FIELDS };
  static const char *const names[] = {"method", "host", "path", "header", NULL};
  const yaml_node_t *fields[FIELDS] = {0};
  bool is_read =
      reader_fields(in, node, what, names, fields) &&
      read_alternatives(in, fields[METHOD], "method", check_method, &condition->methods) &&
      read_alternatives(in, fields[HOST], "host", check_host, &condition->hosts) &&
      read_alternatives(in, fields[PATH], "path", check_path, &condition->paths) &&
      read_headers(in, fields[HEADER], condition);
  in->settings->reads_methods |= condition->methods.count > 0;
  in->settings->reads_paths |= condition->paths.count > 0;
  return is_read;
}

static bool read_unless(reader *in, const yaml_node_t *node, config_rule *rule) {
  rule->unless_count = reader_count(node);
  if (!reader_check_count(in, node, "unless", rule->unless_count, MAX_ALTERNATIVES) ||
      !(rule->unless = reader_allocate(in, rule->unless_count, sizeof *rule->unless)))
    return false;
  for (size_t i = 0; i < rule->unless_count; i++) {
    if (!read_condition(in, reader_item(in, node, i), "unless", &rule->unless[i]))
      return false;
    if (match_is_empty(&rule->unless[i]))
      return reader_fail(in, reader_line(node), "an empty unless would leave every request out");
  }
  return true;
}

bool conditions_read(reader *in, const yaml_node_t *match, const yaml_node_t *unless,
                     config_rule *rule) {
  rule->never_matches = match && match->type == YAML_SCALAR_NODE &&
                        strcasecmp((const char *)match->data.scalar.value, "never") == 0;
  return (reader_is_blank(match) || rule->never_matches ||
          read_condition(in, match, "match", &rule->match)) &&
         (!unless || read_unless(in, unless, rule));
}
