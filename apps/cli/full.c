#include "cli/commands.h"
#include "cli/program.h"
#include "common/message.h"

bool cli_program_start(int argc, char **argv) {
  (void)argc;
  (void)argv;
  return true;
}

bool cli_become_full(void) {
  return true;
}

#define ABSENT(name)                                                                               \
  int name(int argc, char **argv) {                                                                \
    (void)argc;                                                                                    \
    return app_error("%s is not in this build", argv[0]);                                          \
  }
#ifndef HAVE_replay
ABSENT(cli_replay)
#endif
#ifndef HAVE_serve
ABSENT(cli_serve)
#endif
#ifndef HAVE_check_config
ABSENT(cli_check_config)
#endif
