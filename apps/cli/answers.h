/* An operator's request from the command line, and its answer in words. */
#ifndef CLI_ANSWERS_H
#define CLI_ANSWERS_H

#include "admin/admin.h"
#include "cli/admin.h"
#include "cli/table.h"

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
