/* The permits that a process keeps from lapsing in Redis. Probes renew them all together. Any
 * thread may call these. A forked child has none. */
#ifndef TG_REDIS_PERMITS_H
#define TG_REDIS_PERMITS_H

#include "redis/outage/journal.h"

typedef struct tg_permits {
  pthread_mutex_t mutex;
  unsigned process;
  atomic_size_t count;
  _Atomic int64_t due_at; /* by the steady clock */
  struct tg_kept_permit **chains;
} tg_permits;

/* Keeps the renewal's permit until the steady time in its `until`, or a later one that it has. */
bool tg_permits_keep(tg_permits *permits, const tg_change *renewal);

/* Whether it had the permit, under any cap. */
bool tg_permits_find(tg_permits *permits, uint64_t id, bool drops);

size_t tg_permits_count(tg_permits *permits);

/* Has them renewed by that time at the latest. */
void tg_permits_renew_by(tg_permits *permits, int64_t steady);

/* Adds the next renewals, until there are `enough`. `cursor` starts at 0. False after the last. */
bool tg_permits_scan(tg_permits *permits, size_t *cursor, tg_changes *changes, size_t enough);

void tg_permits_close(tg_permits *permits);

#endif
