/* Reads files of any of the formats, and accounts for every line. */
#ifndef TIDEGATE_REPLAY_READ_INPUT_H
#define TIDEGATE_REPLAY_READ_INPUT_H

#include "replay/notes.h"
#include "replay/read/entry.h"
#include "replay/read/log.h"
#include "replay/read/record.h"

#define REPLAY_MOST_REQUESTS 2000000000

typedef struct replay_input {
  /* Takes a request, or returns false with the reason why it cannot. */
  bool (*add)(void *context, const replay_entry *entry, replay_cause *cause);
  void *context;
  bool http; /* whether `add` wants more of a request than its client */
  bool follows_proxies;
  const replay_choices *choices;
  replay_notes *notes;

  /* Over the files read so far. They start at 0. */
  uint64_t requests, unreadable;
  replay_set sources; /* of replay_source. The caller frees it */
  int64_t last_dated; /* as in replay_timing */
  int64_t tick;       /* of the coarsest file's clock: a power of ten up to a second, or a minute */
} replay_input;

/* Reads the descriptor to its end and closes it. Returns false after printing an error. */
bool replay_input_read(replay_input *input, int descriptor, const char *name);

/* Likewise for a path, where "-" is standard input. */
bool replay_input_read_path(replay_input *input, const char *path);

/* What to call the file at that path. */
const char *replay_input_name(const char *path);

/* ---- options.c: the options that describe the input ---- */

/* Each is NULL if it was not given. */
typedef struct replay_options {
  const char *format, *time, *key, *cost, *duration, *year;
} replay_options;

/* Free them whatever it returns. */
bool replay_choices_read(replay_choices *choices, const replay_options *given, replay_cause *cause);
void replay_choices_free(replay_choices *choices);

/* ---- advice.c: how a file that could not be read might be ---- */

/* Prints the file's first line, and the option that would read it. `second` may be empty. */
void replay_advise(const replay_choices *choices, const char *first, const char *second);

/* The names of the record's fields, or only of those that nothing reads. */
replay_cause replay_list_fields(replay_record *record, bool unused_only);

#endif
