/* Finds the format of a log's line, inside any wrappers, and makes a record of it. */
#ifndef TIDEGATE_REPLAY_READ_LOG_H
#define TIDEGATE_REPLAY_READ_LOG_H

#include "replay/read/entry.h"
#include "replay/read/pattern.h"
#include "replay/read/record.h"

/* ---- json.c ---- */

/* Reads a line that is a JSON object. A nested field is named by its path, as in request.uri, and
 * the items of an array are joined by commas. */

/* Starts zeroed, and holds the values of the last line. */
typedef struct replay_json {
  char *text;
  size_t room;
} replay_json;

bool replay_json_read(replay_json *json, replay_bytes line, replay_record *record,
                      replay_cause *cause);

/* ---- sshd.c ---- */

/* Starts zeroed. One attempt may have two lines, so it knows what recent connections have had. */
typedef struct replay_sshd {
  bool is_met;
  struct replay_sshd_connection {
    long port;
    bool awaits_password; /* its user is invalid, and that has been counted */
  } failed[1024];         /* by port */
} replay_sshd;

/* False if the line is not sshd's. Otherwise the record is empty unless it tells of a failure. */
bool replay_sshd_read(replay_sshd *self, replay_bytes line, replay_record *record);

/* ---- log.c ---- */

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
