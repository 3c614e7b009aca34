/* Makes a record of a line that is a JSON object. */
#include "replay/read/log.h"

#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#define DEEPEST 64

typedef struct reading {
  replay_record *record;
  char *out;
  bool has_value; /* since the last name */
  size_t known;   /* fields of the line before, which most likely has the same names */
  size_t depth, length;
  size_t starts[DEEPEST]; /* of each object's names in the path */
  char path[256];
} reading;

static uint32_t name_of(const reading *self) {
  replay_record *record = self->record;
  if (record->count < self->known) {
    uint32_t id = record->fields[record->count].name;
    replay_bytes name = replay_set_get(&record->names, id);
    if (name.length == self->length + 1 && !memcmp(name.data, self->path, self->length))
      return id;
  }
  return replay_record_name(record, self->path, self->length);
}

static int take_text(void *context, const char *text, size_t length) {
  reading *self = context;
  replay_record *record = self->record;
  if (self->has_value) {
    *self->out++ = ',';
    record->fields[record->count - 1].value.length += 1 + length;
  } else {
    replay_record_add(record, name_of(self), (replay_bytes){self->out, length});
  }
  self->has_value = true;
  self->out = (char *)memcpy(self->out, text, length) + length;
  return true;
}

static int take_null(void *context) {
  return take_text(context, "", 0);
}

static int take_boolean(void *context, int value) {
  return take_text(context, value ? "true" : "false", value ? 4 : 5);
}

static int take_string(void *context, const unsigned char *text, size_t length) {
  return take_text(context, (const char *)text, length);
}

static int enter_object(void *context) {
  reading *self = context;
  if (self->depth == DEEPEST)
    return false;
  self->starts[self->depth++] = self->length;
  return true;
}

static int take_name(void *context, const unsigned char *name, size_t length) {
  reading *self = context;
  size_t at = self->starts[self->depth - 1];
  if (at && at < sizeof self->path)
    self->path[at++] = '.';
  length = length < sizeof self->path - at ? length : sizeof self->path - at;
  memcpy(self->path + at, name, length);
  self->length = at + length;
  self->has_value = false;
  return true;
}

static int leave_object(void *context) {
  reading *self = context;
  self->length = self->starts[--self->depth];
  self->has_value = false;
  return true;
}

static bool parse(replay_json *json, replay_bytes line, replay_record *record) {
  static const yajl_callbacks callbacks = {.yajl_null = take_null,
                                           .yajl_boolean = take_boolean,
                                           .yajl_number = take_text,
                                           .yajl_string = take_string,
                                           .yajl_start_map = enter_object,
                                           .yajl_map_key = take_name,
                                           .yajl_end_map = leave_object};
  reading self;
  self.record = record;
  self.out = json->text =
      replay_reserve(json->text, &json->room, line.length + 1 + REPLAY_SLACK, 1);
  self.known = record->count;
  self.has_value = false;
  self.depth = self.length = record->count = 0;
  yajl_handle parser = replay_need(yajl_alloc(&callbacks, NULL, &self));
  yajl_config(parser, yajl_dont_validate_strings, 1);
  bool is_read =
      yajl_parse(parser, (const unsigned char *)line.data, line.length) == yajl_status_ok &&
      yajl_complete_parse(parser) == yajl_status_ok;
  yajl_free(parser);
  return is_read;
}

/* Without escape=json, nginx writes \x22, which JSON spells \u0022. */
static bool parse_mended(replay_json *json, replay_bytes line, replay_record *record) {
  char *mended = replay_array(2 * line.length + 1, 1), *out = mended;
  for (size_t i = 0; i < line.length; i++) {
    *out++ = line.data[i];
    if (line.data[i] == '\\' && ++i < line.length)
      out = line.data[i] == 'x' ? stpcpy(out, "u00") : (char *)memcpy(out, line.data + i, 1) + 1;
  }
  bool is_read = parse(json, (replay_bytes){mended, (size_t)(out - mended)}, record);
  free(mended);
  return is_read;
}

bool replay_json_read(replay_json *json, replay_bytes line, replay_record *record,
                      replay_cause *cause) {
  line.length -= line.data[line.length - 1] == ',';
  return parse(json, line, record) || parse_mended(json, line, record) ||
         replay_refuse(cause, "not a whole JSON object");
}
