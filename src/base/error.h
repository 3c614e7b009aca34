/* Filling in a tidegate_error. */
#ifndef TG_BASE_ERROR_H
#define TG_BASE_ERROR_H

#include <tidegate.h>

/* Fills in `error`, unless it is NULL. Control characters in the message become '?'. */
__attribute__((format(printf, 3, 4))) void
tg_error_set(tidegate_error *error, tidegate_status status, const char *format, ...);

/* Sets the error and yields `status`. A macro, so that static analysis sees which. */
#define tg_fail(error, status, ...) (tg_error_set(error, status, __VA_ARGS__), (status))

/* The same, with the status's own message. */
static inline tidegate_status tg_fail_plainly(tidegate_error *error, tidegate_status status) {
  return tg_fail(error, status, "%s", tidegate_status_message(status));
}

#endif
