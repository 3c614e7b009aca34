/* A request as a line of input gives it. */
#ifndef REPLAY_READ_ENTRY_H
#define REPLAY_READ_ENTRY_H

#include <stdbool.h>
#include <stdint.h>

#include "policy/policy.h"
#include "replay/set.h"

#define REPLAY_NO_WAITING (-1)
#define REPLAY_NO_DURATION (-1)
#define REPLAY_BLANK_ENTRY                                                                         \
  { .cost = 1, .timeout = REPLAY_NO_WAITING, .duration = REPLAY_NO_DURATION }

/* The strings last until the next line is read. */
typedef struct replay_entry {
  int64_t time, cost;
  int64_t timeout;  /* or REPLAY_NO_WAITING */
  int64_t duration; /* or REPLAY_NO_DURATION */
  replay_bytes client;
  bool from_log; /* so `client` is an address or a host name, and not a key to take as it is */
  /* The rest is filled in only if asked for, and as far as the line has it. */
  const char *peer; /* the connection's address, if the log has it apart from the client's */
  const char *forwarded_for;
  policy_request http; /* without its client */
} replay_entry;

/* Why a line is not a request. */
typedef struct replay_cause {
  char text[320];
} replay_cause;

/* Each sets the cause and returns false. The second words it as: NAME "VALUE" COMPLAINT. */
bool replay_refuse(replay_cause *cause, const char *text);
bool replay_refuse_value(replay_cause *cause, const char *name, replay_bytes value,
                         const char *complaint);

#endif
