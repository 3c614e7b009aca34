/* What every store needs of the operating system. */
#ifndef TG_OS_OS_H
#define TG_OS_OS_H

#include <pthread.h>

#include <tidegate.h>

/* Microseconds on a clock that nobody sets, and that counts time spent suspended. */
int64_t tg_os_steady(void);

/* Microseconds since the Unix epoch, by the system clock. */
int64_t tg_os_unix_time(void);

/* What to add to tg_os_steady to get Unix time, as the system clock now has it. */
int64_t tg_os_anchor(void);

/* Gives way to other threads while waiting for a lock, for longer as `round` counts up from 0. */
void tg_os_back_off(unsigned round);

/* Up to 256 bytes. */
tidegate_status tg_os_random(void *bytes, size_t size, tidegate_error *error);

/* Fails with ERR_MEMORY or ERR_SYSTEM, and the message "cannot ACTION SUBJECT: errno's text". */
tidegate_status tg_os_fail(tidegate_error *error, const char *action, const char *subject);

#define TG_HUGE_PAGE ((size_t)2 << 20)

/* Shares the start of `file`, or with -1 gives zeroed memory that is paged in as it is used. NULL
 * on failure, with errno set. */
void *tg_os_map(size_t size, int file);
void tg_os_unmap(void *memory, size_t size);

/* Asks for the TG_HUGE_PAGE bytes at `memory` to be one page, where the system can. */
void tg_os_make_huge(void *memory);

/* Lets one thread sleep until another rings. A ring is kept until the next sleep. */
typedef struct tg_bell {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  bool rung;
} tg_bell;

bool tg_bell_open(tg_bell *bell);
void tg_bell_ring(tg_bell *bell);
/* May return early. */
void tg_bell_sleep(tg_bell *bell, int64_t duration);
void tg_bell_close(tg_bell *bell);

#endif
