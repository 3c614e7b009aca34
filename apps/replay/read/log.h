/* Finds the format of a log's line, inside any wrappers, and makes a record of it. */
#ifndef REPLAY_READ_LOG_H
#define REPLAY_READ_LOG_H

#include "replay/read/json.h"
#include "replay/read/pattern.h"
#include "replay/read/sshd.h"

/* Reads at one depth of wrapping. Starts zeroed but for the record's choices. */
typedef struct replay_log {
  replay_record record;
  replay_json json;
  replay_sshd sshd;
  replay_pattern *patterns[REPLAY_PRESETS]; /* the last is the user's */
  const replay_preset *likeliest;           /* the first that has fitted a line */
  char *w3c_fields;                         /* of the last #Fields line */
  replay_pattern *w3c[2];                   /* for them, between spaces and between tabs */
  struct replay_log *inner;
  int depth;
} replay_log;

/* NULL, with the cause, if the line is in no known format. A comment gives an empty record. */
replay_record *replay_log_read(replay_log *log, replay_bytes line, replay_cause *cause);

void replay_log_free(replay_log *log);

#endif
