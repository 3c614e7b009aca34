/* What a replay tells its user beside the figures: notes on how far to trust them, and progress. */
#ifndef TIDEGATE_REPLAY_NOTES_H
#define TIDEGATE_REPLAY_NOTES_H

#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. The notes may hold any bytes of the input. */
typedef struct replay_notes {
  char **items;
  size_t count, room;
} replay_notes;

__attribute__((format(printf, 2, 3))) void replay_note(replay_notes *notes, const char *format,
                                                       ...);

/* Drops all but the first `count`. */
void replay_notes_cut(replay_notes *notes, size_t count);

/* Prints them on standard error. */
void replay_notes_print(const replay_notes *notes);

void replay_notes_free(replay_notes *notes);

/* ---- Progress ---- */

/* One line on standard error, if that is a terminal, once the work has taken half a second. */

/* `total` is 0 if it is not known. Reads the clock, so call it once in many requests. */
void replay_progress(const char *verb, const char *subject, uint64_t requests, uint64_t done,
                     uint64_t total);

/* Call before printing anything else. */
void replay_progress_clear(void);

#endif
