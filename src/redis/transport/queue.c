#include "redis/transport/queue.h"

#define MOST_UNDER_WAY 4

/* A child has none of the threads that were in it. */
static void empty(tg_fork_hook *hook) {
  *(tg_queue_of_calls *)hook =
      (tg_queue_of_calls){.hook = *hook, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void tg_queue_open(tg_queue_of_calls *queue) {
  queue->hook.in_child = empty;
  empty(&queue->hook);
  tg_fork_hook_add(&queue->hook);
}

void tg_queue_close(tg_queue_of_calls *queue) {
  tg_fork_hook_remove(&queue->hook);
}

static void set_state(tg_queued *call, tg_queued_state state) {
  call->state = state;
  pthread_cond_signal(&call->changed);
}

static void wait_in_line(tg_queue_of_calls *queue, tg_queued *self) {
  *(queue->first ? &queue->last->next : &queue->first) = self;
  queue->last = self;
  while (self->state == TG_WAITS)
    pthread_cond_wait(&self->changed, &queue->mutex);
}

/* The first in line takes over, with as many as it can carry. */
static void hand_over(tg_queue_of_calls *queue) {
  tg_queued *leader = queue->first, *last = leader;
  if (!leader) {
    queue->under_way--;
    return;
  }
  for (size_t count = 1; last->next && count < TG_PIPELINE; count++)
    last = last->next;
  queue->first = last->next;
  last->next = NULL;
  set_state(leader, TG_LEADS);
}

void tg_queue_carry(tg_queue_of_calls *queue, tg_carry *carry, tg_redis *redis,
                    tidegate_exchange *exchange) {
  tg_queued self = {.exchange = exchange, .changed = PTHREAD_COND_INITIALIZER};
  pthread_mutex_lock(&queue->mutex);
  if (queue->under_way < MOST_UNDER_WAY)
    queue->under_way++;
  else
    wait_in_line(queue, &self);
  pthread_mutex_unlock(&queue->mutex);

  if (self.state != TG_IS_CARRIED) {
    tidegate_exchange *exchanges[TG_PIPELINE];
    size_t count = 0;
    for (const tg_queued *each = &self; each; each = each->next)
      exchanges[count++] = each->exchange;
    carry(redis, exchanges, count);
    pthread_mutex_lock(&queue->mutex);
    hand_over(queue);
    for (tg_queued *each = self.next; each; each = each->next)
      set_state(each, TG_IS_CARRIED);
    pthread_mutex_unlock(&queue->mutex);
  }
  pthread_cond_destroy(&self.changed);
}
