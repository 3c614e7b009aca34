#include "os/os.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/exact.h"

#ifdef TIDEGATE_PORTABLE
#define EVENT_CLOCK CLOCK_REALTIME /* macOS has no pthread_condattr_setclock */
#else
#define EVENT_CLOCK CLOCK_MONOTONIC
#endif

static int64_t read_clock(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return time.tv_sec * TIDEGATE_SECOND + (uint32_t)time.tv_nsec / 1000;
}

int64_t tg_os_steady(void) {
  return read_clock(TG_STEADY_CLOCK);
}

int64_t tidegate_steady_now(void) {
  return tg_os_steady();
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

uint64_t tg_os_memory(uint64_t bytes) {
  struct rlimit space;
  if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur < bytes)
    bytes = space.rlim_cur;
  uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  return machine < bytes ? machine : bytes;
}

tidegate_status tg_os_random(void *bytes, size_t size, tidegate_error *error) {
  return getentropy(bytes, size) ? tg_os_fail(error, "read", "random bytes") : TIDEGATE_OK;
}

tidegate_status tg_os_fail(tidegate_error *error, const char *action, const char *subject) {
  tidegate_status status = errno == ENOMEM ? TIDEGATE_ERR_MEMORY : TIDEGATE_ERR_SYSTEM;
  return tg_fail(error, status, "cannot %s %.160s: %s", action, subject, strerror(errno));
}

bool tg_event_open(tg_event *event) {
  *event = (tg_event){.mutex = PTHREAD_MUTEX_INITIALIZER};
  pthread_condattr_t attributes;
  if (pthread_condattr_init(&attributes))
    return false;
#ifndef TIDEGATE_PORTABLE
  pthread_condattr_setclock(&attributes, EVENT_CLOCK);
#endif
  int failure = pthread_cond_init(&event->condition, &attributes);
  pthread_condattr_destroy(&attributes);
  return !failure;
}

void tg_event_set(tg_event *event) {
  pthread_mutex_lock(&event->mutex);
  event->is_set = true;
  pthread_cond_signal(&event->condition);
  pthread_mutex_unlock(&event->mutex);
}

void tg_event_wait(tg_event *event, int64_t duration) {
  int64_t end = read_clock(EVENT_CLOCK) + tg_min(duration, 3600 * TIDEGATE_SECOND);
  struct timespec until = {end / TIDEGATE_SECOND, end % TIDEGATE_SECOND * 1000};
  pthread_mutex_lock(&event->mutex);
  while (!event->is_set && pthread_cond_timedwait(&event->condition, &event->mutex, &until) == 0)
    continue;
  event->is_set = false;
  pthread_mutex_unlock(&event->mutex);
}

void tg_event_close(tg_event *event) {
  pthread_cond_destroy(&event->condition);
  pthread_mutex_destroy(&event->mutex);
}

/* ---- Descriptors ---- */

bool tg_descriptor_keep(tg_descriptor *descriptor, int number) {
  static atomic_uint kept;
  struct stat about;
  if (fstat(number, &about)) {
    int failure = errno;
    close(number);
    descriptor->number = -1;
    errno = failure;
    return false;
  }
  off_t position = S_ISREG(about.st_mode) ? lseek(number, 1 + kept++ % (1U << 30), SEEK_SET) : -1;
  *descriptor = (tg_descriptor){number, about.st_dev, about.st_ino, position};
  return true;
}

/* A file system that fails is far likelier than a number that has changed hands. */
bool tg_descriptor_has_file_of(const tg_descriptor *descriptor, int number) {
  struct stat about;
  if (fstat(number, &about))
    return errno != EBADF;
  return about.st_dev == descriptor->device && about.st_ino == descriptor->inode;
}

bool tg_descriptor_is_ours(const tg_descriptor *descriptor) {
  return descriptor->number >= 0 && tg_descriptor_has_file_of(descriptor, descriptor->number) &&
         (descriptor->position < 0 ||
          lseek(descriptor->number, 0, SEEK_CUR) == descriptor->position);
}

void tg_descriptor_close(tg_descriptor *descriptor) {
  if (tg_descriptor_is_ours(descriptor))
    close(descriptor->number);
  descriptor->number = -1;
}
