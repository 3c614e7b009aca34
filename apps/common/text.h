/* Shows untrusted bytes on a terminal as text. */
#ifndef APP_COMMON_TEXT_H
#define APP_COMMON_TEXT_H

#include <stddef.h>

/* Copies `text` to `out`, with \xNN for each byte that is not part of a printable character in the
 * user's locale. What does not fit in `size`, which is at least 4, is cut and marked with "...".
 * Returns the columns that `out` takes. May be called from any thread. */
size_t app_safe_text(char *out, size_t size, const char *text, size_t length);

#endif
