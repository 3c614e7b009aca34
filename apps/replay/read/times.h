/* Reads the times of logs and traces, to the microsecond. Later digits are dropped. */
#ifndef REPLAY_READ_TIMES_H
#define REPLAY_READ_TIMES_H

#include "replay/read/entry.h"

/* Digits with an optional fraction after a point or a comma. A huge value gives INT64_MAX. */
bool replay_read_seconds(replay_bytes text, int64_t *microseconds);

/* ISO 8601, such as "2025-01-29T00:00:13.5+01:00". With no offset it is UTC. */
bool replay_read_iso_time(replay_bytes text, int64_t *time);

/* "29/Jan/2025:00:00:13 +0100", where the seconds may have a fraction. */
bool replay_read_log_time(replay_bytes text, int64_t *time);

/* Whether a limiter can decide at that time, which was read from `text`. */
bool replay_check_time(int64_t time, replay_bytes text, replay_cause *cause);

#endif
