/* Wakes each held request at its time, all from one thread. */
#ifndef TIDEGATE_SERVER_HOLDS_H
#define TIDEGATE_SERVER_HOLDS_H

#include <stddef.h>
#include <stdint.h>

typedef struct holds holds;

/* NULL on failure. */
holds *holds_open(size_t capacity, void (*wake)(void *subject));

/* `until` is by tidegate_steady_now. No more than the capacity may be held at once. */
void holds_add(holds *self, int64_t until, void *subject);

/* Nothing may still be held. NULL is allowed. */
void holds_close(holds *self);

#endif
