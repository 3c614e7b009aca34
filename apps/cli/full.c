/* The program that bin/tidegate hands over to goes no further. */
#include "cli/commands.h"

bool cli_program_start(int argc, char **argv) {
  (void)argc;
  (void)argv;
  return true;
}

bool cli_become_full(void) {
  return true;
}
