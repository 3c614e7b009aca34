/* Wakes each held request at its time or when its client hangs up, all from one thread. */
#ifndef TIDEGATE_SERVER_HOLDS_H
#define TIDEGATE_SERVER_HOLDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct holds holds;

/* NULL on failure. */
holds *holds_open(size_t capacity, void (*wake)(void *subject, bool has_left));

/* `until` is by tidegate_steady_now. No more than the capacity may be held at once. */
void holds_add(holds *self, int64_t until, int socket, void *subject);

/* Nothing may still be held. NULL is allowed. */
void holds_close(holds *self);

#endif
