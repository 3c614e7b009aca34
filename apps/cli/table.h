/* Rows of JSON as a table for a terminal. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include <jansson.h>

#define CLI_MOST_COLUMNS 6

typedef struct cli_cell {
  char text[512];
} cli_cell;

typedef struct cli_column {
  const char *heading;
  /* Either a member that is a string or an integer, or a function. `now` is in seconds. */
  const char *member;
  cli_cell (*cell)(const json_t *row, double now);
} cli_column;

/* `columns` ends with a zeroed one. Whatever the rows hold is shown as text. */
void cli_table_print(const cli_column *columns, const json_t *rows, size_t most_rows, double now);

/* A string member, made safe. */
cli_cell cli_cell_of(const json_t *row, const char *member);

__attribute__((format(printf, 1, 2))) cli_cell cli_cell_format(const char *format, ...);

#endif
