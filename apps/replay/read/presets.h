/* The formats that are recognised, and what their fields mean. */
#ifndef REPLAY_READ_PRESETS_H
#define REPLAY_READ_PRESETS_H

#include <stdbool.h>

#include "replay/containers.h"

typedef enum replay_role {
  REPLAY_UNUSED,
  REPLAY_TIME,  /* when the request came */
  REPLAY_STAMP, /* when the line was written, which is when the request ended */
  REPLAY_END,   /* likewise, in a line that also has the time */
  REPLAY_DATE,
  REPLAY_KEY,
  REPLAY_CLIENT,
  REPLAY_PEER, /* the connection's address, where the log has it apart from the client's */
  REPLAY_FORWARDED,
  REPLAY_COST,
  REPLAY_TIMEOUT,
  REPLAY_DURATION,
  REPLAY_REQUEST, /* the whole request line */
  REPLAY_METHOD,
  REPLAY_TARGET,
  REPLAY_QUERY,
  REPLAY_HOST,
  REPLAY_STATUS,
  REPLAY_AGENT,
  REPLAY_REFERER,
  REPLAY_LOGGER,
  REPLAY_MESSAGE, /* which a line of a program's own log has */
  REPLAY_LINE,    /* another format's, which this one wraps */
  REPLAY_ROLES
} replay_role;

/* A list is of words, the likeliest first. */
typedef struct replay_preset {
  const char *name;                 /* NULL for fields that are no product's */
  const char *pattern;              /* as in pattern.h. NULL for named fields */
  const char *signs;                /* a list of the fields by which it is recognised */
  const char *fields[REPLAY_ROLES]; /* lists, ahead of those of the last preset */
  const char *header_prefix;
  int duration_digits; /* 0 for seconds, 3 for milliseconds, and so on */
  bool has_any_unit;   /* so a duration that is a whole number may not be in seconds */
  bool is_wrapper;
  bool is_loose; /* it also fits lines of the presets before it */
} replay_preset;

#define REPLAY_PRESETS 33
/* In the order in which they are tried. The last has the usual names. */
extern const replay_preset replay_presets[REPLAY_PRESETS];
#define REPLAY_SSHD (&replay_presets[REPLAY_PRESETS - 2])
#define REPLAY_USUAL (&replay_presets[REPLAY_PRESETS - 1])

/* A name's place in a list, from 1, or 0. Case is ignored, and "_", "-" and a space are alike. */
int replay_find_name(const char *list, const char *name);
bool replay_is_name(replay_bytes word, const char *name);

#endif
