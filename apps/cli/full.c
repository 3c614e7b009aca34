/* The full program has everything, and nothing to hand over to. */
#include "cli/program.h"

bool cli_program_start(int argc, char **argv) {
  (void)argc;
  (void)argv;
  return true;
}

bool cli_become_full(void) {
  return true;
}
