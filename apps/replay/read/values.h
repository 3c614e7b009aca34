/* Reads the numbers in a line, as programs and spreadsheets write them. `separator` is that of a
 * CSV file, or 0. `digits` is the unit: 0 for seconds, 3 for milliseconds, and so on. */
#ifndef REPLAY_READ_VALUES_H
#define REPLAY_READ_VALUES_H

#include "replay/read/times.h"

/* With `digits` of -1, the size of a number tells its unit. */
bool replay_read_time(replay_bytes text, int digits, replay_timing *timing, char separator,
                      int64_t *time, replay_cause *cause);

bool replay_read_cost(replay_bytes text, int64_t *cost, replay_cause *cause);

/* `name` is for the message. */
bool replay_read_length(const char *name, replay_bytes text, int digits, char separator,
                        int64_t *length, replay_cause *cause);

#endif
