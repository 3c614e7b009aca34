/* The queues in which a process's waiters stand, one for each set of
 * (rule, key) that anyone is waiting on. */
#ifndef TG_LIMITER_WAIT_QUEUE_H
#define TG_LIMITER_WAIT_QUEUE_H

#include <stdatomic.h>

#include <tidegate.h>

#define TG_QUEUE_MUTEXES 64 /* shared out by queue id */

typedef struct tg_wait_queue tg_wait_queue;

/* A place in a queue. */
typedef struct tg_queue_member {
  uint64_t queue_id;
  unsigned generation;  /* of the process in which it joined */
  tg_wait_queue *queue; /* NULL while it is in none */
  struct tg_queue_member *previous, *next;
} tg_queue_member;

struct tg_wait_queue {
  uint64_t id;
  tg_queue_member *first, *last;
  int64_t overdue_since; /* when the first member was seen to be late, or TIDEGATE_NEVER */
  tg_wait_queue *next_in_chain;
};

/* How many queues the process has. */
extern atomic_size_t tg_queue_count;

/* The same for the same stores, limits and keys, in any order. The items must be valid. */
tidegate_status tg_queue_id(const tidegate_item *items, size_t count, uint64_t *id,
                            tidegate_error *error);

/* Locks the member's queue, or the one that it would join. Returns false if the process has forked
 * since the member was last here: the child's queues start empty, so it is then in none. */
bool tg_queue_lock(tg_queue_member *member);
void tg_queue_unlock(const tg_queue_member *member);

/* These need the lock. Joining fails only for lack of memory. */
tg_queue_member *tg_queue_first(uint64_t id);
bool tg_queue_join(tg_queue_member *member);
/* Puts a member just behind another of its queue, or first if that is NULL. */
void tg_queue_move(tg_queue_member *member, tg_queue_member *previous);
void tg_queue_leave(tg_queue_member *member);

#endif
