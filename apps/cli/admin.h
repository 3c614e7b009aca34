/* The commands that need no rule text, since the store describes itself. */
#ifndef TIDEGATE_CLI_ADMIN_H
#define TIDEGATE_CLI_ADMIN_H

#include <jansson.h>

#include "admin/admin.h"
#include "cli/target.h"

/* ---- Rows of JSON as a table for a terminal ---- */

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

/* ---- Opening a store, and client.c ---- */

#define CLI_ADMIN_HELP                                                                             \
  "  --store URL    where the state is kept (default $TIDEGATE_STORE)\n"                           \
  "  --config FILE  take the store from a server's configuration\n"                                \
  "  --json         print JSON\n"

/* For peek and reset, with neither --limit nor --rule. Returns the exit status. */
int cli_peek_or_reset_client(cli_target *target, const char *id, bool resets, cli_style style);

/* Opens a store that exists. If none is named, it lists those that are in use, and returns false.
 */
bool cli_admin_open(cli_target *target);

/* ---- answers.c: an operator's request from the command line, and its answer in words ---- */

/* Opens the target's store if need be. The answer is printed if JSON is asked for. NULL after
 * printing an error. */
json_t *cli_ask(cli_target *target, admin_function *function, admin_request request,
                cli_style style);

/* A member in seconds, less `from`, such as "4m12s". Null is `never`. */
cli_cell cli_time_cell(const json_t *row, const char *member, double from, const char *before,
                       const char *never);

cli_cell cli_client_cell(const json_t *row, double now);

double cli_now_of(const json_t *answer);

#endif
