/* The stores of commands and servers that name none: files, so that they outlast reboots. */
#ifndef APP_COMMON_STATE_H
#define APP_COMMON_STATE_H

#include <limits.h>
#include <tidegate.h>

typedef struct app_state {
  char path[PATH_MAX];
  char url[3 * PATH_MAX + 16];
} app_state;

bool app_state_in(const char *directory, const char *name, app_state *state, tidegate_error *error);

/* The shell's. With `make`, its directory is made. */
bool app_state_of_shell(bool make, app_state *state, tidegate_error *error);

/* That of the server which listens at `address`, as listen_format gives it. It is in `directory`,
 * or if that is NULL, in $STATE_DIRECTORY or else beside the shell's. */
bool app_state_of_server(const char *directory, const char *address, bool make, app_state *state,
                         tidegate_error *error);

#endif
