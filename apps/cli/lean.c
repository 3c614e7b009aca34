/* The lean program's stand-ins for what only the full one has. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/program.h"
#include "cli/target.h"
#include "common/message.h"

static char **original_argv;

bool cli_program_start(int argc, char **argv) {
  size_t size = ((size_t)argc + 1) * sizeof *argv;
  original_argv = malloc(size);
  if (!original_argv) {
    app_say("out of memory");
    return false;
  }
  memcpy(original_argv, argv, size);
  return true;
}

bool cli_become_full(void) {
  char path[PATH_MAX + sizeof FULL_PROGRAM] = "";
  char *slash = readlink("/proc/self/exe", path, PATH_MAX) > 0 ? strrchr(path, '/') : NULL;
  if (!slash) {
    app_say("cannot find the rest of the program without /proc/self/exe: %s", strerror(errno));
    return false;
  }
  memcpy(slash + 1, FULL_PROGRAM, sizeof FULL_PROGRAM);
  execv(path, original_argv);
  app_say("cannot start the rest of the program, %s: %s", path, strerror(errno));
  return false;
}

bool cli_target_open_configured(cli_target *target) {
  (void)target;
  return cli_become_full();
}

static int hand_over(int argc, char **argv) {
  (void)argc;
  (void)argv;
  cli_become_full();
  return APP_ERROR;
}

int cli_replay(int argc, char **argv) {
  return hand_over(argc, argv);
}

int cli_serve(int argc, char **argv) {
  return hand_over(argc, argv);
}

int cli_check_config(int argc, char **argv) {
  return hand_over(argc, argv);
}
