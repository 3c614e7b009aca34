/* bin/tidegate hands `serve` to another program, so only someone who goes around it gets here. */
#include "cli/commands.h"
#include "common/message.h"

int cli_serve(int argc, char **argv) {
  (void)argc;
  (void)argv;
  return app_error("this file is only a part of the command: run bin/tidegate");
}
