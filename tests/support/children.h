/* Child processes for cmocka tests. */
#ifndef TESTS_SUPPORT_CHILDREN_H
#define TESTS_SUPPORT_CHILDREN_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <unistd.h>

#include <cmocka.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Forks. In the child, a failed assertion aborts. The child must end with _exit. */
pid_t child_start(void);

/* Waits for the child, which must exit with status 0. */
void child_finish(pid_t child);

/* Waits for the child to stop. */
void child_await_stop(pid_t child);

/* Kills and reaps the child, which must not have ended by itself. */
void child_kill(pid_t child);

/* Zeroed memory that children forked later share. It lasts as long as the process. */
void *common_memory(size_t size);

/* Returns once `count` callers have arrived. `arrived` starts at 0, in common memory. */
void line_up(atomic_int *arrived, int count);

/* A seeded sequence, the same everywhere. Returns a number below `bound`. */
unsigned draw(uint64_t *seed, unsigned bound);

#endif
