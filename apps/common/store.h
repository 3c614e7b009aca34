/* Chooses and opens the store of a command. */
#ifndef APP_COMMON_STORE_H
#define APP_COMMON_STORE_H

#include <tidegate.h>

/* The value of --store unless it is NULL, else $TIDEGATE_STORE unless it is empty, else
 * `otherwise`. */
const char *app_store_url(const char *option, const char *otherwise);

/* For tidegate_store_options.notice. The library tells of each event once, and this prints it. */
void app_store_notice(void *context, tidegate_notice kind, const char *message);

/* Opens a store whose notices are printed, unless `options`, which may be NULL, has a callback of
 * its own. Returns NULL after printing an error. */
tidegate_store *app_store_open(const char *url, const tidegate_store_options *options);

#endif
