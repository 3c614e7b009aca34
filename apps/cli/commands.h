/* The subcommands. Each gets its own name as argv[0], and returns the exit status. If standard
 * output could not be written, main says so and exits with APP_ERROR. */
#ifndef TIDEGATE_CLI_COMMANDS_H
#define TIDEGATE_CLI_COMMANDS_H

#include <stdbool.h>
#include <stddef.h>

int cli_acquire(int argc, char **argv);
int cli_peek(int argc, char **argv);
int cli_reset(int argc, char **argv);
int cli_adjust(int argc, char **argv);
int cli_pause(int argc, char **argv);
int cli_stats(int argc, char **argv);
int cli_top(int argc, char **argv);
int cli_rules(int argc, char **argv);
int cli_block(int argc, char **argv);
int cli_unblock(int argc, char **argv);
int cli_blocks(int argc, char **argv);
int cli_override(int argc, char **argv);
int cli_overrides(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_pace(int argc, char **argv);
int cli_replay(int argc, char **argv);
int cli_serve(int argc, char **argv);
int cli_check_config(int argc, char **argv);

/* ---- The two programs ---- */

/* What differs between the programs: lean.c is in bin/tidegate, and full.c in the other. */

/* Call first, before the arguments are rearranged. Returns false after printing an error. */
bool cli_program_start(int argc, char **argv);

/* The lean program starts over as the full one, so call this before doing anything that must not
 * be done twice. Returns true in the full program, and false after printing an error. */
bool cli_become_full(void);

#endif
