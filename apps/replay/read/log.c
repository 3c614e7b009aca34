#include "replay/read/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEEPEST 3

static replay_record *read_line(replay_log *self, replay_bytes line, replay_cause *cause);

/* Compose colours its prefix. */
static replay_bytes trimmed(replay_bytes line, bool of_colours) {
  const char *at = line.data, *end = at + line.length, *mark;
  while (at < end && (*at == ' ' || *at == '\t' || (of_colours && *at == '\033')))
    at = *at == '\033' && (mark = memchr(at, 'm', (size_t)(end - at))) ? mark + 1
         : *at == '\033'                                               ? end
                                                                       : at + 1;
  while (end > at && (end[-1] == ' ' || end[-1] == '\n' || end[-1] == '\r'))
    end--;
  return (replay_bytes){at, (size_t)(end - at)};
}

// NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST
static replay_record *unwrap(replay_log *self, replay_cause *cause) {
  replay_record *record = &self->record;
  if (!record->preset->is_wrapper)
    return record;
  if (!self->inner && self->depth < DEEPEST) {
    self->inner = replay_array(1, sizeof *self);
    *self->inner = (replay_log){.record.choices = record->choices, .depth = self->depth + 1};
  }
  if (self->inner)
    self->inner->record.is_brief = record->is_brief;
  for (size_t i = 0; self->inner && i < record->count; i++)
    if (replay_record_meaning(record, record->fields[i].name)->role == REPLAY_LINE)
      return read_line(self->inner, trimmed(record->fields[i].value, true), cause);
  return NULL;
}

static replay_record *read_by(replay_log *self, const replay_preset *preset, replay_bytes line,
                              replay_cause *cause) {
  replay_record *record = &self->record;
  replay_pattern **pattern = &self->patterns[preset - replay_presets];
  record->preset = preset;
  record->kind = "pattern";
  record->is_escaped = true;
  if (!*pattern)
    *pattern = replay_pattern_open(preset->pattern ? preset->pattern : record->choices->pattern,
                                   preset->pattern, record, cause);
  return replay_pattern_match(*pattern, line, record) ? unwrap(self, cause) : NULL;
}

static replay_record *read_by_presets(replay_log *self, replay_bytes line, replay_cause *cause) {
  const replay_choices *choices = self->record.choices;
  replay_record *found = self->likeliest ? read_by(self, self->likeliest, line, cause) : NULL;
  for (const replay_preset *each = replay_presets; !found && each->pattern; each++) {
    bool is_wanted = each->is_wrapper || (!choices->pattern && !choices->preset) ||
                     (choices->preset && replay_find_name(each->name, choices->preset));
    if (is_wanted && each != self->likeliest && (found = read_by(self, each, line, cause)) &&
        !each->is_loose && (!self->likeliest || each < self->likeliest))
      self->likeliest = each;
  }
  /* After the wrappers, since it may be loose enough to fit them too. */
  if (!found && choices->pattern && self->likeliest != REPLAY_USUAL &&
      (found = read_by(self, REPLAY_USUAL, line, cause)) && !self->likeliest)
    self->likeliest = REPLAY_USUAL;
  return found;
}

/* A system's log has other programs' lines beside sshd's, and those are passed over. */
static replay_record *read_text(replay_log *self, replay_bytes line, replay_cause *cause) {
  replay_record *record = &self->record, *found = NULL;
  const replay_choices *choices = record->choices;
  bool is_named = choices->preset && replay_find_name(REPLAY_SSHD->name, choices->preset);
  bool may_be_sshd = is_named || (!choices->preset && !choices->pattern && !self->likeliest);
  record->repeats = 0;
  if (may_be_sshd && replay_sshd_read(&self->sshd, line, record))
    return record;
  if ((!is_named && (found = read_by_presets(self, line, cause))) || !may_be_sshd ||
      !(is_named || self->sshd.is_met) || memmem(line.data, line.length, "sshd[", 5))
    return found;
  record->count = 0;
  return record;
}

static void drop_w3c_fields(replay_log *self) {
  free(self->w3c_fields);
  for (size_t i = 0; i < 2; i++) {
    replay_pattern_close(self->w3c[i]);
    self->w3c[i] = NULL;
  }
}

static replay_record *read_w3c(replay_log *self, replay_bytes line, replay_cause *cause) {
  replay_record *record = &self->record;
  bool has_tabs = memchr(line.data, '\t', line.length);
  if (!self->w3c[has_tabs]) {
    char *text = replay_array(strlen(self->w3c_fields) + 1, sizeof " ${ text}"), *out = text;
    for (const char *at = self->w3c_fields; *(at += strspn(at, " \t")); at += strcspn(at, " \t"))
      out += sprintf(out, "%s${%.*s text}",
                     out == text ? ""
                     : has_tabs  ? "\t"
                                 : " ",
                     (int)strcspn(at, " \t"), at);
    record->preset = REPLAY_USUAL;
    self->w3c[has_tabs] = replay_pattern_open(text, false, record, cause);
    free(text);
  }
  if (!self->w3c[has_tabs] || !replay_pattern_match(self->w3c[has_tabs], line, record))
    return NULL;
  record->kind = "w3c";
  record->is_escaped = false;
  replay_record_recognise(record);
  return record;
}

static replay_record *read_line(replay_log *self, replay_bytes line, replay_cause *cause) {
  replay_record *record = &self->record, *found;
  if (!line.length || *line.data == '#') {
    if (line.length > 8 && !memcmp(line.data, "#Fields:", 8)) {
      drop_w3c_fields(self);
      self->w3c_fields = replay_need(strndup(line.data + 8, line.length - 8));
    }
    record->count = 0;
    return line.length ? record : NULL;
  }
  if (record->choices->pattern && *record->choices->pattern == '{' &&
      (found = read_by(self, REPLAY_USUAL, line, cause)))
    return found;
  if (*line.data != '{')
    return self->w3c_fields ? read_w3c(self, line, cause) : read_text(self, line, cause);
  if (!replay_json_read(&self->json, line, record, cause) || !record->count)
    return NULL;
  record->kind = "json";
  record->is_escaped = false;
  replay_record_recognise(record);
  /* An entry of its own may have a field by a wrapper's name. */
  if (!(found = unwrap(self, cause)) && record->choices->fields[REPLAY_CHOSEN_KEY])
    (found = record)->preset = REPLAY_USUAL;
  return found;
}

replay_record *replay_log_read(replay_log *self, replay_bytes line, replay_cause *cause) {
  *cause->text = '\0';
  replay_record *found = read_line(self, trimmed(line, false), cause);
  bool is_unwanted = found && found->count && !replay_record_is_wanted(found);
  found = is_unwanted ? NULL : found;
  if (!found && !*cause->text)
    replay_refuse(cause, self->w3c_fields && !is_unwanted ? "it has fewer fields than #Fields names"
                         : self->record.choices->pattern || self->record.choices->preset
                             ? "it does not fit --format"
                             : "no known format has a time and a client there");
  return found;
}

void replay_log_free(replay_log *self) {
  if (self->inner)
    replay_log_free(self->inner);
  free(self->inner);
  for (size_t i = 0; i < REPLAY_PRESETS; i++)
    replay_pattern_close(self->patterns[i]);
  drop_w3c_fields(self);
  free(self->json.text);
  replay_record_free(&self->record);
}
// NOLINTEND(misc-no-recursion)
