/* What the files of this folder offer the rest of the library. */
#ifndef TG_LIMITER_LIMITER_H
#define TG_LIMITER_LIMITER_H

#include <tidegate.h>

/* Makes a RELEASE call with no I/O. Redis hears of it with the store's later calls. */
void tg_release_without_waiting(const tidegate_call *call);

/* A store's `open_override`. */
tidegate_limiter *tg_override_open(tidegate_limiter *base, const char *rule);

/* For a file at an absolute path. Linux only. */
tidegate_store *tg_store_open_file(const char *path, const tidegate_store_options *options,
                                   tidegate_error *error);

#endif
