/* The lock on what the Redis stores of a process know. It is never held across I/O or a callback,
 * and fork waits for it, so a child finds everything whole. */
#ifndef TG_REDIS_LOCK_H
#define TG_REDIS_LOCK_H

#include <stdbool.h>

/* Call this before the others. False if memory ran out. */
bool tg_redis_lock_prepare(void);

void tg_redis_lock(void);
void tg_redis_unlock(void);

/* Fork also waits for the threads that are between these two calls, so that a child does not find
 * OpenSSL's own locks held. Take no lock of ours in between. */
void tg_redis_hold_off_fork(void);
void tg_redis_allow_fork(void);

/* A number that changes in the child after a fork. */
unsigned tg_redis_process(void);

#endif
