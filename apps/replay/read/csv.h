/* Reads CSV. A row may take several lines. */
#ifndef TIDEGATE_REPLAY_READ_CSV_H
#define TIDEGATE_REPLAY_READ_CSV_H

#include <csv.h>
#include <stdbool.h>

#include "replay/containers.h"
#include "replay/read/entry.h"
#include "replay/read/record.h"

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

/* ---- Reads the rows of a CSV file by the names in its header ---- */

#define REPLAY_SEPARATORS ",;\t|"

/* Fills the record with a field for each cell, and sets its separator. Returns false, and leaves a
 * header that was read before, if the line has no column for the time. */
bool replay_table_read_header(replay_record *table, replay_bytes line);

/* The name of a column that is read and is there twice, or NULL. */
const char *replay_table_repeated(replay_record *table);

/* Whether every cell is empty. */
bool replay_row_is_blank(const replay_row *row);

/* Puts the row's values in the fields. */
bool replay_table_read_row(replay_record *table, const replay_row *row, replay_cause *cause);

#endif
