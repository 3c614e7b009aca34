/* What outlasts an outage. The journal has the changes that Redis has yet to confirm, in a table
 * that a machine's processes share.
 *
 * An entry has a random id, and totals that only rise. Redis keeps a receipt of the totals that it
 * has had under that id, and applies only the difference. So any process may send any entry, at any
 * time and any number of times, and none has to claim it first. */
#ifndef TG_REDIS_OUTAGE_H
#define TG_REDIS_OUTAGE_H

#include "redis/protocol/protocol.h"
#include "store/plan.h"

#define TG_MOST_CHANGES 200000

/* These are the script's too. Renewals are kept apart, in a table of the process's own. */
typedef enum tg_change_kind { TG_UNITS, TG_PAUSE, TG_RELEASE, TG_RENEWAL } tg_change_kind;

/* Instants are by Redis's clock. This is a stored format: see docs/formats.md. */
typedef struct tg_change {
  tg_key key;
  uint8_t kind, family, level, has_mark; /* the level is a ban's, and the mark a bucket's */
  uint64_t span;                         /* which of the key's entries of that kind */
  uint64_t id;                           /* of its receipt, or of a permit */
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

/* A list of changes is a buffer of them. Without memory, one is left for another time. */
static inline void tg_changes_add(tg_buffer *changes, const tg_change *change) {
  changes->count += tg_buffer_append(changes, change, sizeof *change);
}

/* The time in Redis, and by the journal's own table, in which entries expire. */
typedef struct tg_moment {
  int64_t now;
  tg_time time;
} tg_moment;

/* For renewals, whose instants are by the steady clock. */
static inline tg_moment tg_steady_moment(void) {
  int64_t now = tg_os_steady();
  return (tg_moment){now, {.now = now, .bias = TG_ORIGIN}};
}

/* A process's view. Any thread may use it, except that only the open probe makes a pass. */
typedef struct tg_journal {
  tidegate_store *store;
  tg_table *table;
  uint64_t mark; /* it sees only the entries that have this */
  /* These are in the table's header. The version rises before on_failure decides, and again
   * with each entry that it writes. The count may be a little out after a process was killed. */
  tg_word *count, *version, *clean_version;
  tg_word *lock;          /* keeps other processes from admitting under long windows */
  _Atomic int64_t *skew;  /* how far Redis's clock was last seen to be ahead of the system's */
  uint64_t position, end; /* of the pass over it that is under way */
  uint64_t pass_version;  /* when that began */
  bool has_found;
  _Atomic int64_t counted_at;
  atomic_bool has_warned[2]; /* that it is full, and three quarters full */
} tg_journal;

void tg_journal_open(tg_journal *journal, tidegate_store *store, tg_table *table);

static inline bool tg_journal_is_pending(const tg_journal *journal) {
  return *journal->count || *journal->version != *journal->clean_version;
}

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
bool tg_journal_scan(tg_journal *journal, tg_buffer *changes, size_t enough, tg_moment moment);

/* ---- A call's dealings with the machine's states, journal and permits ---- */

typedef struct tg_redis tg_redis;

/* The sets have a bit for each of the plan's checks. */
typedef struct tg_fallback {
  tg_redis *redis;
  tg_plan *plan;
  const tg_key *keys;
  uint64_t reached;   /* those whose change may have been made in Redis */
  uint64_t journaled; /* refunds that go by way of the journal */
  uint64_t version;   /* the journal's, when the call began */
  int64_t refunds[TIDEGATE_MAX_CALL_LIMITS];
} tg_fallback;

/* Moves a refund into the journal if its charge is there, since Redis may not have taken that.
 * A permit that is being released is renewed no more. */
void tg_fallback_begin(tg_fallback *fallback);

/* Adds the unconfirmed changes to the keys of these checks, which go ahead of the call. Returns the
 * checks that have any. `found` may be NULL. */
uint64_t tg_fallback_gather(tg_fallback *fallback, uint64_t checks, tg_buffer *found);

/* Takes in the states that Redis has reported. */
void tg_fallback_learn(tg_fallback *fallback, const tidegate_result *result);

/* tg_outage_decide, and then the journal has what Redis has missed. */
tidegate_status tg_fallback_decide(tg_fallback *fallback, tidegate_result *result,
                                   tidegate_error *error);

/* For the plan's permit, which nobody has, and which Redis may be counting. */
void tg_fallback_release(tg_fallback *fallback);
void tg_fallback_journal_release(tg_redis *redis, tg_change release, tg_moment moment);

/* Has the plan's permit renewed until that steady time, or with TG_BEYOND, for good. */
bool tg_fallback_keep_permit(tg_redis *redis, const tg_plan *plan, const tg_key *keys,
                             int64_t until);

#endif
