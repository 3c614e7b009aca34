/* Keeping the library whole across fork. */
#ifndef TG_OS_FORK_H
#define TG_OS_FORK_H

#include <pthread.h>
#include <stdbool.h>

/* Call this before the rest. False if memory ran out. */
bool tg_fork_watch(void);

/* A number that changes in the child. */
unsigned tg_fork_generation(void);

/* Fork waits for the threads that are between these two calls. Do no I/O that may block there. */
void tg_fork_hold_off(void);
void tg_fork_allow(void);

/* Fork waits for these too, so a child finds the mutex free and what it guards whole. */
void tg_mutex_lock(pthread_mutex_t *mutex);
void tg_mutex_unlock(pthread_mutex_t *mutex);

/* Something to renew in the child, before fork returns there. It must not move while it is added.
 */
typedef struct tg_fork_hook {
  void (*in_child)(struct tg_fork_hook *hook);
  struct tg_fork_hook *previous, *next;
} tg_fork_hook;

void tg_fork_hook_add(tg_fork_hook *hook);
void tg_fork_hook_remove(tg_fork_hook *hook);

#endif
