/* Reads a line that is a JSON object. A nested field is named by its path, as in request.uri, and
 * the items of an array are joined by commas. */
#ifndef REPLAY_READ_JSON_H
#define REPLAY_READ_JSON_H

#include "replay/read/entry.h"
#include "replay/read/record.h"

/* Starts zeroed, and holds the values of the last line. */
typedef struct replay_json {
  char *text;
  size_t room;
} replay_json;

bool replay_json_read(replay_json *json, replay_bytes line, replay_record *record,
                      replay_cause *cause);

#endif
