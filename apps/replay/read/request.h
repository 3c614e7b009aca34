/* Makes a request of a record. */
#ifndef REPLAY_READ_REQUEST_H
#define REPLAY_READ_REQUEST_H

#include "replay/read/entry.h"
#include "replay/read/record.h"
#include "replay/read/values.h"

/* What it keeps over one file. Starts zeroed but for the first four. */
typedef struct replay_maker {
  bool follows_proxies;
  bool http;           /* whether more of a request is wanted than its client */
  replay_set *sources; /* gets each replay_source that is used */
  replay_timing timing;

  unsigned chosen;        /* a bit for each of the user's choices that a request has had */
  bool has_keys;          /* some request has named its client */
  bool has_seconds;       /* a duration had a fraction, so that is its unit */
  uint64_t without_units; /* durations that were not used for want of one */

  const replay_preset *preset; /* of the last request, with its fields */
  uint32_t key_name, time_name;
  int digits;
  char stamp[96]; /* the last time read, which the next line most often repeats */
  size_t stamp_length;
  int64_t time;
  char *text; /* the strings of the last request */
  size_t text_room;
  tidegate_header *headers;
  size_t header_room;
} replay_maker;

bool replay_make_request(replay_maker *maker, replay_record *record, replay_entry *entry,
                         replay_cause *cause);

void replay_maker_free(replay_maker *maker);

#endif
