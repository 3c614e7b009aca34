/* What a reader must know to trust the figures, kept for the terminal and the page. */
#ifndef REPLAY_NOTES_H
#define REPLAY_NOTES_H

#include <stddef.h>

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

#endif
