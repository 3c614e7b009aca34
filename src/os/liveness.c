#include "os/liveness.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "os/os.h"
#include "os/proc.h"

/* Marked ids start here and are below twice as much, so each is a valid file offset. */
#define FIRST_ID (UINT64_C(1) << 55)

static tidegate_status draw_id(tg_liveness *liveness, tidegate_error *error) {
  tidegate_status status = tg_os_random(&liveness->id, sizeof liveness->id, error);
  liveness->id = FIRST_ID + liveness->id % FIRST_ID;
  return status;
}

#ifdef TIDEGATE_PORTABLE

bool tg_liveness_is_dead(const tg_liveness *liveness, uint64_t id) {
  return id != liveness->id;
}

static bool mark(tg_liveness *liveness) {
  (void)liveness;
  return false;
}

static uint64_t unmarked_id(void) {
  return 1;
}

#else

/* A child cannot mark itself if its parent had dropped the right to open the file, or closed the
 * descriptor. Its id is this bit, then the inode of its PID namespace, then its process ID. */
#define UNMARKED (UINT64_C(1) << 54)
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

bool tg_liveness_is_dead(const tg_liveness *liveness, uint64_t id) {
  if (id == liveness->id)
    return false;
  if (liveness->file->number < 0)
    return true;
  if (id / FIRST_ID != 1) /* an id of neither kind is damage */
    return (id & ~(NAMESPACE_MASK | PID_MASK)) != UNMARKED || is_unmarked_dead(id);
  struct flock lock = byte_of(id, F_WRLCK);
  return tg_descriptor_is_ours(liveness->file) &&
         fcntl(liveness->file->number, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

/* The lock belongs to an open file description of its own, which only a mapping keeps open. So
 * closing descriptors cannot drop it. */
static bool pin_lock(tg_liveness *liveness) {
  char path[40];
  snprintf(path, sizeof path, "/proc/self/fd/%d", liveness->file->number);
  int own = open(path, O_RDONLY | O_CLOEXEC);
  if (own < 0)
    return false;
  struct flock lock = byte_of(liveness->id, F_RDLCK);
  void *pin = MAP_FAILED;
  if (fcntl(own, F_OFD_SETLK, &lock) == 0)
    pin = mmap(NULL, 1, PROT_NONE, MAP_SHARED, own, 0);
  liveness->pin = pin == MAP_FAILED ? NULL : pin;
  close(own);
  return liveness->pin != NULL;
}

static bool mark(tg_liveness *liveness) {
  return tg_descriptor_is_ours(liveness->file) && pin_lock(liveness);
}

#endif

static void unpin(tg_liveness *liveness) {
  if (liveness->pin)
    munmap(liveness->pin, 1);
  liveness->pin = NULL;
}

/* It gets a new id before the child can use it, or drop the privileges that opening the file again
 * needs. */
static void renew_in_child(tg_fork_hook *hook) {
  tg_liveness *liveness = (tg_liveness *)hook;
  unpin(liveness); /* or the child would mask its parent's death */
  if (liveness->file->number < 0)
    liveness->id++;
  else if (draw_id(liveness, NULL) != TIDEGATE_OK || !mark(liveness))
    liveness->id = unmarked_id();
}

tidegate_status tg_liveness_open(tg_liveness *liveness, const tg_descriptor *file,
                                 tidegate_error *error) {
  if (!tg_fork_watch())
    return tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
  *liveness = (tg_liveness){.hook.in_child = renew_in_child, .id = FIRST_ID, .file = file};
  tidegate_status status = file->number < 0 ? TIDEGATE_OK : draw_id(liveness, error);
  tg_fork_hold_off(); /* or a child could inherit the descriptor that marking opens */
  if (status == TIDEGATE_OK && file->number >= 0 && !mark(liveness))
    status = tg_os_fail(error, "lock", "the store file through /proc/self/fd");
  if (status == TIDEGATE_OK)
    tg_fork_hook_add(&liveness->hook);
  tg_fork_allow();
  return status;
}

void tg_liveness_close(tg_liveness *liveness) {
  tg_fork_hold_off();
  tg_fork_hook_remove(&liveness->hook);
  unpin(liveness);
  tg_fork_allow();
}
