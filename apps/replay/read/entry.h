/* A request as a line of input gives it. */
#ifndef REPLAY_READ_ENTRY_H
#define REPLAY_READ_ENTRY_H

#include <stdbool.h>
#include <stdint.h>

#include "policy/policy.h"
#include "replay/containers.h"

#define REPLAY_NO_WAITING (-1)
#define REPLAY_NO_DURATION (-1)
#define REPLAY_BLANK_ENTRY                                                                         \
  { .cost = 1, .timeout = REPLAY_NO_WAITING, .duration = REPLAY_NO_DURATION }

#define REPLAY_SLACK 8

/* Whether it is like an IPv4 address with no port, which is its own key. Parsing one would be a
 * sixth of a line's time. */
static inline bool replay_is_dotted(replay_bytes text) {
  bool is_dotted = text.length >= sizeof "0.0.0";
  for (size_t i = 0; i < text.length; i++)
    is_dotted &= text.data[i] >= '.' && text.data[i] <= '9' && text.data[i] != '/';
  return is_dotted;
}

/* The strings last until the next line is read. */
typedef struct replay_entry {
  int64_t time, cost;
  int64_t timeout;  /* or REPLAY_NO_WAITING */
  int64_t duration; /* or REPLAY_NO_DURATION */
  replay_bytes client;
  bool is_address;      /* or a host name, or a list whose last is the client. Else it is a key */
  bool may_be_any_text; /* so it is a key as it is, if it is no address */
  bool has_no_key;      /* the input names no clients */
  replay_bytes peer, forwarded_for; /* empty where the line has none */
  /* The rest is filled in only if asked for, and as far as the line has it. */
  int status;          /* 0 if there was no response */
  policy_request http; /* without its client */
} replay_entry;

/* A format, and the fields of it that were used. `key` is empty if there was none. */
typedef struct replay_source {
  char format[32], key[64], time[64];
  int digits; /* of the unit that was chosen for times that are numbers, or -1 */
  int year;   /* that was chosen for the first time that had none, or 0 */
} replay_source;

/* Why a line is not a request. */
typedef struct replay_cause {
  char text[320];
} replay_cause;

/* Each sets the cause and returns false. The second words it as: NAME "VALUE" COMPLAINT. */
bool replay_refuse(replay_cause *cause, const char *text);
bool replay_refuse_value(replay_cause *cause, const char *name, replay_bytes value,
                         const char *complaint);

#endif
