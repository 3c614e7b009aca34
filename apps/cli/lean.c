/* The lean program's stand-ins for what only the full one has. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/admin.h"
#include "cli/commands.h"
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

/* Returns only if that failed. */
static int hand_over(void) {
  char self[PATH_MAX] = "";
  char *slash = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
  if (!slash)
    return app_error("cannot find the rest of the command: /proc/self/exe: %s", strerror(errno));
  *slash = '\0';
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", self, FULL_PROGRAM);
  execv(path, original_argv);
  return app_error("cannot start the rest of the command, %s: %s", path, strerror(errno));
}

bool cli_become_full(void) {
  hand_over();
  return false;
}

bool cli_target_open_configured(cli_target *target) {
  (void)target;
  return cli_become_full();
}

int cli_peek_or_reset_client(cli_target *target, const char *id, bool resets, cli_style style) {
  (void)target, (void)id, (void)resets, (void)style;
  return hand_over();
}

#define HAND_OVER(command)                                                                         \
  int command(int argc, char **argv) {                                                             \
    (void)argc, (void)argv;                                                                        \
    return hand_over();                                                                            \
  }

HAND_OVER(cli_top)
HAND_OVER(cli_rules)
HAND_OVER(cli_block)
HAND_OVER(cli_unblock)
HAND_OVER(cli_blocks)
HAND_OVER(cli_override)
HAND_OVER(cli_overrides)
HAND_OVER(cli_replay)
HAND_OVER(cli_check_config)
HAND_OVER(cli_serve)
