/* The lines in which a process's waiters stand, one for each set of
 * (rule, key) that anyone is waiting on. */
#ifndef TG_LIMITER_LINE_H
#define TG_LIMITER_LINE_H

#include <stdatomic.h>

#include <tidegate.h>

#define TG_LINE_MUTEXES 64 /* shared out by line id */

typedef struct tg_line tg_line;

/* A place in a line. */
typedef struct tg_member {
  uint64_t line_id;
  unsigned generation; /* of the process in which it joined */
  tg_line *line;       /* NULL while it is in none */
  struct tg_member *previous, *next;
} tg_member;

struct tg_line {
  uint64_t id;
  tg_member *first, *last;
  int64_t overdue_since; /* when the first member was seen to be late, or TIDEGATE_NEVER */
  tg_line *next_in_chain;
};

/* How many lines the process has. */
extern atomic_size_t tg_line_count;

/* The same for the same stores, limits and keys, in any order. The items must be valid. */
tidegate_status tg_line_id(const tidegate_item *items, size_t count, uint64_t *id,
                           tidegate_error *error);

/* Locks the member's line, or the one that it would join. Returns false if the process has forked
 * since the member was last here: the child's lines start empty, so it is then in none. */
bool tg_line_lock(tg_member *member);
void tg_line_unlock(const tg_member *member);

/* These need the lock. Joining fails only for lack of memory. */
tg_member *tg_line_first(uint64_t id);
bool tg_line_join(tg_member *member);
/* Puts a member just behind another of its line, or first if that is NULL. */
void tg_line_move(tg_member *member, tg_member *previous);
void tg_line_leave(tg_member *member);

#endif
