#include "limiter/line.h"

#include <stdlib.h>

#include "core/error.h"
#include "core/siphash.h"
#include "os/fork.h"
#include "os/os.h"
#include "store/store.h"

#define CHAINS 16384 /* a multiple of TG_LINE_MUTEXES, so that one mutex covers each chain */

atomic_size_t tg_line_count;

static pthread_mutex_t mutexes[TG_LINE_MUTEXES];
static tg_line *chains[CHAINS];
static tg_secret secret;

static pthread_mutex_t start_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool started;

static void reset_mutexes(void) {
  for (size_t i = 0; i < TG_LINE_MUTEXES; i++)
    mutexes[i] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* The threads that stood in these lines, or held their locks, do not exist in the child. */
static void empty_lines(tg_fork_hook *hook) {
  (void)hook;
  reset_mutexes();
  memset(chains, 0, sizeof chains);
  tg_line_count = 0;
}

/* Not pthread_once, which could not try again after a failure. */
static tidegate_status start(tidegate_error *error) {
  static tg_fork_hook hook = {.in_child = empty_lines};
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

tidegate_status tg_line_id(const tidegate_item *items, size_t count, uint64_t *id,
                           tidegate_error *error) {
  tidegate_status status = start(error);
  *id = 0;
  for (size_t i = 0; status == TIDEGATE_OK && i < count; i++) {
    const tidegate_limiter *limiter = items[i].limiter;
    /* Handles on one shared file have the same seeds, and so share their lines. */
    uint64_t words[3] = {tg_siphash(&secret, items[i].key, items[i].key_length),
                         limiter->store->kind->remote ? (uintptr_t)limiter->store : 0};
    for (size_t limit = 0; limit < limiter->rule.count; limit++)
      words[2] += limiter->seeds[limit].present + (uint64_t)limiter->limits[limit].count;
    *id += tg_siphash(&secret, words, sizeof words);
  }
  return status;
}

bool tg_line_lock(tg_member *member) {
  pthread_mutex_lock(&mutexes[member->line_id % TG_LINE_MUTEXES]);
  unsigned generation = tg_fork_generation();
  if (member->generation == generation)
    return true;
  *member = (tg_member){.line_id = member->line_id, .generation = generation};
  return false;
}

void tg_line_unlock(const tg_member *member) {
  pthread_mutex_unlock(&mutexes[member->line_id % TG_LINE_MUTEXES]);
}

/* The link that points to the line, or to NULL if there is none. */
static tg_line **find(uint64_t id) {
  tg_line **link = &chains[id % CHAINS];
  while (*link && (*link)->id != id)
    link = &(*link)->next_in_chain;
  return link;
}

tg_member *tg_line_first(uint64_t id) {
  const tg_line *line = *find(id);
  return line ? line->first : NULL;
}

static void link_behind(tg_member *member, tg_member *previous) {
  tg_line *line = member->line;
  tg_member **link = previous ? &previous->next : &line->first;
  member->previous = previous;
  member->next = *link;
  *(*link ? &(*link)->previous : &line->last) = member;
  *link = member;
}

static void take_out(const tg_member *member) {
  tg_line *line = member->line;
  if (!member->previous)
    line->overdue_since = TIDEGATE_NEVER;
  *(member->previous ? &member->previous->next : &line->first) = member->next;
  *(member->next ? &member->next->previous : &line->last) = member->previous;
}

bool tg_line_join(tg_member *member) {
  tg_line **link = find(member->line_id);
  if (!*link) {
    *link = malloc(sizeof **link);
    if (!*link)
      return false;
    **link = (tg_line){.id = member->line_id, .overdue_since = TIDEGATE_NEVER};
    tg_line_count++;
  }
  member->line = *link;
  link_behind(member, member->line->last);
  return true;
}

void tg_line_move(tg_member *member, tg_member *previous) {
  take_out(member);
  link_behind(member, previous);
}

void tg_line_leave(tg_member *member) {
  tg_line *line = member->line;
  take_out(member);
  member->line = NULL;
  member->previous = member->next = NULL;
  if (!line->first) {
    *find(line->id) = line->next_in_chain;
    free(line);
    tg_line_count--;
  }
}
