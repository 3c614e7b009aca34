/* The subcommands. Each gets its own name as argv[0], and returns the exit status. If standard
 * output could not be written, main says so and exits with APP_ERROR. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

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

/* Part of check-config. `words` are a domain and its entries, if there are any. */
int cli_check_envoy(const char *path, char *const *words, size_t count);

#endif
