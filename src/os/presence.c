#include "os/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "os/os.h"

/* The id of a child that could not mark itself on the file. It is never taken for dead. */
#define UNMARKED 1
/* Ids start at 2^61 and are below 2^62, so each is a valid file offset. */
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

#else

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
  if (presence->file < 0 || id / FIRST_ID != 1)
    return id != UNMARKED;
  struct flock lock = byte_of(id, F_WRLCK);
  return has_file(presence) && fcntl(presence->file, F_OFD_GETLK, &lock) == 0 &&
         lock.l_type == F_UNLCK;
}

/* The lock belongs to an open file description of its own, which only a mapping keeps open. So
 * closing descriptors cannot drop it, and a child does not inherit it and mask a parent's death. */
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
  if (pin != MAP_FAILED && madvise(pin, 1, MADV_DONTFORK) == 0)
    presence->pin = pin;
  else if (pin != MAP_FAILED)
    munmap(pin, 1);
  close(own);
  return presence->pin != NULL;
}

static bool mark(tg_presence *presence) {
  return has_file(presence) && pin_lock(presence);
}

#endif

/* Each presence gets a new id before the child can use it, or drop the privileges that opening the
 * file again needs. */
static void renew_in_child(void) {
  int saved = errno;
  for (tg_presence *presence = registry; presence; presence = presence->next) {
    presence->pin = NULL;
    if (presence->file < 0)
      presence->id++;
    else if (draw_id(presence, NULL) != TIDEGATE_OK || !mark(presence))
      presence->id = UNMARKED;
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

static int fork_handler_failure;

static void watch_forks(void) {
  fork_handler_failure = pthread_atfork(lock_registry, unlock_registry, renew_in_child);
}

tidegate_status tg_presence_open(tg_presence *presence, int file, tidegate_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  if (fork_handler_failure)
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
  if (presence->pin)
    munmap(presence->pin, 1);
  unlock_registry();
}
