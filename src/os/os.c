#include "os/os.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "core/error.h"
#include "core/exact.h"

#ifdef TIDEGATE_PORTABLE
#define STEADY_CLOCK CLOCK_MONOTONIC /* which counts suspended time on macOS */
#define BELL_CLOCK CLOCK_REALTIME    /* macOS has no pthread_condattr_setclock */
#else
#define STEADY_CLOCK CLOCK_BOOTTIME
#define BELL_CLOCK CLOCK_MONOTONIC
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif
#endif

static int64_t read_clock(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return time.tv_sec * TIDEGATE_SECOND + (uint32_t)time.tv_nsec / 1000;
}

int64_t tg_os_steady(void) {
  return read_clock(STEADY_CLOCK);
}

int64_t tg_os_unix_time(void) {
  return read_clock(CLOCK_REALTIME);
}

int64_t tg_os_anchor(void) {
  /* Being descheduled between two readings makes their difference too small, never too large. */
  int64_t anchor = INT64_MIN;
  for (int i = 0; i < 3; i++) {
    int64_t unix_time = tg_os_unix_time();
    anchor = tg_max(anchor, unix_time - tg_os_steady());
  }
  return anchor;
}

void tg_os_back_off(unsigned round) {
  if (round < 4) {
    sched_yield();
    return;
  }
  int cancellation;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation); /* the caller may hold locks */
  nanosleep(&(struct timespec){.tv_nsec = round < 64 ? 20000 : 500000}, NULL);
  pthread_setcancelstate(cancellation, NULL);
}

tidegate_status tg_os_random(void *bytes, size_t size, tidegate_error *error) {
  return getentropy(bytes, size) ? tg_os_fail(error, "read", "random bytes") : TIDEGATE_OK;
}

tidegate_status tg_os_fail(tidegate_error *error, const char *action, const char *subject) {
  tidegate_status status = errno == ENOMEM ? TIDEGATE_ERR_MEMORY : TIDEGATE_ERR_SYSTEM;
  return tg_fail(error, status, "cannot %s %.160s: %s", action, subject, strerror(errno));
}

void *tg_os_map(size_t size, int file) {
  /* Finds a free address on the boundary of a huge page, without which a file can have none. It is
   * only a hint, so another thread may take it first. */
  char *room = mmap(NULL, size + TG_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED)
    return NULL;
  munmap(room, size + TG_HUGE_PAGE);
  void *memory = mmap(room + (-(uintptr_t)room & (TG_HUGE_PAGE - 1)), size, PROT_READ | PROT_WRITE,
                      file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
  if (memory == MAP_FAILED)
    return NULL;
#ifndef TIDEGATE_PORTABLE
  /* Where huge pages are the default, a few keys would page in the whole table. */
  if (file < 0)
    madvise(memory, size, MADV_NOHUGEPAGE);
#endif
  return memory;
}

void tg_os_unmap(void *memory, size_t size) {
  munmap(memory, size);
}

void tg_os_make_huge(void *memory) {
#ifdef TIDEGATE_PORTABLE
  (void)memory;
#else
  madvise(memory, TG_HUGE_PAGE, MADV_HUGEPAGE);
  madvise(memory, TG_HUGE_PAGE, MADV_COLLAPSE);
#endif
}

bool tg_bell_open(tg_bell *bell) {
  *bell = (tg_bell){.mutex = PTHREAD_MUTEX_INITIALIZER};
  pthread_condattr_t attributes;
  if (pthread_condattr_init(&attributes))
    return false;
#ifndef TIDEGATE_PORTABLE
  pthread_condattr_setclock(&attributes, BELL_CLOCK);
#endif
  int failure = pthread_cond_init(&bell->condition, &attributes);
  pthread_condattr_destroy(&attributes);
  return !failure;
}

void tg_bell_ring(tg_bell *bell) {
  pthread_mutex_lock(&bell->mutex);
  bell->rung = true;
  pthread_cond_signal(&bell->condition);
  pthread_mutex_unlock(&bell->mutex);
}

void tg_bell_sleep(tg_bell *bell, int64_t duration) {
  int64_t end = read_clock(BELL_CLOCK) + tg_min(duration, 3600 * TIDEGATE_SECOND);
  struct timespec until = {end / TIDEGATE_SECOND, end % TIDEGATE_SECOND * 1000};
  pthread_mutex_lock(&bell->mutex);
  while (!bell->rung && pthread_cond_timedwait(&bell->condition, &bell->mutex, &until) == 0)
    continue;
  bell->rung = false;
  pthread_mutex_unlock(&bell->mutex);
}

void tg_bell_close(tg_bell *bell) {
  pthread_cond_destroy(&bell->condition);
  pthread_mutex_destroy(&bell->mutex);
}
