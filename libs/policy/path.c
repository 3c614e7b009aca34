#include "policy/path.h"

#include <string.h>
#include <tidegate.h>

/* A client may name the whole URL, as in "GET http://example.com/login". */
static const char *skip_authority(const char *target) {
  if (*target == '/')
    return target;
  const char *end = target + strcspn(target, ":/?");
  return strncmp(end, "://", 3) == 0 ? end + 3 + strcspn(end + 3, "/\\?") : target;
}

static bool ends_with_segment(const char *start, const char *end, const char *segment) {
  size_t length = strlen(segment);
  return (size_t)(end - start) >= length && memcmp(end - length, segment, length) == 0;
}

/* Writes every segment, ".." included. Returns whether servers would read the path differently. */
static bool split(const char *cursor, char *start, bool *has_odd_separator) {
  bool disputed = false, has_parameter = false;
  char *out = start;
  while (*cursor && *cursor != '?') {
    char *segment = out;
    *out++ = '/';
    bool in_parameter = false;
    while (*cursor && *cursor != '?') {
      char written = *cursor, byte = tidegate_url_take_byte(&cursor);
      if (byte == '/' || byte == '\\' || written == '#') {
        *has_odd_separator |= written != '/';
        disputed |= written == '#';
        break;
      }
      if (byte == ';')
        in_parameter = has_parameter = true;
      if (!in_parameter)
        *out++ = (char)(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
    }
    if (out == segment + 1 || ends_with_segment(segment, out, "/."))
      out = segment;
    disputed |= ends_with_segment(segment, out, "/..");
  }
  *out = '\0';
  return disputed || (has_parameter && *has_odd_separator);
}

size_t path_segment_length(const char *segment) {
  return 1 + strcspn(segment + 1, "/");
}

static void resolve(const char *path, char *start) {
  char *out = start;
  while (*path) {
    size_t length = path_segment_length(path);
    if (ends_with_segment(path, path + length, "/..")) {
      while (out > start && *--out != '/') {
      }
    } else {
      memcpy(out, path, length);
      out += length;
    }
    path += length;
  }
  *out = '\0';
}

path_forms path_read(const char *target, char *space) {
  path_forms forms = {.resolved = space};
  if (!split(skip_authority(target), space, &forms.has_odd_separator))
    return forms;
  char *resolved = space + strlen(space) + 1;
  resolve(space, resolved);
  return (path_forms){resolved, space, forms.has_odd_separator};
}

/* However a server reads a disputed path, it only drops segments. So with `may_drop`, the rule
 * applies if dropping some could leave the pattern. */
static bool reaches(const char *pattern, const char *path, bool may_drop) {
  while (*pattern && strcmp(pattern, "/*") != 0) {
    if (!*path)
      return false;
    size_t length = path_segment_length(path), wanted = path_segment_length(pattern);
    if (ends_with_segment(pattern, pattern + wanted, "/*") ||
        (length == wanted && memcmp(path, pattern, length) == 0))
      pattern += wanted;
    else if (!may_drop)
      return false;
    path += length;
  }
  return may_drop || *pattern || !*path;
}

bool path_matches(const char *pattern, const path_forms *path) {
  if (path->unresolved)
    return reaches(pattern, path->unresolved, true);
  return reaches(pattern, path->resolved, path->has_odd_separator && strstr(pattern, "/*/"));
}
