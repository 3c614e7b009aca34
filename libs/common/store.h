/* Chooses and opens the store of a command. */
#ifndef TIDEGATE_COMMON_STORE_H
#define TIDEGATE_COMMON_STORE_H

#include <limits.h>

#include <tidegate.h>

/* The value of --store unless it is NULL, else $TIDEGATE_STORE unless it is empty, else
 * `otherwise`. */
const char *app_store_url(const char *option, const char *otherwise);

/* For the store that a file names, or NULL. */
void app_store_warn_of_conflict(const char *path, const char *named);

/* For tidegate_store_options.notice. The library tells of each event once, and this prints it. */
void app_store_notice(void *context, tidegate_notice kind, const char *message);

/* Opens a store whose notices are printed, unless `options`, which may be NULL, has a callback of
 * its own. Returns NULL after printing an error. */
tidegate_store *app_store_open(const char *url, const tidegate_store_options *options);

/* A store that has connected to nothing and created nothing, with which to check settings. */
tidegate_store *app_store_open_inert(const char *url, tidegate_error *error);
bool app_store_check(const char *url, tidegate_error *error);

/* Advertises the store as that of `program`, which runs the policy file at `path` unless that is
 * NULL. `place` says which of its kind it is. */
void app_store_advertise(tidegate_store *store, const char *program, const char *path,
                         const char *place);

/* Whether an advert's words are those of a program that runs that file. */
bool app_store_user_runs(const char *user, const char *path);

/* ---- Default stores ---- */

/* The stores of commands and servers that name none: files, so that they outlast reboots. */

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
