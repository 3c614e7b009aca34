/* What an outage kept from Redis: the charges, refunds, pauses and releases that it should have
 * had. It is a bounded list for each store, which any thread may use. A forked child's starts
 * empty.
 *
 * It also has the charges that Redis may not hold, so that their refunds do not go there. */
#ifndef TG_REDIS_BACKLOG_H
#define TG_REDIS_BACKLOG_H

#include "redis/keys.h"

#define TG_MOST_CHANGES 100000

typedef enum tg_change_kind { TG_CHARGED, TG_REFUNDED, TG_PAUSED, TG_RELEASED } tg_change_kind;

/* Changes of one kind to one key are merged if they have the same span. */
typedef struct tg_change {
  tg_key key;
  tg_limit limit;
  tg_change_kind kind;
  uint64_t span;             /* which window, slice or permit */
  int64_t first_at, last_at; /* its charges' charged_at */
  int64_t until;             /* from when it no longer matters: for a pause, its end */
  int64_t offset;            /* of the clock that those are by */
  int64_t taken;             /* units that a limit allowed, which must leave no debt */
  int64_t forced;            /* units of an adjust. 1 for a pause or a release */
  int64_t unheld;            /* units that will not be sent, or may have been */
} tg_change;

typedef struct tg_backlog {
  atomic_size_t count, unsent; /* changes, and those with something to send */
  pthread_mutex_t mutex;
  unsigned process;
  int64_t swept_at;
  bool has_overflowed;
  struct tg_backlog_node **chains; /* one for each tag, or NULL */
} tg_backlog;

/* The store's time, and the offset of its clock. */
typedef struct tg_moment {
  int64_t now, offset;
} tg_moment;

void tg_backlog_close(tg_backlog *backlog);

size_t tg_backlog_unsent(tg_backlog *backlog);

/* False the first time that there is no room. */
bool tg_backlog_add(tg_backlog *backlog, const tg_change *change, tg_moment moment);

/* Takes a refund off the charges here that it may be for, and returns how many units that was.
 * `refund` has its units in `forced`, and its charged_at, or TIDEGATE_JUST_NOW, in `last_at`. */
int64_t tg_backlog_absorb(tg_backlog *backlog, const tg_change *refund, tg_moment moment);

/* Raises `tag` to the next that has something to send. False if there is none. */
bool tg_backlog_next_tag(tg_backlog *backlog, uint32_t *tag, tg_moment moment);

/* Copies out up to `room` of the tag's changes, which then count as possibly sent. A call that
 * `depends` on them also gets the releases that others are carrying, lest it overtake those. */
size_t tg_backlog_take(tg_backlog *backlog, uint16_t tag, bool depends, tg_moment moment,
                       tg_change *changes, size_t room);

/* For a change that was taken: Redis has all of it but `left_out` units, or it never left. */
void tg_backlog_confirm(tg_backlog *backlog, const tg_change *change, int64_t left_out);
void tg_backlog_put_back(tg_backlog *backlog, const tg_change *change);

#endif
