/* Reads the options that describe the input. */
#include "replay/read/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replay/read/pattern.h"

#define KINDS "csv json w3c"

/* A field may be named as its format writes it: $remote_user or %u. */
static char *field_name(const char *text, size_t length) {
  char *name = replay_need(strndup(text, length));
  if (*name == '%') {
    replay_choices unused = {0};
    char *pattern = replay_directive_read(name, &unused.time_format);
    free(unused.time_format);
    free(name);
    name = pattern;
  }
  char *start = strchr(name, '$');
  if (start && start <= name + 1) {
    start += 1 + (start[1] == '{');
    start[strcspn(start, "}")] = '\0';
    memmove(name, start, strlen(start) + 1);
  }
  return name;
}

static bool refuse_format(const char *format, replay_cause *cause) {
  replay_refuse_value(cause, "--format", (replay_bytes){format, strlen(format)},
                      "has no $field or %field, and is none of: " KINDS);
  for (const replay_preset *each = replay_presets; each < REPLAY_USUAL; each++) {
    size_t used = strlen(cause->text), length = each->name ? strcspn(each->name, " ") : 0;
    char word[32];
    snprintf(word, sizeof word, " %.*s", (int)length, length ? each->name : "");
    if (!each->is_wrapper && !strstr(cause->text, word))
      snprintf(cause->text + used, sizeof cause->text - used, "%s", word);
  }
  return false;
}

static bool read_format(replay_choices *self, const char *format, replay_cause *cause) {
  if (!strpbrk(format, "$%")) {
    self->preset = format;
    for (size_t i = 0; i < REPLAY_PRESETS; i++)
      if (replay_find_name(replay_presets[i].name, format) && strcmp(format, "or") != 0)
        return true;
    return replay_find_name(KINDS, format) || refuse_format(format, cause);
  }
  self->pattern = replay_directive_read(format, &self->time_format);
  replay_record record = {.choices = self, .preset = REPLAY_USUAL};
  replay_pattern *pattern = replay_pattern_open(self->pattern, false, &record, cause);
  bool has_time = false;
  for (uint32_t name = 0; name < record.names.count; name++)
    has_time |=
        record.meanings[name].role >= REPLAY_TIME && record.meanings[name].role <= REPLAY_DATE;
  bool is_read = pattern && (has_time || replay_refuse(cause, "--format has no field for the time, "
                                                              "such as $time_local or %t, and "
                                                              "--time names none of its fields"));
  replay_pattern_close(pattern);
  replay_record_free(&record);
  return is_read;
}

static bool read_cost(replay_choices *self, const char *text, replay_cause *cause) {
  for (int i = REPLAY_CHOSEN_COST; i < REPLAY_MOST_CHOSEN; i++) {
    text += strspn(text, " ");
    size_t whole = strcspn(text, "+"), length = whole;
    while (length && text[length - 1] == ' ')
      length--;
    self->fields[i] = field_name(text, length);
    if (!text[whole])
      return true;
    text += whole + 1;
  }
  return replay_refuse(cause, "--cost can add up 8 fields");
}

/* Reads "FIELD" or "FIELD:ms", or NULL. Returns the digits of the unit, or -1. */
static int read_with_unit(const char *text, char **field) {
  const char *colon = text ? strrchr(text, ':') : NULL;
  int unit = colon ? replay_find_name("s ms us ns", colon + 1) : 0;
  if (text)
    *field = field_name(text, unit ? (size_t)(colon - text) : strlen(text));
  return unit ? 3 * (unit - 1) : -1;
}

bool replay_choices_read(replay_choices *self, const replay_options *given, replay_cause *cause) {
  self->is_global = given->key && !strcmp(given->key, "global");
  if (given->key && !self->is_global)
    self->fields[REPLAY_CHOSEN_KEY] = field_name(given->key, strlen(given->key));
  const char *plus = given->time ? strchr(given->time, '+') : NULL;
  if (plus)
    self->fields[REPLAY_CHOSEN_DATE] = field_name(given->time, (size_t)(plus - given->time));
  self->time_digits =
      read_with_unit(plus ? plus + 1 : given->time, &self->fields[REPLAY_CHOSEN_TIME]);
  self->duration_digits = read_with_unit(given->duration, &self->fields[REPLAY_CHOSEN_DURATION]);
  char *end = "";
  long year = given->year ? strtol(given->year, &end, 10) : 0;
  if (given->year && (*end || year < 1970 || year > 2199))
    return replay_refuse(cause, "--year must be from 1970 to 2199");
  self->year = (int)year;
  return (!given->cost || read_cost(self, given->cost, cause)) &&
         (!given->format || read_format(self, given->format, cause));
}

void replay_choices_free(replay_choices *self) {
  free(self->pattern);
  free(self->time_format);
  for (int i = 0; i < REPLAY_MOST_CHOSEN; i++)
    free(self->fields[i]);
}
