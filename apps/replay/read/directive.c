/* Makes a pattern of nginx's log_format or Apache's LogFormat. */
#include "replay/read/pattern.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "replay/containers.h"
#include "replay/read/presets.h"

#define SPACES " \t\r\n"

/* ---- Quoting ---- */

/* Copies up to the quote, or to the end for 0, and returns what follows. */
static const char *copy_string(const char *at, char quote, char **out) {
  for (; *at && *at != quote; at++) {
    if (at[0] == '\\' && at[1] == '\n')
      at++;
    else if (at[0] == '\\' && at[1] && strchr("\"'\\tn", at[1]))
      *(*out)++ = (char)(*++at == 't' ? '\t' : *at == 'n' ? '\n' : *at);
    else
      *(*out)++ = *at;
  }
  return at + (*at != '\0');
}

/* A format may itself begin with a field in double quotes. Then fields follow outside them. */
static bool is_quoted(const char *text) {
  if (*text != '"')
    return *text == '\'';
  const char *at = text + 1;
  while (*at && *at != '"')
    at += 1 + (at[0] == '\\' && at[1]);
  return *at && (!strpbrk(at, "$%") || strchr(at, '\n'));
}

static char *unquote(const char *text) {
  char *result = replay_array(strlen(text) + 1, 1), *out = result;
  const char *at = text + strspn(text, SPACES);
  bool is_directive = !strncmp(at, "log_format", 10) || !strncasecmp(at, "LogFormat", 9) ||
                      !strncasecmp(at, "CustomLog", 9);
  if (!is_directive && !is_quoted(at))
    copy_string(text, '\0', &out);
  else
    while (*at && *at != ';') {
      char *piece = out;
      if (*at == '"' || *at == '\'')
        at = copy_string(at + 1, *at, &out);
      else if (*at == '$')
        for (; *at && !strchr(SPACES ";", *at); at++)
          *out++ = *at;
      else
        at += *at == '#' ? strcspn(at, "\n") : 1;
      if (piece == result && !strncasecmp(text, "CustomLog", 9) &&
          !memchr(piece, '%', (size_t)(out - piece)))
        out = piece; /* the log's path */
    }
  while (out > result && (out[-1] == '\n' || out[-1] == '\r'))
    out--;
  *out = '\0';
  return result;
}

/* ---- Apache's directives, in nginx's names ---- */

typedef struct translation {
  FILE *pattern;
  char time_format[128];
  long time_end; /* in the pattern, while another piece of the time may still follow */
  char between[16];
} translation;

static void add_time(translation *self, const char *argument) {
  bool is_end = !strncmp(argument, "end:", 4);
  argument += is_end ? 4 : !strncmp(argument, "begin:", 6) ? 6 : 0;
  const char *name = is_end ? "${end_time}" : "${time}";
  if (!*argument || replay_find_name("sec msec usec", argument)) {
    fprintf(self->pattern, *argument ? "%s" : "[%s]", name);
    return;
  }
  size_t used = strlen(self->time_format);
  if (used && self->time_end < 0) {
    fputs("${_}", self->pattern);
    return;
  }
  if (used)
    fseek(self->pattern, self->time_end, SEEK_SET);
  else
    fputs(name, self->pattern);
  snprintf(self->time_format + used, sizeof self->time_format - used, "%s%s",
           used ? self->between : "", strstr(argument, "sec_frac") ? "\f" : argument);
  self->time_end = ftell(self->pattern);
  *self->between = '\0';
}

static void add_field(translation *self, char letter, const char *argument) {
  static const char *const names[128] = {['a'] = "remote_addr",
                                         ['h'] = "remote_addr",
                                         ['u'] = "remote_user",
                                         ['r'] = "request",
                                         ['s'] = "status",
                                         ['m'] = "request_method",
                                         ['U'] = "uri",
                                         ['q'] = "args",
                                         ['v'] = "server_name",
                                         ['V'] = "host",
                                         ['p'] = "server_port",
                                         ['D'] = "duration_us",
                                         ['b'] = "body_bytes_sent",
                                         ['B'] = "body_bytes_sent",
                                         ['O'] = "bytes_sent",
                                         ['I'] = "request_length",
                                         ['T'] = "duration"};
  self->time_end = -1;
  if (letter == 'T' && replay_find_name("ms us", argument))
    fprintf(self->pattern, "${duration_%s}", argument);
  else if (letter > 0 && names[(int)letter] && (letter != 'a' || !*argument))
    fprintf(self->pattern, "${%s}", names[(int)letter]);
  else if (letter == 'a')
    fputs("${downstream_remote_address}", self->pattern);
  else if (*argument)
    fprintf(self->pattern, "${%s%s}",
            letter == 'i'   ? "http_"
            : letter == 'C' ? "cookie_"
                            : "",
            argument);
  else
    fputs("${_}", self->pattern);
}

static char *translate(const char *at, char **time_format) {
  char *pattern = NULL;
  size_t size;
  translation self = {.pattern = replay_need(open_memstream(&pattern, &size)), .time_end = -1};
  while (*at) {
    if (*at != '%' || at[1] == '%') {
      size_t used = strlen(self.between);
      snprintf(self.between + used, sizeof self.between - used, "%c", *at);
      fputc(*at, self.pattern);
      at += 1 + (*at == '%');
      continue;
    }
    char argument[128] = "";
    at += 1 + strspn(at + 1, "<>!,0123456789");
    if (*at == '{') {
      size_t length = strcspn(++at, "}");
      snprintf(argument, sizeof argument, "%.*s", (int)length, at);
      at += length + (at[length] != '\0');
    }
    if (*at == 't')
      add_time(&self, argument);
    else
      add_field(&self, *at, argument);
    at += strnlen(at, *at == '^' ? 3 : 1);
  }
  fputc('\0', self.pattern);
  fclose(self.pattern);
  *time_format = *self.time_format ? replay_need(strdup(self.time_format)) : NULL;
  return replay_need(pattern);
}

char *replay_directive_read(const char *text, char **time_format) {
  char *format = unquote(text);
  if (strchr(format, '$'))
    return format;
  char *pattern = translate(format, time_format);
  free(format);
  return pattern;
}
