#include "os/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "os/os.h"
#include "os/proc.h"

/* Marked ids start at 2^61 and are below 2^62, so each is a valid file offset. */
#define FIRST_ID (UINT64_C(1) << 61)

static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static tg_presence *registry;

static tidegate_status draw_id(tg_presence *presence, tidegate_error *error) {
  tidegate_status status = tg_os_random(&presence->id, sizeof presence->id, error);
  presence->id = FIRST_ID + presence->id % FIRST_ID;
  return status;
}

#ifdef TIDEGATE_PORTABLE

bool tg_presence_is_dead(const tg_presence *presence, uint64_t id) {
  return id != presence->id;
}

static bool mark(tg_presence *presence) {
  (void)presence;
  return false;
}

static uint64_t unmarked_id(void) {
  return 1;
}

#else

/* A child cannot mark itself if its parent had dropped the right to open the file, or closed the
 * descriptor. Its id is this bit, then the inode of its PID namespace, then its process ID. */
#define UNMARKED (UINT64_C(1) << 60)
#define PID_BITS 22
#define PID_MASK ((UINT64_C(1) << PID_BITS) - 1)
#define NAMESPACE_MASK ((uint64_t)UINT32_MAX << PID_BITS)

/* 0 if it cannot be known. */
static uint64_t own_namespace(void) {
  return tg_pid_namespace() << PID_BITS & NAMESPACE_MASK;
}

static uint64_t unmarked_id(void) {
  return UNMARKED | own_namespace() | (uint64_t)getpid();
}

/* A process ID means nothing in another namespace. One that is reused only delays the verdict. */
static bool is_unmarked_dead(uint64_t id) {
  uint64_t space = id & NAMESPACE_MASK;
  return space && space == own_namespace() && getpgid((pid_t)(id & PID_MASK)) < 0 && errno == ESRCH;
}

static struct flock byte_of(uint64_t id, short type) {
  return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)id, .l_len = 1};
}

/* A daemon may close every descriptor, and the number may then name another file. */
static bool has_file(const tg_presence *presence) {
  struct stat status;
  return fstat(presence->file, &status) == 0 && status.st_dev == presence->device &&
         status.st_ino == presence->inode;
}

bool tg_presence_is_dead(const tg_presence *presence, uint64_t id) {
  if (id == presence->id)
    return false;
  if (presence->file < 0)
    return true;
  if (id / FIRST_ID != 1) /* an id of neither kind is damage */
    return (id & ~(NAMESPACE_MASK | PID_MASK)) != UNMARKED || is_unmarked_dead(id);
  struct flock lock = byte_of(id, F_WRLCK);
  return has_file(presence) && fcntl(presence->file, F_OFD_GETLK, &lock) == 0 &&
         lock.l_type == F_UNLCK;
}

/* The lock belongs to an open file description of its own, which only a mapping keeps open. So
 * closing descriptors cannot drop it. */
static bool pin_lock(tg_presence *presence) {
  char path[40];
  snprintf(path, sizeof path, "/proc/self/fd/%d", presence->file);
  int own = open(path, O_RDONLY | O_CLOEXEC);
  if (own < 0)
    return false;
  struct flock lock = byte_of(presence->id, F_RDLCK);
  void *pin = MAP_FAILED;
  if (fcntl(own, F_OFD_SETLK, &lock) == 0)
    pin = mmap(NULL, 1, PROT_NONE, MAP_SHARED, own, 0);
  presence->pin = pin == MAP_FAILED ? NULL : pin;
  close(own);
  return presence->pin != NULL;
}

static bool mark(tg_presence *presence) {
  return has_file(presence) && pin_lock(presence);
}

#endif

static void unpin(tg_presence *presence) {
  if (presence->pin)
    munmap(presence->pin, 1);
  presence->pin = NULL;
}

/* Each presence gets a new id before the child can use it, or drop the privileges that opening the
 * file again needs. */
static void renew_in_child(void) {
  int saved = errno;
  for (tg_presence *presence = registry; presence; presence = presence->next) {
    unpin(presence); /* or the child would mask its parent's death */
    if (presence->file < 0)
      presence->id++;
    else if (draw_id(presence, NULL) != TIDEGATE_OK || !mark(presence))
      presence->id = unmarked_id();
  }
  pthread_mutex_unlock(&registry_mutex);
  errno = saved;
}

static void lock_registry(void) {
  pthread_mutex_lock(&registry_mutex);
}

static void unlock_registry(void) {
  pthread_mutex_unlock(&registry_mutex);
}

static bool watching_forks;

static void watch_forks(void) {
  watching_forks = pthread_atfork(lock_registry, unlock_registry, renew_in_child) == 0;
}

/* The first try is outside the mutex, which an unwatched fork could leave locked in the child. */
static bool start_watching_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  lock_registry();
  if (!watching_forks)
    watch_forks();
  bool watching = watching_forks;
  unlock_registry();
  return watching;
}

tidegate_status tg_presence_open(tg_presence *presence, int file, tidegate_error *error) {
  if (!start_watching_forks())
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  *presence = (tg_presence){.id = FIRST_ID, .file = file};
  if (file >= 0) {
    struct stat about;
    if (fstat(file, &about))
      return tg_os_fail(error, "examine", "the store file");
    presence->device = about.st_dev;
    presence->inode = about.st_ino;
    tidegate_status status = draw_id(presence, error);
    if (status != TIDEGATE_OK)
      return status;
  }
  /* Marking under the mutex keeps a fork from inheriting the descriptor that it opens. */
  lock_registry();
  tidegate_status status = TIDEGATE_OK;
  if (file >= 0 && !mark(presence)) {
    status = tg_os_fail(error, "lock", "the store file through /proc/self/fd");
  } else {
    presence->next = registry;
    if (registry)
      registry->previous = presence;
    registry = presence;
  }
  unlock_registry();
  return status;
}

void tg_presence_close(tg_presence *presence) {
  lock_registry();
  *(presence->previous ? &presence->previous->next : &registry) = presence->next;
  if (presence->next)
    presence->next->previous = presence->previous;
  unpin(presence);
  unlock_registry();
}
