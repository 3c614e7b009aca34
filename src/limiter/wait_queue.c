#include "limiter/wait_queue.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/hash.h"
#include "os/fork.h"
#include "os/os.h"
#include "store/store.h"

#define CHAINS 16384 /* a multiple of TG_QUEUE_MUTEXES, so that one mutex covers each chain */

atomic_size_t tg_queue_count;

static pthread_mutex_t mutexes[TG_QUEUE_MUTEXES];
static tg_wait_queue *chains[CHAINS];
static tg_secret secret;

static pthread_mutex_t start_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool started;

static void reset_mutexes(void) {
  for (size_t i = 0; i < TG_QUEUE_MUTEXES; i++)
    mutexes[i] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* The threads that stood in these queues, or held their locks, do not exist in the child. */
static void empty_queues(tg_fork_hook *hook) {
  (void)hook;
  reset_mutexes();
  memset(chains, 0, sizeof chains);
  tg_queue_count = 0;
}

/* Not pthread_once, which could not try again after a failure. */
static tidegate_status start(tidegate_error *error) {
  static tg_fork_hook hook = {.in_child = empty_queues};
  if (atomic_load_explicit(&started, memory_order_acquire))
    return TIDEGATE_OK;
  tg_mutex_lock(&start_mutex);
  tidegate_status status = started ? TIDEGATE_OK : tg_os_random(&secret, sizeof secret, error);
  if (!started && status == TIDEGATE_OK) {
    reset_mutexes();
    tg_fork_hook_add(&hook);
    started = true;
  }
  tg_mutex_unlock(&start_mutex);
  return status;
}

tidegate_status tg_queue_id(const tidegate_item *items, size_t count, uint64_t *id,
                            tidegate_error *error) {
  tidegate_status status = start(error);
  *id = 0;
  for (size_t i = 0; status == TIDEGATE_OK && i < count; i++) {
    const tidegate_limiter *limiter = items[i].limiter;
    /* Handles on one shared file have the same seeds, and so share their queues. */
    uint64_t words[3] = {tg_siphash(&secret, items[i].key, items[i].key_length),
                         limiter->store->kind->remote ? (uintptr_t)limiter->store : 0};
    for (size_t limit = 0; limit < limiter->rule.count; limit++)
      words[2] += limiter->seeds[limit].present + (uint64_t)limiter->limits[limit].count;
    *id += tg_siphash(&secret, words, sizeof words);
  }
  return status;
}

bool tg_queue_lock(tg_queue_member *member) {
  pthread_mutex_lock(&mutexes[member->queue_id % TG_QUEUE_MUTEXES]);
  unsigned generation = tg_fork_generation();
  if (member->generation == generation)
    return true;
  *member = (tg_queue_member){.queue_id = member->queue_id, .generation = generation};
  return false;
}

void tg_queue_unlock(const tg_queue_member *member) {
  pthread_mutex_unlock(&mutexes[member->queue_id % TG_QUEUE_MUTEXES]);
}

/* The link that points to the queue, or to NULL if there is none. */
static tg_wait_queue **find(uint64_t id) {
  tg_wait_queue **link = &chains[id % CHAINS];
  while (*link && (*link)->id != id)
    link = &(*link)->next_in_chain;
  return link;
}

tg_queue_member *tg_queue_first(uint64_t id) {
  const tg_wait_queue *queue = *find(id);
  return queue ? queue->first : NULL;
}

static void link_behind(tg_queue_member *member, tg_queue_member *previous) {
  tg_wait_queue *queue = member->queue;
  tg_queue_member **link = previous ? &previous->next : &queue->first;
  member->previous = previous;
  member->next = *link;
  *(*link ? &(*link)->previous : &queue->last) = member;
  *link = member;
}

static void take_out(const tg_queue_member *member) {
  tg_wait_queue *queue = member->queue;
  if (!member->previous)
    queue->overdue_since = TIDEGATE_NEVER;
  *(member->previous ? &member->previous->next : &queue->first) = member->next;
  *(member->next ? &member->next->previous : &queue->last) = member->previous;
}

bool tg_queue_join(tg_queue_member *member) {
  tg_wait_queue **link = find(member->queue_id);
  if (!*link) {
    *link = malloc(sizeof **link);
    if (!*link)
      return false;
    **link = (tg_wait_queue){.id = member->queue_id, .overdue_since = TIDEGATE_NEVER};
    tg_queue_count++;
  }
  member->queue = *link;
  link_behind(member, member->queue->last);
  return true;
}

void tg_queue_move(tg_queue_member *member, tg_queue_member *previous) {
  take_out(member);
  link_behind(member, previous);
}

void tg_queue_leave(tg_queue_member *member) {
  tg_wait_queue *queue = member->queue;
  take_out(member);
  member->queue = NULL;
  member->previous = member->next = NULL;
  if (!queue->first) {
    *find(queue->id) = queue->next_in_chain;
    free(queue);
    tg_queue_count--;
  }
}
