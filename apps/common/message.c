#include "common/message.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

#define LONGEST_LINE 2048

void app_say(const char *format, ...) {
  /* Longer than `safe`, so that a message which is cut gets marked as such. */
  char message[LONGEST_LINE + 1];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);

  char safe[LONGEST_LINE];
  app_safe_text(safe, sizeof safe, message, strlen(message));
  fprintf(stderr, "tidegate: %s\n", safe);
}

void *app_fail(tidegate_error *error, tidegate_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  error->status = status;
  return NULL;
}
