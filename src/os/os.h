/* What every store needs of the operating system. */
#ifndef TG_OS_OS_H
#define TG_OS_OS_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

#include <tidegate.h>

#ifdef TIDEGATE_PORTABLE
#define TG_STEADY_CLOCK CLOCK_MONOTONIC /* which counts suspended time on macOS */
#else
#define TG_STEADY_CLOCK CLOCK_BOOTTIME
#endif

/* Microseconds on a clock that nobody sets, and that counts time spent suspended. */
int64_t tg_os_steady(void);

/* Microseconds since the Unix epoch, by the system clock. */
int64_t tg_os_unix_time(void);

/* What to add to tg_os_steady to get Unix time, as the system clock now has it. */
int64_t tg_os_anchor(void);

/* Gives way to other threads while waiting for a lock, for longer as `round` counts up from 0. */
void tg_os_back_off(unsigned round);

/* The least of `bytes` and the memory that the machine and RLIMIT_AS allow. */
uint64_t tg_os_memory(uint64_t bytes);

/* Up to 256 bytes. */
tidegate_status tg_os_random(void *bytes, size_t size, tidegate_error *error);

/* Fails with ERR_MEMORY or ERR_SYSTEM, and the message "cannot ACTION SUBJECT: errno's text". */
tidegate_status tg_os_fail(tidegate_error *error, const char *action, const char *subject);

/* Lets one thread sleep until another sets it, which then holds until the next wait. */
typedef struct tg_event {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  bool is_set;
} tg_event;

bool tg_event_open(tg_event *event);
void tg_event_set(tg_event *event);
/* May return early. */
void tg_event_wait(tg_event *event, int64_t duration);
void tg_event_close(tg_event *event);

/* ---- Descriptors ---- */

/* A descriptor that the library keeps between calls. A daemon may close every descriptor, and the
 * number may then come to name something of the program's, even the same file. */

typedef struct tg_descriptor {
  int number; /* or -1 */
  dev_t device;
  ino_t inode;
  off_t position; /* a file's, set to tell this opening of it from others. -1 for a socket */
} tg_descriptor;

/* False with errno set, and then `number` is closed. */
bool tg_descriptor_keep(tg_descriptor *descriptor, int number);

bool tg_descriptor_is_ours(const tg_descriptor *descriptor);

/* Whether `number` is open on the same file. */
bool tg_descriptor_has_file_of(const tg_descriptor *descriptor, int number);

/* Leaves the number alone unless it is still ours. */
void tg_descriptor_close(tg_descriptor *descriptor);

#endif
