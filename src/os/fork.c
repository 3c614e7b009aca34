#include "os/fork.h"

#include <errno.h>
#include <stdatomic.h>

#include "os/os.h"

static pthread_mutex_t hooks_mutex = PTHREAD_MUTEX_INITIALIZER;
static tg_fork_hook *hooks;
static unsigned generation;
/* Each side raises its own count before it reads the other's, so they cannot both go ahead. */
static atomic_uint holding_off, forking;
static _Thread_local unsigned depth;
static atomic_bool watching;

unsigned tg_fork_generation(void) {
  return generation;
}

void tg_fork_hold_off(void) {
  if (depth++)
    return;
  holding_off++;
  for (unsigned round = 0; forking; round++) {
    holding_off--;
    tg_os_back_off(round);
    holding_off++;
  }
}

void tg_fork_allow(void) {
  if (--depth == 0)
    holding_off--;
}

void tg_mutex_lock(pthread_mutex_t *mutex) {
  tg_fork_hold_off();
  pthread_mutex_lock(mutex);
}

void tg_mutex_unlock(pthread_mutex_t *mutex) {
  pthread_mutex_unlock(mutex);
  tg_fork_allow();
}

static void before_fork(void) {
  forking++;
  for (unsigned round = 0; holding_off; round++)
    tg_os_back_off(round);
}

static void in_parent(void) {
  forking--;
}

static void in_child(void) {
  int saved = errno;
  forking = holding_off = 0;
  generation++;
  for (tg_fork_hook *hook = hooks; hook; hook = hook->next)
    hook->in_child(hook);
  errno = saved;
}

static void try_to_watch(void) {
  watching = pthread_atfork(before_fork, in_parent, in_child) == 0;
}

/* The first try is outside the mutex, which an unwatched fork could leave locked in the child. */
bool tg_fork_watch(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, try_to_watch);
  if (!watching) {
    pthread_mutex_lock(&hooks_mutex);
    if (!watching)
      try_to_watch();
    pthread_mutex_unlock(&hooks_mutex);
  }
  return watching;
}

void tg_fork_hook_add(tg_fork_hook *hook) {
  tg_mutex_lock(&hooks_mutex);
  hook->previous = NULL;
  hook->next = hooks;
  if (hooks)
    hooks->previous = hook;
  hooks = hook;
  tg_mutex_unlock(&hooks_mutex);
}

void tg_fork_hook_remove(tg_fork_hook *hook) {
  tg_mutex_lock(&hooks_mutex);
  *(hook->previous ? &hook->previous->next : &hooks) = hook->next;
  if (hook->next)
    hook->next->previous = hook->previous;
  tg_mutex_unlock(&hooks_mutex);
}
