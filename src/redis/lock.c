#include "redis/lock.h"

#include <pthread.h>
#include <stdatomic.h>

#include "os/os.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint holding_off;
static bool watching_forks;
static unsigned process;

void tg_redis_lock(void) {
  pthread_mutex_lock(&mutex);
}

void tg_redis_unlock(void) {
  pthread_mutex_unlock(&mutex);
}

void tg_redis_hold_off_fork(void) {
  /* A fork that is waiting has the lock, so newcomers cannot starve it. */
  tg_redis_lock();
  holding_off++;
  tg_redis_unlock();
}

void tg_redis_allow_fork(void) {
  holding_off--;
}

unsigned tg_redis_process(void) {
  return process;
}

static void before_fork(void) {
  tg_redis_lock();
  for (unsigned round = 0; holding_off > 0; round++)
    tg_os_back_off(round);
}

static void enter_child(void) {
  process++;
  tg_redis_unlock();
}

static void watch_forks(void) {
  watching_forks = pthread_atfork(before_fork, tg_redis_unlock, enter_child) == 0;
}

/* The first try is outside the lock, which an unwatched fork could leave held in the child. */
bool tg_redis_lock_prepare(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  tg_redis_lock();
  if (!watching_forks)
    watch_forks();
  bool ready = watching_forks;
  tg_redis_unlock();
  return ready;
}
