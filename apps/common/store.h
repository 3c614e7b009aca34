/* Chooses and opens the store of a command. */
#ifndef APP_COMMON_STORE_H
#define APP_COMMON_STORE_H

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

#endif
