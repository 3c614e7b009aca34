#include "replay/read/pattern.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_FIELDS 256
/* How often a line's fields may be tried at a greater length, which keeps the time linear. */
#define MOST_RETRIES 64
#define NO_NAME UINT32_MAX
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* From WORD on, they have no space. PREFIX has no quote. */
typedef enum shape { TEXT, PREFIX, TIME, WORD, NUMBER, ADDRESS, ISO } shape;
#define SHAPES "text prefix time word number address iso"

/* A field, and the text that follows it. */
typedef struct step {
  uint32_t name;
  shape shape;
  int spaces;    /* that it has for certain */
  bool is_list;  /* such as "a, b : c" */
  bool is_host;  /* before a path, which begins at the slash */
  bool may_fail; /* it comes after $? */
  replay_bytes after;
  uint64_t after_word, after_mask; /* its bytes, or 0 where the field needs more care */
} step;

struct replay_pattern {
  replay_bytes start;
  size_t count;
  size_t brief_count; /* of the fields up to the last that a brief record needs */
  step steps[MOST_FIELDS];
  char text[]; /* of `start` and each `after` */
};

/* ---- Compiling ---- */

static int count_spaces(const char *text) {
  int spaces = 0;
  for (; *text; text++)
    spaces += *text == ' ';
  return spaces;
}

static void choose_shape(step *self, const char *name, replay_record *record) {
  replay_role role = replay_record_meaning(record, self->name)->role;
  const char *format = record->choices->time_format;
  if (role >= REPLAY_TIME && role <= REPLAY_END) {
    self->shape = format ? TEXT : TIME;
    self->spaces = format ? count_spaces(format) : !strcmp(name, "time_local");
  } else if (role == REPLAY_STATUS ||
             replay_find_name("remote_port server_port client_port", name)) {
    self->shape = NUMBER;
  } else if (role == REPLAY_CLIENT || role == REPLAY_LINE) {
    self->shape = role == REPLAY_CLIENT ? WORD : TEXT;
  }
  self->is_list =
      role == REPLAY_CLIENT || role == REPLAY_FORWARDED || !strncmp(name, "upstream_", 9);
}

/* Returns what follows the variable. */
static const char *read_variable(const char *at, char name[static 256], int *shape_place) {
  bool is_braced = *at == '{';
  size_t length = is_braced ? strcspn(++at, "}") : strspn(at, NAME_LETTERS);
  snprintf(name, 256, "%.*s", (int)length, at);
  char *space = strchr(name, ' ');
  *shape_place = space ? replay_find_name(SHAPES, space + 1) : 0;
  if (space)
    *space = '\0';
  return at + length + (is_braced && at[length]);
}

replay_pattern *replay_pattern_open(const char *text, bool of_words, replay_record *record,
                                    replay_cause *cause) {
  replay_pattern *self = replay_array(1, sizeof *self + 2 * strlen(text) + 1);
  char *out = self->text, name[256];
  replay_bytes *literal = &self->start;
  *literal = (replay_bytes){out, 0};
  for (bool may_fail = false; *text;) {
    if (text[0] == '$' && text[1] == '?') {
      may_fail = true;
      text += 2;
      continue;
    }
    if (*text != '$' || !text[1] || !strchr("{" NAME_LETTERS, text[1])) {
      *out++ = *text++;
      literal->length++;
      continue;
    }
    int shape_place;
    text = read_variable(text + 1, name, &shape_place);
    bool is_joined = self->count && !literal->length;
    if (is_joined && replay_find_name("is_args args query_string", name))
      continue;
    if (is_joined && replay_find_name("request_uri uri", name)) {
      self->steps[self->count - 1].is_host = true;
      *out++ = '/';
      literal->length++;
    } else if (is_joined || self->count == MOST_FIELDS) {
      replay_refuse_value(cause, "the field", (replay_bytes){name, strlen(name)},
                          is_joined ? "has nothing to part it from the one before"
                                    : "is past the 256 that a format may have");
      free(self);
      return NULL;
    }
    bool is_enclosed = literal->length && strchr("\"[", out[-1]);
    step *next = &self->steps[self->count++];
    *next = (step){.name = NO_NAME,
                   .shape = of_words && !is_enclosed ? WORD : TEXT,
                   .may_fail = may_fail,
                   .after = {out, 0}};
    if (strcmp(name, "_") != 0) {
      next->name = replay_record_name(record, name, strlen(name));
      choose_shape(next, name, record);
    }
    next->shape = shape_place ? (shape)(shape_place - 1) : next->shape;
    const replay_meaning *meaning =
        next->name == NO_NAME ? &(replay_meaning){0} : &record->meanings[next->name];
    if (!may_fail || meaning->chosen ||
        (meaning->role && meaning->role < REPLAY_REQUEST && meaning->role != REPLAY_FORWARDED))
      self->brief_count = self->count;
    literal = &next->after;
  }
  for (step *each = self->steps; each < self->steps + self->count; each++) {
    each->spaces *= *each->after.data != ']';
    if (each->after.length <= sizeof each->after_word && !each->is_host && !each->spaces) {
      memcpy(&each->after_word, each->after.data, each->after.length);
      memset(&each->after_mask, 0xff, each->after.length);
    }
  }
  return self;
}

void replay_pattern_close(replay_pattern *pattern) {
  free(pattern);
}

/* ---- Matching ---- */

static inline bool has_text(const char *at, const char *end, replay_bytes text) {
  if ((size_t)(end - at) < text.length)
    return false;
  for (size_t i = 0; i < text.length; i++)
    if (at[i] != text.data[i])
      return false;
  return true;
}

/* Whether the mark at `at` belongs to the field that began at `start`. */
static inline bool is_inside(const step *self, const char *start, const char *at, const char *end) {
  if (*at == '"') {
    const char *slashes = at;
    while (slashes > start && slashes[-1] == '\\')
      slashes--;
    return (at - slashes) % 2;
  }
  return *at == ' ' && self->is_list && at > start &&
         (at[-1] == ',' || has_text(at, end, (replay_bytes){" : ", 3}) ||
          (at - start > 2 && has_text(at - 2, end, (replay_bytes){" :", 2})));
}

/* The next place, from `at`, that has the first character of the text after the field. */
static inline const char *find_mark(const step *self, const char *start, const char *at,
                                    const char *end) {
  char mark = *self->after.data;
  for (; at < end; at++) {
    if (*at != mark && !(at = memchr(at, mark, (size_t)(end - at))))
      return end;
    if (!is_inside(self, start, at, end))
      break;
  }
  return at;
}

__attribute__((always_inline)) static inline bool has_shape(const step *self, const char *start,
                                                            const char *stop) {
  size_t length = (size_t)(stop - start);
  char key[TIDEGATE_ADDRESS_SIZE];
  const char *space;
  switch (self->shape) {
  case PREFIX:
    return !memchr(start, '"', length);
  case TIME:
    /* One that begins with a month's name goes on to its time of day. */
    return length && length < 64 && !memchr(start, '[', length) &&
           (*start < 'A' || memchr(start, ':', length));
  case WORD:
    space = *self->after.data == ' ' ? NULL : memchr(start, ' ', length);
    return length && (!space || (self->is_list && space > start && space[-1] == ','));
  case NUMBER:
    while (start < stop && *start >= '+' && *start <= '9' && *start != '/')
      start++;
    return length && start == stop;
  case ADDRESS:
    return replay_is_dotted((replay_bytes){start, length}) ||
           tidegate_address_key(start, length, 0, key) == TIDEGATE_OK;
  case ISO:
    return length >= 19 && start[4] == '-' && start[10] == 'T' && !memchr(start, ' ', length);
  default:
    return true;
  }
}

/* A try at one field. */
typedef struct extent {
  const char *start, *stop;
} extent;

/* Moves `stop` to the next place from there at which the field could end. */
static inline bool find_stop(const step *self, extent *field, const char *end, int *retries) {
  if (!self->after.length) {
    const char *space =
        self->shape >= TIME ? memchr(field->stop, ' ', (size_t)(end - field->stop)) : NULL;
    field->stop = space ? space : end;
    return has_shape(self, field->start, field->stop);
  }
  for (;; field->stop++) {
    if ((field->stop = find_mark(self, field->start, field->stop, end)) >= end)
      return false;
    if (has_text(field->stop, end, self->after)) {
      if (has_shape(self, field->start, field->stop))
        return true;
      if (--*retries < 0)
        return false;
    }
    /* Only padding may follow a word. */
    if (self->may_fail || (self->shape >= WORD && *field->stop == ' ' &&
                           !has_text(field->stop, end, (replay_bytes){"  ", 2})))
      return false;
  }
}

static inline extent begin_field(const step *self, const char *at, const char *end) {
  extent field = {at, at};
  for (int left = self->spaces; left && field.stop < end; field.stop++)
    left -= *field.stop == ' ';
  return field;
}

/* The hot path, for a field that ends at its first mark. NULL if it may not. A line is followed by
 * enough bytes to read it a word at a time. */
static inline const char *find_plain_stop(const step *self, const char *start, const char *end) {
  const uint64_t ones = UINT64_MAX / 0xff, marks = ones * (unsigned char)*self->after.data;
  const char *at = start;
  uint64_t word, found = 0;
  for (int left = 3; !found && left && at < end; left--) {
    memcpy(&word, at, sizeof word);
    word = le64toh(word) ^ marks;
    found = (word - ones) & ~word & ones << 7;
    at += found ? __builtin_ctzll(found) / 8 : 8;
  }
  if (at >= end || (!found && !(at = memchr(at, *self->after.data, (size_t)(end - at)))))
    return NULL;
  memcpy(&word, at, sizeof word);
  bool fits = (word & self->after_mask) == self->after_word && at + self->after.length <= end &&
              at > start && at[-1] != '\\' &&
              (!self->is_list || (at[-1] != ',' && at[-1] != ':' && at[1] != ':'));
  return fits && (self->shape == TEXT || has_shape(self, start, at)) ? at : NULL;
}

/* Returns how many fields there are, or 0. Each is as short as the rest of the line allows. */
static size_t split(const replay_pattern *self, size_t count, const char *at, const char *end,
                    extent *fields) {
  int retries = MOST_RETRIES;
  bool is_new = true; /* the field has not been tried from `at` */
  for (size_t i = 0;;) {
    const step *now = &self->steps[i];
    for (const char *stop; is_new && now->after_mask && (stop = find_plain_stop(now, at, end));
         now++) {
      fields[i] = (extent){at, stop};
      at = stop + now->after.length;
      if (++i == count)
        return i;
    }
    if (is_new)
      fields[i] = begin_field(now, at, end);
    if ((is_new = find_stop(now, &fields[i], end, &retries))) {
      at = fields[i].stop + now->after.length - now->is_host;
      if (++i == count)
        return i;
    } else if (now->may_fail) {
      return i + has_shape(now, fields[i].start, fields[i].stop);
    } else {
      do {
        if (i-- == 0 || --retries < 0)
          return 0;
      } while (self->steps[i].shape >= WORD && *self->steps[i].after.data == ' ');
      fields[i].stop++;
    }
  }
}

bool replay_pattern_match(const replay_pattern *self, replay_bytes line, replay_record *record) {
  const char *end = line.data + line.length;
  extent fields[MOST_FIELDS];
  size_t count = self->count && has_text(line.data, end, self->start)
                     ? split(self, record->is_brief ? self->brief_count : self->count,
                             line.data + self->start.length, end, fields)
                     : 0;
  record->count = 0;
  for (size_t i = 0; i < count; i++)
    if (self->steps[i].name != NO_NAME)
      replay_record_add(
          record, self->steps[i].name,
          (replay_bytes){fields[i].start, (size_t)(fields[i].stop - fields[i].start)});
  return count > 0;
}
