/* Wakes each held request at its time or when its client hangs up, all from one thread. */
#ifndef TIDEGATE_SERVER_RUNTIME_DELAYS_H
#define TIDEGATE_SERVER_RUNTIME_DELAYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct delays delays;

/* NULL on failure. */
delays *delays_open(size_t capacity, void (*wake)(void *subject, bool has_left));

/* `until` is by tidegate_steady_now. No more than the capacity may be held at once. */
void delays_add(delays *self, int64_t until, int socket, void *subject);

/* Nothing may still be held. NULL is allowed. */
void delays_close(delays *self);

#endif
