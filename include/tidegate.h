/* tidegate: exact rate limiting, in a process, across a machine, or through Redis.
 *
 * Conventions
 * - Instants are microseconds since the Unix epoch, and durations are microseconds.
 * - A denial is a result, not an error. After an error, no state has changed.
 * - Every `error` argument may be NULL. So may every `options` argument, for the defaults.
 * - A struct that has a `size` starts zeroed, with that set to its sizeof. It may grow in a later
 *   release, and the others have `room` to grow into, so a built program keeps working.
 * - Stores, limiters and network lists may be used from any thread, and in a child after fork.
 *   No function is async-signal-safe.
 * - The library never prints, exits, installs a signal handler or starts a thread.
 */
#ifndef TIDEGATE_H
#define TIDEGATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TIDEGATE_API __attribute__((visibility("default")))

#define TIDEGATE_VERSION "0.3.0"

#define TIDEGATE_MAX_LIMITS 8       /* in one rule */
#define TIDEGATE_MAX_CALL_LIMITS 64 /* over all the items of one call */
#define TIDEGATE_MAX_KEY 65536      /* bytes */
#define TIDEGATE_MAX_NAME 1024      /* bytes */
#define TIDEGATE_MAX_COUNT INT64_C(1000000000000)

#define TIDEGATE_SECOND INT64_C(1000000)
#define TIDEGATE_NEVER INT64_MAX   /* as retry_after: no wait is long enough */
#define TIDEGATE_FOREVER INT64_MAX /* as a timeout: as long as it takes */
#define TIDEGATE_JUST_NOW (-1)     /* as charged_at: the store's present time */

/* The version of the library that is running, which may be later than TIDEGATE_VERSION. */
TIDEGATE_API const char *tidegate_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

/* X(status, message) */
#define TIDEGATE_STATUSES(X)                                                                       \
  X(TIDEGATE_OK, "no error")                                                                       \
  X(TIDEGATE_ERR_ARGUMENT, "an argument is missing or not valid")                                  \
  X(TIDEGATE_ERR_KEY, "the key is longer than 64 KiB")                                             \
  X(TIDEGATE_ERR_COST, "the cost is negative")                                                     \
  X(TIDEGATE_ERR_TIMEOUT, "the timeout is negative")                                               \
  X(TIDEGATE_ERR_DURATION, "the duration is not between 0 and 3660 days")                          \
  X(TIDEGATE_ERR_INSTANT, "the time is not between the years 1970 and 2200")                       \
  X(TIDEGATE_ERR_RULE, "the rule is not valid")                                                    \
  X(TIDEGATE_ERR_NO_BUCKET,                                                                        \
    "pause needs a token_bucket, leaky_bucket, gcra, rolling_window or ban")                       \
  X(TIDEGATE_ERR_URL, "the store URL is not valid")                                                \
  X(TIDEGATE_ERR_ADDRESS, "not an IP address or range")                                            \
  X(TIDEGATE_ERR_PROXY, "the request came through a proxy that is not in trusted_proxies")         \
  X(TIDEGATE_ERR_MEMORY, "out of memory")                                                          \
  X(TIDEGATE_ERR_SYSTEM, "a system call failed")                                                   \
  X(TIDEGATE_ERR_FORMAT, "the file is not a store that this version can open")                     \
  X(TIDEGATE_ERR_UNAVAILABLE, "the store is out of reach")                                         \
  X(TIDEGATE_ERR_CONFIGURATION, "the store's credentials, certificate or settings are wrong")      \
  X(TIDEGATE_ERR_UNSUPPORTED, "this build of tidegate does not support that store")                \
  X(TIDEGATE_ERR_PERMIT, "a rule with a cap needs a call that holds a permit")                     \
  X(TIDEGATE_ERR_REFUND, "a refund under a rolling window needs the charged_at of its charge")     \
  X(TIDEGATE_ERR_MISSING, "there is no such store")

typedef enum tidegate_status {
#define TIDEGATE_STATUS_NAME(status, message) status,
  TIDEGATE_STATUSES(TIDEGATE_STATUS_NAME)
#undef TIDEGATE_STATUS_NAME
} tidegate_status;

/* Meaningful only after a failure. The message names the cause, and never holds a password or a
 * control character. */
typedef struct tidegate_error {
  tidegate_status status;
  char message[256];
} tidegate_error;

TIDEGATE_API const char *tidegate_status_name(tidegate_status status);
TIDEGATE_API const char *tidegate_status_message(tidegate_status status);

/* ---- Rules ----------------------------------------------------------------------------------- */

typedef enum tidegate_algorithm {
  TIDEGATE_TOKEN_BUCKET,
  TIDEGATE_SLIDING_WINDOW,
  TIDEGATE_FIXED_WINDOW,
  TIDEGATE_GCRA,
  TIDEGATE_LEAKY_BUCKET,
  TIDEGATE_ROLLING_WINDOW,
  /* Rule text has forms of its own for the rest, so none can be the default for COUNT/PERIOD. */
  TIDEGATE_CALENDAR_QUOTA,
  TIDEGATE_CAP,
  TIDEGATE_BAN
} tidegate_algorithm;
#define TIDEGATE_ALGORITHMS 6 /* those that can */

/* The name used in rule text, such as "token_bucket". NULL if there is no such algorithm. */
TIDEGATE_API const char *tidegate_algorithm_name(tidegate_algorithm algorithm);

typedef struct tidegate_calendar {
  int64_t months; /* in a period. If 0, the period is `window`, in whole days */
  int64_t anchor; /* the start of some period, in the zone's time, written as if that were UTC */
  char zone[64];  /* an IANA name, or "" for UTC */
} tidegate_calendar;

typedef struct tidegate_limit {
  tidegate_algorithm algorithm;
  int64_t count;  /* units per window: 0 to 10^12. A cap's permits, or a ban's strikes */
  int64_t window; /* 1 ms to 366 days, and nominal for months. A first ban's length. 0 for a cap */
  int64_t burst;  /* buckets only. 0 is the default: `count`, or 1 for GCRA */
  union {
    tidegate_calendar calendar;
    int64_t longest_ban;
    int64_t room[14];
  };
} tidegate_limit;

/* Limits that a key must satisfy together. */
typedef struct tidegate_rule {
  size_t count;
  tidegate_limit limits[TIDEGATE_MAX_LIMITS];
} tidegate_rule;

/* Reads several of these, joined by ";":
 *   COUNT/PERIOD [ALGORITHM] [burst B]        COUNT concurrent
 *   COUNT/PERIOD [in ZONE] [from DATE]        ban TIME [up to TIME] [after STRIKES]
 * `algorithm` applies to the limits that name none. Fails with ERR_RULE and a message that quotes
 * the part at fault. */
TIDEGATE_API tidegate_status tidegate_rule_parse(const char *text, tidegate_algorithm algorithm,
                                                 tidegate_rule *rule, tidegate_error *error);

/* Writes text that parses back to a valid `rule`, such as "10/minute gcra burst 5". */
#define TIDEGATE_RULE_TEXT_SIZE 2048
TIDEGATE_API void tidegate_rule_format(const tidegate_rule *rule,
                                       char text[TIDEGATE_RULE_TEXT_SIZE]);

/* Where to find time zones on a machine that has none in $TZDIR or /usr/share/zoneinfo. Call it
 * before other threads use the library. The path is copied. */
TIDEGATE_API void tidegate_set_spare_zone_directory(const char *path);

/* Reads "250ms", "1h30m", or a bare number of seconds, up to 3660 days. Fails with ERR_DURATION. */
TIDEGATE_API tidegate_status tidegate_duration_parse(const char *text, int64_t *duration,
                                                     tidegate_error *error);

/* ---- Stores ---------------------------------------------------------------------------------- */

typedef struct tidegate_store tidegate_store;

typedef enum tidegate_notice {
  TIDEGATE_NOTICE_OUTAGE,    /* once, when the store goes out of reach */
  TIDEGATE_NOTICE_RECOVERED, /* once, when Redis is back */
  TIDEGATE_NOTICE_WARNING    /* the store is set up in a way that can lose limits */
} tidegate_notice;

typedef struct tidegate_store_options {
  size_t size;
  /* Replaces the store's clock, for tests and replay. It is read once per call, while the key is
   * locked, so it must return promptly and not use the store. */
  int64_t (*clock)(void *context);
  /* Told of events that deserve a log line, on the thread of the call that met them. */
  void (*notice)(void *context, tidegate_notice kind, const char *message);
  void *context;
  /* The bytes to which a local store may grow, unless the URL has max_memory. */
  size_t max_memory;
  /* A memory or shared store for on_failure=local to use. By default, all the user's processes
   * with the same Redis share one. With a memory store, the journal is the process's own too. */
  tidegate_store *fallback;
  /* The program makes a call or two and exits. A call waits for its connection, and
   * on_failure=local gives ERR_UNAVAILABLE unless there is a fallback that outlasts it. */
  bool one_shot;
  /* Opens an empty store of the URL's kind that touches no live state and ends with its last
   * user. An isolated shared store is shared with children forked later. */
  bool isolated;
  /* For a Redis URL: do no I/O, because the caller's own client carries each exchange. */
  bool carried;
  /* Fails with ERR_MISSING where it would create a shared store. */
  bool must_exist;
  /* Its limiters leave no notes and meet no blocks, and it shares no fallback, as suits a
   * simulation. */
  bool keeps_no_notes;
  /* For Redis: where to keep the journal and the blocks. With NULL, or if it cannot be
   * written, that is $STATE_DIRECTORY, the user's state directory or /var/tmp. */
  const char *state_directory;
} tidegate_store_options;

/* Opens "memory://", "shared://NAME", "shared:///path" or a Redis URL. NULL on failure. */
TIDEGATE_API tidegate_store *tidegate_store_open(const char *url, tidegate_error *error);
TIDEGATE_API tidegate_store *tidegate_store_open_with(const char *url,
                                                      const tidegate_store_options *options,
                                                      tidegate_error *error);

/* An application whose user has named no store. */
typedef struct tidegate_app {
  size_t size;
  /* This user's processes that give the same identity share a store, while any has it open. */
  const char *identity;
  /* Unless this is NULL, the store also lasts as long as this process and, if that is a worker, its
   * parent. Their later workers get it for the same role, even under a new release's identity. */
  const char *role;
  /* The process that spawned this one as a worker, or 0. One that forked it is found without. */
  int parent;
} tidegate_app;

/* Opens the application's shared store: in RAM, or failing that in the temporary directory. With
 * neither, a worker fails, and any other process gets a store that only its forks share. */
TIDEGATE_API tidegate_store *tidegate_store_open_app(const tidegate_app *app,
                                                     const tidegate_store_options *options,
                                                     tidegate_error *error);

/* The store lasts until its limiters are closed too. NULL is allowed. */
TIDEGATE_API void tidegate_store_close(tidegate_store *store);

/* The URL without its password, for messages. Valid as long as the store. */
TIDEGATE_API const char *tidegate_store_url(const tidegate_store *store);

/* Whether calls cross the network, and so may take as long as the store's timeout. */
TIDEGATE_API bool tidegate_store_is_remote(const tidegate_store *store);

/* Does what would otherwise wait for the next call, such as bringing Redis the charges that it
 * missed in an outage, renewing permits and learning of blocks. A program that may fall idle calls
 * this at the store's interval, which is at most 250 ms. It takes up to the store's timeout. */
TIDEGATE_API void tidegate_store_tend(tidegate_store *store);
TIDEGATE_API int64_t tidegate_store_tend_interval(const tidegate_store *store);

/* Makes every key of a memory or shared store as new, under any prefix. */
TIDEGATE_API tidegate_status tidegate_store_clear(tidegate_store *store, tidegate_error *error);

/* The table's figures are 0 for Redis. */
typedef struct tidegate_stats {
  size_t size;
  uint64_t bytes;        /* of the table, as far as it has grown */
  uint64_t capacity;     /* entries that it can grow to hold, one per limit and key */
  uint64_t entries;      /* entries that are not as new */
  uint64_t evictions;    /* entries dropped for lack of room before they were as new */
  uint64_t degraded;     /* calls on this handle that on_failure answered */
  uint64_t max_bytes;    /* to which the table may grow */
  uint64_t unsent;       /* changes in the journal that Redis has yet to confirm */
  uint64_t unsent_notes; /* that it has yet to send Redis */
  bool follows_blocks;   /* it keeps a copy of those in Redis, and so needs tending */
  uint64_t permits;      /* that it renews on Redis, for which it needs tending too */
  bool is_down;          /* it is in an outage, as far as this handle knows */
} tidegate_stats;

/* Set `stats->size` first. Reads the used part of the table, and takes no lock. */
TIDEGATE_API tidegate_status tidegate_store_stats(tidegate_store *store, tidegate_stats *stats);

/* ---- Limiters -------------------------------------------------------------------------------- */

/* A rule joined to a store. State belongs to (name, limit, key), not to the handle. */
typedef struct tidegate_limiter tidegate_limiter;

/* Which keys a store may hold as they are, in its notes of denials and blocks. */
typedef enum tidegate_showing {
  TIDEGATE_SHOW_ADDRESSES,
  TIDEGATE_SHOW_KEYS,
  TIDEGATE_SHOW_NOTHING
} tidegate_showing;

typedef struct tidegate_limiter_options {
  size_t size;
  const char *name;             /* keeps this rule's state apart from others'. "" is no name */
  tidegate_algorithm algorithm; /* for limits in rule text that name none */
  /* For a name that unrelated rules may have too. Other numbers then have other state, as with no
   * name, except in a fixed or sliding window. */
  bool name_is_generic;

  /* The rest describe a named rule to operators: see tidegate/notes.h. Texts are cut to 200 bytes.
   */
  const char *title;    /* what people call it, if not its name */
  const char *key_kind; /* such as "ip", "global" or "header:X-Api-Key" */
  tidegate_showing showing;
  int ipv6_prefix; /* by which its addresses are grouped, as in tidegate_address_key */
  bool is_shadow;  /* its denials stop nothing, and its bans are kept apart from real ones */

  /* "local", "allow" or "deny", in place of the store's. The strictest in a call decides it. */
  const char *on_failure;
} tidegate_limiter_options;

/* NULL on failure. */
TIDEGATE_API tidegate_limiter *tidegate_limiter_open(tidegate_store *store, const char *rule,
                                                     const tidegate_limiter_options *options,
                                                     tidegate_error *error);
TIDEGATE_API tidegate_limiter *tidegate_limiter_open_rule(tidegate_store *store,
                                                          const tidegate_rule *rule,
                                                          const tidegate_limiter_options *options,
                                                          tidegate_error *error);
/* No call or waiter may still be using the limiter. NULL is allowed. */
TIDEGATE_API void tidegate_limiter_close(tidegate_limiter *limiter);

/* The rule, with each bucket's burst filled in. Valid as long as the limiter. */
TIDEGATE_API const tidegate_rule *tidegate_limiter_rule(const tidegate_limiter *limiter);

/* ---- Decisions ------------------------------------------------------------------------------- */

typedef struct tidegate_result {
  bool allowed;        /* the units were taken. A denial takes nothing */
  bool degraded;       /* the store was out of reach, and on_failure decided */
  bool banned;         /* the key is under a ban */
  bool blocked;        /* an operator has blocked the key */
  bool unavailable;    /* on_failure=deny has denied it, whatever the key had left */
  bool overridden;     /* an operator has given the key another rule, which decided */
  int64_t limit;       /* the count of the limit with the least remaining */
  int64_t remaining;   /* requests of cost 1 that would be allowed now, after this one */
  int64_t retry_after; /* if denied, the least wait until it fits, or TIDEGATE_NEVER */
  int64_t reset_after; /* the least wait until the whole allowance is back */
  int64_t delay;       /* if allowed, how long to wait before starting the work */
  int64_t now;         /* the store's time, from which the durations count */
  int64_t charged_at;  /* when the units count as taken: what tidegate_adjust wants to know */
  int64_t next_after;  /* the least wait until `remaining` is above 0 */
  int64_t used;        /* of the limit with the least remaining, as in tidegate_figures */
  int64_t room[2];
} tidegate_result;

/* Takes `cost` units if they fit now. Never waits: a leaky bucket's queue is reported in `delay`.
 * A key is any bytes. Cost 0 is always allowed and changes nothing. */
TIDEGATE_API tidegate_status tidegate_acquire(tidegate_limiter *limiter, const void *key,
                                              size_t key_length, int64_t cost,
                                              tidegate_result *result);

/* Says whether tidegate_acquire would allow that, and reports the state as it stands. */
TIDEGATE_API tidegate_status tidegate_peek(tidegate_limiter *limiter, const void *key,
                                           size_t key_length, int64_t cost,
                                           tidegate_result *result);

/* Makes the key as new. In an outage it fails with ERR_UNAVAILABLE, whatever the policy. */
TIDEGATE_API tidegate_status tidegate_reset(tidegate_limiter *limiter, const void *key,
                                            size_t key_length);

/* Settles a cost known only afterwards: charges `delta` more units, or refunds if it is negative.
 * Never denies. A window takes a refund only off the window in which `charged_at` falls, and a
 * rolling window only off that charge. */
TIDEGATE_API tidegate_status tidegate_adjust(tidegate_limiter *limiter, const void *key,
                                             size_t key_length, int64_t delta, int64_t charged_at,
                                             tidegate_result *result);

/* Lets nothing new through for `duration`, then resumes the pace with no burst. Fails with
 * ERR_NO_BUCKET if the rule has no bucket, rolling window or ban. */
TIDEGATE_API tidegate_status tidegate_pause(tidegate_limiter *limiter, const void *key,
                                            size_t key_length, int64_t duration,
                                            tidegate_result *result);

typedef struct tidegate_request {
  const void *key;
  size_t key_length;
  int64_t cost;
} tidegate_request;

/* Decides each request on its own, in order, faster than separate calls would. A bad argument
 * fails the batch before anything is charged. If the store fails part way, the requests that were
 * not decided are reported as denied. */
TIDEGATE_API tidegate_status tidegate_acquire_batch(tidegate_limiter *limiter,
                                                    const tidegate_request *requests, size_t count,
                                                    tidegate_result *results);

typedef struct tidegate_item {
  tidegate_limiter *limiter;
  const void *key;
  size_t key_length;
  int64_t cost;
} tidegate_item;

/* Takes all the items or none. They must be on one store. Items that reach the same state add
 * their costs. */
TIDEGATE_API tidegate_status tidegate_acquire_all(const tidegate_item *items, size_t count,
                                                  tidegate_result *result);

/* ---- Waiting --------------------------------------------------------------------------------- */

/* What is needed to hand a turn back. Plain data, whose contents are private. */
typedef struct tidegate_turn {
  int64_t opaque[8 + 8 * TIDEGATE_MAX_CALL_LIMITS];
} tidegate_turn;

/* Books a turn without sleeping. If the request can start within `timeout`, its units are taken
 * and `delay` says when. Otherwise `retry_after` is the delay it would have had. `turn` may be
 * NULL. */
TIDEGATE_API tidegate_status tidegate_book(tidegate_limiter *limiter, const void *key,
                                           size_t key_length, int64_t cost, int64_t timeout,
                                           tidegate_turn *turn, tidegate_result *result);

/* Undoes a booking, if its turn has not come and the key is as the booking left it. Otherwise the
 * turn lapses. `returned`, which may be NULL, says which. The turn is spent either way. */
TIDEGATE_API tidegate_status tidegate_hand_back(tidegate_limiter *limiter, const void *key,
                                                size_t key_length, tidegate_turn *turn,
                                                bool *returned);

/* Sleeps until the request may start, or is denied as soon as that is known to be past `timeout`.
 * Waiters in one process go in the order they came. The result describes the moment of return.
 * Neither signals nor pthread_cancel end the wait: use a tidegate_waiter to be able to give up. */
TIDEGATE_API tidegate_status tidegate_wait(tidegate_limiter *limiter, const void *key,
                                           size_t key_length, int64_t cost, int64_t timeout,
                                           tidegate_result *result);
TIDEGATE_API tidegate_status tidegate_wait_all(const tidegate_item *items, size_t count,
                                               int64_t timeout, tidegate_result *result);

/* ---- Permits --------------------------------------------------------------------------------- */

/* A place under each cap of a call. All zeros is none. Keep one copy, which a forked child neither
 * holds nor releases. A local store frees the permits of a process that has died. */
typedef struct tidegate_permit {
  /* A permit that has only this set stands for the same one in any process on Redis. To a local
   * store it is one that has lapsed, which renewing takes again. */
  uint64_t id;
  uint64_t opaque[7];
} tidegate_permit;

/* tidegate_acquire for a rule that may have a cap. If allowed, `permit` is held. */
TIDEGATE_API tidegate_status tidegate_hold(tidegate_limiter *limiter, const void *key,
                                           size_t key_length, int64_t cost, tidegate_permit *permit,
                                           tidegate_result *result);

/* tidegate_wait_all, likewise. Release several items' permit with tidegate_perform. */
TIDEGATE_API tidegate_status tidegate_wait_to_hold(const tidegate_item *items, size_t count,
                                                   int64_t timeout, tidegate_permit *permit,
                                                   tidegate_result *result);

/* Releasing twice, late or after a reset frees nobody else's. */
TIDEGATE_API tidegate_status tidegate_release(tidegate_limiter *limiter, const void *key,
                                              size_t key_length, tidegate_permit *permit);

/* Has the store renew a permit of these items, together with all its others, until it is released.
 * On Redis the program must then tend the store, or drive a tidegate_transport. */
TIDEGATE_API tidegate_status tidegate_keep_renewed(const tidegate_item *items, size_t count,
                                                   const tidegate_permit *permit);

/* Otherwise Redis frees a permit that is not renewed for tidegate_store_permit_ttl, so call this
 * every third of that. One that had lapsed is counted again, even past the cap. A local store needs
 * none. */
TIDEGATE_API tidegate_status tidegate_renew(tidegate_limiter *limiter, const void *key,
                                            size_t key_length, tidegate_permit *permit);
TIDEGATE_API int64_t tidegate_store_permit_ttl(const tidegate_store *store);

/* ---- The general call, of which those above are shorthands ----------------------------------- */

typedef enum tidegate_operation {
  TIDEGATE_ACQUIRE,
  TIDEGATE_PEEK,
  TIDEGATE_RESET,
  TIDEGATE_ADJUST, /* each item's cost is its delta */
  TIDEGATE_PAUSE,
  TIDEGATE_HAND_BACK, /* with the booking's items. `allowed` says that the turn was returned */
  TIDEGATE_RELEASE,   /* with the items for which the permit was taken */
  TIDEGATE_RENEW,
  TIDEGATE_LOWER /* takes what is needed for `remaining` to be no more than each item's cost */
} tidegate_operation;

/* What an ACQUIRE or PEEK is prepared to wait for. With a timeout, a request whose delay would pass
 * it is denied, and `retry_after` is that delay. */
typedef enum tidegate_patience {
  TIDEGATE_ANY_QUEUE,    /* it must fit now, behind a leaky bucket's queue of any length */
  TIDEGATE_QUEUE_WITHIN, /* it must fit now, and start within `timeout` */
  TIDEGATE_TURN_WITHIN   /* it may book a later turn, within `timeout`. All items have one key */
} tidegate_patience;

/* One limit's own share of a result. */
typedef struct tidegate_figures {
  bool denied;
  int64_t remaining;
  int64_t retry_after;
  int64_t reset_after;
  int64_t used; /* units, which debt can take past the count. A cap's permits, or a ban's strikes */
  int64_t next_after; /* the least wait until `remaining` is above 0 */
  union {
    /* NULL, unless an override has put this limit in the place of the rule's own. If it has more
     * limits than the rule, only the tightest are given. Valid as long as the limiter. */
    const tidegate_limit *limit;
    int64_t room[2];
  };
} tidegate_figures;

/* The next edge of a fixed window, a sliding window or a calendar quota, and 0 for other limits.
 * The figures are the limit's, from the call that gave the result. */
TIDEGATE_API int64_t tidegate_period_end(const tidegate_limit *limit,
                                         const tidegate_figures *figures,
                                         const tidegate_result *result);

typedef struct tidegate_call {
  size_t size;
  tidegate_operation operation;
  tidegate_patience patience;
  const tidegate_item *items;
  size_t count;
  int64_t timeout;
  int64_t charged_at;        /* for ADJUST */
  int64_t duration;          /* for PAUSE */
  tidegate_turn *turn;       /* written by ACQUIRE unless NULL, and spent by HAND_BACK */
  tidegate_figures *figures; /* unless NULL, gets one for each limit of each item, in order */
  tidegate_permit *permit;   /* written by ACQUIRE unless NULL, and used by RELEASE and RENEW */
  bool no_strike;            /* a denial does not count towards a ban */
  bool no_permit;            /* caps are left out */
  bool lets_lapse; /* a RELEASE does not tell Redis, since another process may be renewing it */
  const char *const *labels; /* unless NULL, one or NULL for each item, to show a denied key by */
  bool keys_are_digests;     /* each is a note's digest. For PEEK and RESET */
  uint64_t no_strike_items;  /* a bit for each item whose denial does not count towards its ban */
} tidegate_call;

TIDEGATE_API tidegate_status tidegate_perform(const tidegate_call *call, tidegate_result *result,
                                              tidegate_error *error);

#include "tidegate/exchange.h"
#include "tidegate/http.h"
#include "tidegate/notes.h"
#include "tidegate/transport.h"
#include "tidegate/waiter.h"

/* These build on those above. */
#include "tidegate/admission.h"
#include "tidegate/metrics.h"

#ifdef __cplusplus
}
#endif

#endif
