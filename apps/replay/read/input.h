/* Reads files of any of the formats, and accounts for every line. */
#ifndef REPLAY_READ_INPUT_H
#define REPLAY_READ_INPUT_H

#include "replay/notes.h"
#include "replay/read/options.h"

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

#endif
