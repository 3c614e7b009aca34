/* Exit statuses, and lines on standard error. */
#ifndef APP_COMMON_MESSAGE_H
#define APP_COMMON_MESSAGE_H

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

#endif
