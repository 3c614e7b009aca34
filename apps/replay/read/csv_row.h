/* Splits lines into the cells of a row, which may take several lines. */
#ifndef REPLAY_READ_CSV_ROW_H
#define REPLAY_READ_CSV_ROW_H

#include <csv.h>
#include <stdbool.h>

#include "replay/set.h"

typedef struct replay_row {
  struct csv_parser parser;
  bool open; /* a quoted cell goes on in the next line */
  size_t count;
  size_t *ends; /* of each cell in `text`, past its NUL */
  size_t end_room;
  char *text;
  size_t text_room;
} replay_row;

void replay_row_init(replay_row *row);

/* Around a cell that has no quotes. At first they are dropped. */
void replay_row_keep_spaces(replay_row *row, bool keeps);

/* Starts a row, or goes on with an open one. Returns false, and drops the row, if its quotes cannot
 * be made sense of. */
bool replay_row_feed(replay_row *row, char separator, const char *line, size_t length);

/* Forgets an open row. */
void replay_row_drop(replay_row *row);

/* Followed by NUL. A cell past the last is empty. */
replay_bytes replay_row_cell(const replay_row *row, size_t index);

void replay_row_free(replay_row *row);

#endif
