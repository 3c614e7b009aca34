/* The changes that Redis has yet to confirm, in a table that a machine's processes share.
 *
 * An entry has a random id, and totals that only rise. Redis keeps a receipt of the totals that it
 * has had under that id, and applies only the difference. So any process may send any entry, at any
 * time and any number of times, and none has to claim it first. */
#ifndef TG_REDIS_JOURNAL_H
#define TG_REDIS_JOURNAL_H

#include "redis/protocol/keys.h"

#define TG_MOST_CHANGES 200000

/* These are the script's too. A renewal is sent as a change, but is never in the journal. */
typedef enum tg_change_kind { TG_UNITS, TG_PAUSE, TG_RELEASE, TG_RENEWAL } tg_change_kind;

/* Instants are by Redis's clock. This is a stored format: see docs/formats.md. */
typedef struct tg_change {
  tg_key key;
  uint8_t kind, family, level, unused; /* the level is a ban's */
  uint64_t span;                       /* which of the key's entries of that kind */
  uint64_t id;                         /* of its receipt, or of a permit */
  int64_t count, window;
  int64_t extent; /* a bucket's burst, how long a window's count matters, or the longest ban */
  int64_t first_at, last_at; /* when its units were charged */
  int64_t until;             /* from when it no longer matters */
  int64_t edge;    /* when a bucket is full, a quota's period began, or a pause or a ban ends */
  int64_t allowed; /* units that a limit allowed, which must leave no debt */
  int64_t forced;  /* units of an adjust. Any other kind counts its writes here */
  int64_t refunded;
  int64_t confirmed, confirmed_units; /* tg_change_total and the net units, as Redis has them */
} tg_change;

static inline int64_t tg_change_total(const tg_change *change) {
  return change->allowed + change->forced + change->refunded;
}

static inline int64_t tg_change_unconfirmed_units(const tg_change *change) {
  return change->allowed + change->forced - change->refunded - change->confirmed_units;
}

/* All zeros is none. */
typedef struct tg_changes {
  tg_change *items;
  size_t count, capacity;
} tg_changes;

/* Without memory, it is left for another time. */
void tg_changes_add(tg_changes *changes, const tg_change *change);

/* The time in Redis, and by the journal's own table, in which entries expire. */
typedef struct tg_moment {
  int64_t now;
  tg_time time;
} tg_moment;

/* A process's view. Any thread may use it, except that only the open probe makes a pass. */
typedef struct tg_journal {
  tidegate_store *store;
  tg_table *table;
  uint64_t position, end; /* of the pass over it that is under way */
  uint64_t version;       /* when that began */
  bool has_found;
  _Atomic int64_t counted_at;
  atomic_bool has_warned[2]; /* that it is full, and three quarters full */
} tg_journal;

/* Rises before the outage policy decides, and again with each entry that it writes. */
uint64_t tg_journal_version(const tg_journal *journal);
void tg_journal_touch(tg_journal *journal);

/* The count may be a little out after a process was killed, which the first is not. */
bool tg_journal_is_pending(const tg_journal *journal);
uint64_t tg_journal_count(const tg_journal *journal);

/* How far Redis's clock was last seen to be ahead of the system's. */
_Atomic int64_t *tg_journal_skew(const tg_journal *journal);

/* Keeps other processes from admitting under long windows. False if a stopped one has the lock. */
bool tg_journal_lock(tg_journal *journal);
void tg_journal_unlock(tg_journal *journal);

/* Whether it can take a new entry. A `minor` one must leave a quarter free. Warns once if not. */
bool tg_journal_has_room(tg_journal *journal, bool is_minor, tg_moment moment);

/* Adds the change to the entry with its key, kind and span. Without `may_be_new`, there must be one
 * already. An `edge` of TG_EDGE_UNKNOWN has a bucket's moved on by the change's units. */
#define TG_EDGE_UNKNOWN (-1)
bool tg_journal_add(tg_journal *journal, const tg_change *change, bool may_be_new,
                    tg_moment moment);

/* Fills in the change from the entry with its key, kind and span. False if there is none. */
bool tg_journal_find(tg_journal *journal, tg_change *change, tg_moment moment);

/* Redis has had the change. If it left units out, the entry stays, to take their refunds. */
void tg_journal_confirm(tg_journal *journal, const tg_change *change, bool left_some_out,
                        tg_moment moment);

/* Adds the next unconfirmed entries, until there are `enough`. False once a pass has ended. */
bool tg_journal_scan(tg_journal *journal, tg_changes *changes, size_t enough, tg_moment moment);

#endif
