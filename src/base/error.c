#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#define STATUS_ROW(status, message) {#status, message},
static const struct {
  const char *name;
  const char *message;
} statuses[] = {TIDEGATE_STATUSES(STATUS_ROW)};

static bool known(tidegate_status status) {
  return (size_t)status < sizeof statuses / sizeof *statuses;
}

const char *tidegate_status_name(tidegate_status status) {
  return known(status) ? statuses[status].name : "unknown";
}

const char *tidegate_status_message(tidegate_status status) {
  return known(status) ? statuses[status].message : "unknown error";
}

void tg_error_set(tidegate_error *error, tidegate_status status, const char *format, ...) {
  if (!error)
    return;
  error->status = status;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  for (unsigned char *at = (unsigned char *)error->message; *at; at++) {
    if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) /* UTF-8 for the C1 controls */
      at[0] = at[1] = '?';
    else if (*at < ' ' || *at == 0x7f)
      *at = '?';
  }
}
