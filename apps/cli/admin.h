/* The commands that need no rule text, since the store describes itself. */
#ifndef CLI_ADMIN_H
#define CLI_ADMIN_H

#include "cli/target.h"

#define CLI_ADMIN_HELP                                                                             \
  "  --store URL    where the state is kept (default $TIDEGATE_STORE)\n"                           \
  "  --config FILE  take the store from a server's configuration\n"                                \
  "  --json         print JSON\n"

/* For peek and reset, with neither --limit nor --rule. Returns the exit status. */
int cli_peek_or_reset_client(cli_target *target, const char *id, bool resets, cli_style style);

/* Opens a store that exists. If none is named, it lists those that are in use, and returns false.
 */
bool cli_admin_open(cli_target *target);

#endif
