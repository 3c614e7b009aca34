/* Opening the local stores that stand behind a Redis store. */
#ifndef TG_LIMITER_FALLBACK_H
#define TG_LIMITER_FALLBACK_H

#include "store/store.h"

/* Sets the store's `journal` and `blocks`, and its `options.fallback` unless it has one. They are
 * files that the user's processes share by the store's scope, or else in memory. */
tidegate_status tg_fallback_open(tidegate_store *store, tidegate_error *error);

/* Gives it a fallback of its own, unless it has one or would not outlive a call or two. */
tidegate_status tg_fallback_open_private(tidegate_store *store, tidegate_error *error);

/* For a file at an absolute path. Linux only. */
tidegate_store *tg_store_open_file(const char *path, const tidegate_store_options *options,
                                   tidegate_error *error);

#endif
