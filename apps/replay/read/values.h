/* Reads the numbers in a line, as programs and spreadsheets write them. `separator` is that of a
 * CSV file, or 0. `digits` is the unit: 0 for seconds, 3 for milliseconds, and so on. */
#ifndef TIDEGATE_REPLAY_READ_VALUES_H
#define TIDEGATE_REPLAY_READ_VALUES_H

#include "replay/read/entry.h"

/* ---- times.c ---- */

/* Reads the times of logs and traces, to the microsecond. Later digits are dropped. */

#define YEAR_1980 (INT64_C(315532800) * TIDEGATE_SECOND)

/* How to read a file's times, and what had to be chosen. */
typedef struct replay_timing {
  const char *format; /* for strptime, where \f stands for the digits of a fraction. Or NULL */
  int64_t year_from;  /* a date with no year falls in the twelve months from this instant */
  int64_t last_dated; /* the last such date, or 0 */
  int first_year;     /* that was given to one, or 0 */
  int digits;         /* of the unit that was chosen for a number, or -1 */
} replay_timing;

/* By the format if there is one. Or else ISO 8601, "29/Jan/2025:00:00:13 +0100" or syslog's
 * "Jan 29 00:00:13". With no offset it is UTC. */
bool replay_read_date(replay_bytes text, replay_timing *timing, int64_t *time);

/* ---- values.c ---- */

/* With `digits` of -1, the size of a number tells its unit. */
bool replay_read_time(replay_bytes text, int digits, replay_timing *timing, char separator,
                      int64_t *time, replay_cause *cause);

bool replay_read_cost(replay_bytes text, int64_t *cost, replay_cause *cause);

/* `name` is for the message. */
bool replay_read_length(const char *name, replay_bytes text, int digits, char separator,
                        int64_t *length, replay_cause *cause);

#endif
