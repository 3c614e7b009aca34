#include "redis/lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool prepared;
static unsigned process;

void tg_redis_lock(void) {
  pthread_mutex_lock(&mutex);
}

void tg_redis_unlock(void) {
  pthread_mutex_unlock(&mutex);
}

unsigned tg_redis_process(void) {
  return process;
}

static void enter_child(void) {
  process++;
  tg_redis_unlock();
}

static void prepare(void) {
  prepared = pthread_atfork(tg_redis_lock, tg_redis_unlock, enter_child) == 0;
}

bool tg_redis_lock_prepare(void) {
  pthread_once(&once, prepare);
  return prepared;
}
