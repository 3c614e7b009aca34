/* The lines of a plain or gzipped file. */
#ifndef REPLAY_READ_LINES_H
#define REPLAY_READ_LINES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REPLAY_LONGEST_LINE (1 << 20)
#define REPLAY_LONGEST_LINE_TEXT "1 MiB"

typedef struct replay_lines replay_lines;

typedef struct replay_line {
  char *text; /* without its line end or a BOM, and followed by NUL and REPLAY_SLACK. The caller may
                 change it */
  size_t length;
  uint64_t number;
  bool too_long; /* then the text is empty */
} replay_line;

/* Takes over the descriptor. */
replay_lines *replay_lines_open(int descriptor);

/* Returns false at the end, or on failure. The text lasts until the next call. */
bool replay_lines_next(replay_lines *lines, replay_line *line);

/* Why the file could not be read to its end, or NULL. */
const char *replay_lines_failure(const replay_lines *lines);

/* How many bytes have been taken from the descriptor. */
uint64_t replay_lines_offset(const replay_lines *lines);

void replay_lines_close(replay_lines *lines);

#endif
