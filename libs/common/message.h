/* Exit statuses, and lines on standard error. */
#ifndef TIDEGATE_COMMON_MESSAGE_H
#define TIDEGATE_COMMON_MESSAGE_H

#include <stddef.h>

#include <tidegate.h>

enum { APP_DONE = 0, APP_DENIED = 1, APP_ERROR = 2 };

/* Prints "tidegate: MESSAGE" as one line, made safe for a terminal, so the arguments may be
 * untrusted. May be called from any thread. */
__attribute__((format(printf, 1, 2))) void app_say(const char *format, ...);

/* Says that, and has the value APP_ERROR. */
#define app_error(...) (app_say(__VA_ARGS__), APP_ERROR)

/* Describes an error for a caller. Returns NULL, which also serves as false. */
__attribute__((format(printf, 3, 4))) void *app_fail(tidegate_error *error, tidegate_status status,
                                                     const char *format, ...);

/* ---- Untrusted bytes, shown on a terminal as text ---- */

/* Copies `text` to `out`, with \xNN for each byte that is not part of a printable character in the
 * user's locale. What does not fit in `size`, which is at least 4, is cut and marked with "...".
 * Returns the columns that `out` takes. May be called from any thread. */
size_t app_safe_text(char *out, size_t size, const char *text, size_t length);

#endif
