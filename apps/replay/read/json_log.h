/* The JSON access logs of Caddy and Traefik: an object on each line. */
#ifndef REPLAY_READ_JSON_LOG_H
#define REPLAY_READ_JSON_LOG_H

#include "replay/read/entry.h"

/* Starts zeroed, and owns the strings of the last entry. */
typedef struct replay_json_log {
  struct json_t *object;
  policy_header *headers;
  size_t header_room;
  char *hops;
  size_t hop_room;
} replay_json_log;

bool replay_json_log_read(replay_json_log *log, const char *line, size_t length, bool http,
                          replay_entry *entry, replay_cause *cause);

void replay_json_log_free(replay_json_log *log);

#endif
