/* A line as named fields, which is what every reader makes of it, and what their names mean. */
#ifndef REPLAY_READ_RECORD_H
#define REPLAY_READ_RECORD_H

#include "replay/containers.h"
#include "replay/read/presets.h"

/* The fields that the user can name. A cost may be the sum of several. */
enum {
  REPLAY_CHOSEN_TIME,
  REPLAY_CHOSEN_DATE,
  REPLAY_CHOSEN_KEY,
  REPLAY_CHOSEN_DURATION,
  REPLAY_CHOSEN_COST
};
#define REPLAY_MOST_CHOSEN (REPLAY_CHOSEN_COST + 8)

/* What the user said of the input. Starts zeroed. */
typedef struct replay_choices {
  const char *preset;
  char *pattern;
  char *time_format; /* of the pattern's time, for strptime. \f stands for a fraction's digits */
  char *fields[REPLAY_MOST_CHOSEN];
  int time_digits, duration_digits; /* as in a preset, or -1 if no unit was named */
  int year;                         /* of the first date that has none, or 0 */
  bool is_global;                   /* all requests are one client's */
} replay_choices;

typedef struct replay_meaning {
  const replay_preset *under; /* the rest is worked out for one preset at a time */
  uint8_t sign_of;            /* the first preset that is recognised by the name */
  uint8_t role, rank;         /* of fields with one role, the lowest rank is used */
  int8_t digits;              /* of the unit that the name ends in, as in a preset, or -1 */
  uint16_t chosen;            /* a bit for each of the user's choices that names it */
  uint32_t header;            /* the id of its name as a header's, plus 1, or 0 */
} replay_meaning;

typedef struct replay_field {
  uint32_t name;
  replay_bytes value;
} replay_field;

/* Starts zeroed but for the choices. */
typedef struct replay_record {
  const replay_choices *choices;
  const replay_preset *preset;
  const char *kind; /* "csv", "json", "w3c" or "pattern" */
  char separator;   /* of CSV, or 0 */
  bool is_escaped;  /* the values have a server's backslashes */
  bool is_brief;    /* only times, clients and costs are wanted, and no optional X-Forwarded-For */
  unsigned repeats; /* how many more requests the line stands for */
  replay_field *fields;
  size_t count, room;
  replay_set names, headers;
  replay_meaning *meanings;
  size_t meaning_room;
} replay_record;

/* The id of a name. */
uint32_t replay_record_name(replay_record *record, const char *name, size_t length);
const char *replay_record_spelling(const replay_record *record, uint32_t name);

static inline void replay_record_add(replay_record *record, uint32_t name, replay_bytes value) {
  if (record->count == record->room)
    record->fields =
        replay_reserve(record->fields, &record->room, record->count + 1, sizeof *record->fields);
  record->fields[record->count++] = (replay_field){name, value};
}

/* Sets the preset by the fields' names, unless the user chose one. */
void replay_record_recognise(replay_record *record);

/* Whether it is in the format that the user named, if any. */
bool replay_record_is_wanted(const replay_record *record);

void replay_record_define(replay_record *record, uint32_t name);

/* Under the record's preset. */
static inline const replay_meaning *replay_record_meaning(replay_record *record, uint32_t name) {
  if (record->meanings[name].under != record->preset)
    replay_record_define(record, name);
  return &record->meanings[name];
}

void replay_record_free(replay_record *record);

#endif
