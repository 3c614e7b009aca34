/* The Common and Combined log formats of Apache, nginx and others. */
#ifndef REPLAY_READ_ACCESS_LOG_H
#define REPLAY_READ_ACCESS_LOG_H

#include "replay/read/entry.h"

/* Starts zeroed. */
typedef struct replay_access_log {
  char stamp[48]; /* the last time read, which the next line most often repeats */
  size_t stamp_length;
  int64_t time;
  policy_header headers[2];
} replay_access_log;

/* `line` is followed by NUL. With `http`, a line that is read is also decoded in place. */
bool replay_access_log_read(replay_access_log *log, char *line, size_t length, bool http,
                            replay_entry *entry, replay_cause *cause);

#endif
