/* Reads the rows of a CSV file by the names in its header. */
#ifndef REPLAY_READ_TABLE_H
#define REPLAY_READ_TABLE_H

#include "replay/read/csv_row.h"
#include "replay/read/entry.h"
#include "replay/read/record.h"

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
