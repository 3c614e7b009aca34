/* Reads the options that describe the input. */
#ifndef TIDEGATE_REPLAY_READ_OPTIONS_H
#define TIDEGATE_REPLAY_READ_OPTIONS_H

#include "replay/read/entry.h"
#include "replay/read/record.h"

/* Each is NULL if it was not given. */
typedef struct replay_options {
  const char *format, *time, *key, *cost, *duration, *year;
} replay_options;

/* Free them whatever it returns. */
bool replay_choices_read(replay_choices *choices, const replay_options *given, replay_cause *cause);
void replay_choices_free(replay_choices *choices);

#endif
