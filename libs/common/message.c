#include "common/message.h"

#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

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

/* ---- Untrusted bytes as text ---- */

static const char cut_mark[] = "...";

/* Kept apart from the global locale, which would change how the program reads its input. */
static locale_t user_locale;

static void load_user_locale(void) {
  user_locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
}

/* These count as printable, but reorder the text that follows them. */
static bool is_bidi_control(wchar_t c) {
  return (c >= 0x202A && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}

/* The bytes in the printable character that starts `text`, or 0 if there is none. */
static size_t printable_length(const char *text, size_t length, int *columns) {
  mbstate_t state = {0};
  wchar_t c = 0;
  size_t bytes = mbrtowc(&c, text, length, &state);
  if (bytes > length || is_bidi_control(c))
    return 0;
  *columns = wcwidth(c);
  return *columns < 0 ? 0 : bytes;
}

size_t app_safe_text(char *out, size_t size, const char *text, size_t length) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_user_locale);
  locale_t previous = uselocale(user_locale);

  size_t used = 0, columns = 0, used_at_cut = 0, columns_at_cut = 0;
  for (size_t at = 0; at < length;) {
    char escape[sizeof "\\xff"];
    const char *piece = text + at;
    int width = 0;
    size_t bytes = printable_length(piece, length - at, &width);
    at += bytes ? bytes : 1;
    if (!bytes) {
      width = snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)*piece);
      bytes = (size_t)width;
      piece = escape;
    }
    if (used + bytes >= size) {
      memcpy(out + used_at_cut, cut_mark, sizeof cut_mark);
      used = used_at_cut + strlen(cut_mark);
      columns = columns_at_cut + strlen(cut_mark);
      break;
    }
    memcpy(out + used, piece, bytes);
    used += bytes;
    columns += (size_t)width;
    if (used + sizeof cut_mark <= size) {
      used_at_cut = used;
      columns_at_cut = columns;
    }
  }
  out[used] = '\0';
  uselocale(previous);
  return columns;
}
