/* Request paths, read so that no spelling of a path escapes the rule for it. */
#ifndef TIDEGATE_POLICY_PATH_H
#define TIDEGATE_POLICY_PATH_H

#include <stdbool.h>
#include <stddef.h>

/* Both forms are decoded and in lower case, with no query, ";parameter", or empty or "." segment.
 * Each segment follows a slash, so the root is "". */
typedef struct path_forms {
  const char *resolved; /* with each ".." applied */
  /* NULL, unless servers disagree on where this path leads. Then: with no segment dropped. */
  const char *unresolved;
  bool has_odd_separator; /* such as %2F, which some servers take as part of a segment */
} path_forms;

/* The bytes that path_read needs for a target of that length. */
#define PATH_SPACE(length) (2 * ((length) + 2))

/* The forms point into `space`. */
path_forms path_read(const char *target, char *space);

/* Of the segment that starts here, with its slash. */
size_t path_segment_length(const char *segment);

/* `pattern` is a resolved form. A star stands for a segment, or at the end for everything below. */
bool path_matches(const char *pattern, const path_forms *path);

#endif
