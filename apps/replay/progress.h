/* One line on standard error, if that is a terminal, once the work has taken half a second. */
#ifndef REPLAY_PROGRESS_H
#define REPLAY_PROGRESS_H

#include <stdint.h>

/* `total` is 0 if it is not known. Reads the clock, so call it once in many requests. */
void replay_progress(const char *verb, const char *subject, uint64_t requests, uint64_t done,
                     uint64_t total);

/* Call before printing anything else. */
void replay_progress_clear(void);

#endif
