/* Reads the dates of logs and traces, to the microsecond. Later digits are dropped. */
#ifndef REPLAY_READ_TIMES_H
#define REPLAY_READ_TIMES_H

#include "replay/read/entry.h"

/* ISO 8601, such as "2025-01-29T00:00:13.5+01:00". With no offset it is UTC. */
bool replay_read_iso_time(replay_bytes text, int64_t *time);

/* "29/Jan/2025:00:00:13 +0100", where the seconds may have a fraction. */
bool replay_read_log_time(replay_bytes text, int64_t *time);

/* By strptime, where \f in the format stands for the digits of a fraction. */
bool replay_read_formatted_time(replay_bytes text, const char *format, int64_t *time);

#endif
