/* tidegate: exact rate limiting, in a process, across a machine, or through Redis.
 *
 * Conventions
 * - Instants are microseconds since the Unix epoch, and durations are microseconds.
 * - A denial is a result, not an error. After an error, no state has changed.
 * - Every `error` argument may be NULL. So may every `options` argument, for the defaults.
 * - An options struct starts zeroed, with `size` set to its sizeof.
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

#define TIDEGATE_VERSION "0.1.0"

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
  X(TIDEGATE_ERR_NO_BUCKET, "pause needs a token_bucket, leaky_bucket or gcra limit")              \
  X(TIDEGATE_ERR_URL, "the store URL is not valid")                                                \
  X(TIDEGATE_ERR_ADDRESS, "not an IP address or range")                                            \
  X(TIDEGATE_ERR_PROXY, "the request came through a proxy that is not in trusted_proxies")         \
  X(TIDEGATE_ERR_MEMORY, "out of memory")                                                          \
  X(TIDEGATE_ERR_SYSTEM, "a system call failed")                                                   \
  X(TIDEGATE_ERR_FORMAT, "the file is not a store that this version can open")                     \
  X(TIDEGATE_ERR_UNAVAILABLE, "the store is out of reach")                                         \
  X(TIDEGATE_ERR_CONFIGURATION, "the store's credentials, certificate or settings are wrong")      \
  X(TIDEGATE_ERR_UNSUPPORTED, "this build of tidegate does not support that store")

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
  TIDEGATE_LEAKY_BUCKET
} tidegate_algorithm;
#define TIDEGATE_ALGORITHMS 5

/* The name used in rule text, such as "token_bucket". NULL if there is no such algorithm. */
TIDEGATE_API const char *tidegate_algorithm_name(tidegate_algorithm algorithm);

typedef struct tidegate_limit {
  tidegate_algorithm algorithm;
  int64_t count;  /* units per window: 0 to 10^12 */
  int64_t window; /* 1 ms to 366 days */
  int64_t burst;  /* buckets only. 0 is the default: `count`, or 1 for GCRA */
} tidegate_limit;

/* Limits that a key must satisfy together. */
typedef struct tidegate_rule {
  size_t count;
  tidegate_limit limits[TIDEGATE_MAX_LIMITS];
} tidegate_rule;

/* Reads "COUNT/PERIOD [ALGORITHM] [burst B]", several joined by ";". `algorithm` applies to the
 * limits that name none. Fails with ERR_RULE and a message that quotes the part at fault. */
TIDEGATE_API tidegate_status tidegate_rule_parse(const char *text, tidegate_algorithm algorithm,
                                                 tidegate_rule *rule, tidegate_error *error);

/* Writes text that parses back to a valid `rule`, such as "10/minute gcra burst 5". */
#define TIDEGATE_RULE_TEXT_SIZE 640
TIDEGATE_API void tidegate_rule_format(const tidegate_rule *rule,
                                       char text[TIDEGATE_RULE_TEXT_SIZE]);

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
  /* Bytes for a local table, unless the URL has max_memory. An entry needs about 50. */
  size_t max_memory;
  /* A memory or shared store for on_failure=local to use, instead of a private one. */
  tidegate_store *fallback;
  /* The program makes a call or two and exits, so it has nothing to fall back on:
   * on_failure=local gives ERR_UNAVAILABLE, and a call waits for its connection. */
  bool one_shot;
  /* Opens an empty store of the URL's kind that touches no live state and ends with its last
   * user. An isolated shared store is shared with children forked later. */
  bool isolated;
  /* For a Redis URL: do no I/O, because the caller's own client carries each exchange. */
  bool carried;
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

/* Makes every key of a memory or shared store as new, under any prefix. */
TIDEGATE_API tidegate_status tidegate_store_clear(tidegate_store *store, tidegate_error *error);

/* The table's figures are 0 for Redis. */
typedef struct tidegate_stats {
  size_t size;
  uint64_t bytes;     /* of the table */
  uint64_t capacity;  /* entries that it has room for, one per limit and key */
  uint64_t entries;   /* entries that are not as new */
  uint64_t evictions; /* entries dropped for lack of room before they were as new */
  uint64_t degraded;  /* calls on this handle that the outage policy answered */
} tidegate_stats;

/* Set `stats->size` first. Reads the used part of the table, and takes no lock. */
TIDEGATE_API tidegate_status tidegate_store_stats(tidegate_store *store, tidegate_stats *stats);

/* ---- Limiters -------------------------------------------------------------------------------- */

/* A rule joined to a store. State belongs to (name, limit, key), not to the handle. */
typedef struct tidegate_limiter tidegate_limiter;

typedef struct tidegate_limiter_options {
  size_t size;
  const char *name;             /* keeps this rule's state apart from others'. "" is no name */
  tidegate_algorithm algorithm; /* for limits in rule text that name none */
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
  bool degraded;       /* the store was out of reach, and the outage policy decided */
  int64_t limit;       /* the count of the limit with the least remaining */
  int64_t remaining;   /* requests of cost 1 that would be allowed now, after this one */
  int64_t retry_after; /* if denied, the least wait until it fits, or TIDEGATE_NEVER */
  int64_t reset_after; /* the least wait until the whole allowance is back */
  int64_t delay;       /* if allowed, how long to wait before starting the work */
  int64_t now;         /* the store's time, from which the durations count */
  int64_t charged_at;  /* when the units count as taken: what tidegate_adjust wants to know */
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
 * Never denies. A window takes a refund only off the window in which `charged_at` falls. */
TIDEGATE_API tidegate_status tidegate_adjust(tidegate_limiter *limiter, const void *key,
                                             size_t key_length, int64_t delta, int64_t charged_at,
                                             tidegate_result *result);

/* Lets nothing new through for `duration`, then resumes the pace with no burst. Fails with
 * ERR_NO_BUCKET if the rule has only windows. */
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
  int64_t opaque[3 + 6 * TIDEGATE_MAX_CALL_LIMITS];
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

/* ---- The general call, of which those above are shorthands ----------------------------------- */

typedef enum tidegate_operation {
  TIDEGATE_ACQUIRE,
  TIDEGATE_PEEK,
  TIDEGATE_RESET,
  TIDEGATE_ADJUST, /* each item's cost is its delta */
  TIDEGATE_PAUSE,
  TIDEGATE_HAND_BACK /* with the booking's items. `allowed` says that the turn was returned */
} tidegate_operation;

/* What an ACQUIRE or PEEK is prepared to wait for. With a timeout, a request whose delay would pass
 * it is denied, and `retry_after` is that delay. */
typedef enum tidegate_patience {
  TIDEGATE_ANY_QUEUE,    /* it must fit now, behind a leaky bucket's queue of any length */
  TIDEGATE_QUEUE_WITHIN, /* it must fit now, and start within `timeout` */
  TIDEGATE_TURN_WITHIN   /* it may book a later turn, within `timeout`. One item only */
} tidegate_patience;

/* One limit's own share of a result. */
typedef struct tidegate_figures {
  bool denied;
  int64_t remaining;
  int64_t retry_after;
  int64_t reset_after;
} tidegate_figures;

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
} tidegate_call;

TIDEGATE_API tidegate_status tidegate_perform(const tidegate_call *call, tidegate_result *result,
                                              tidegate_error *error);

/* ---- Waiting in an event loop, or with a way to give up -------------------------------------- */

/* A place in the process's line for a key, which never blocks and does no I/O. Its owner asks for
 * the next step and carries it out until the step is DONE. One thread at a time may use it. */
typedef struct tidegate_waiter tidegate_waiter;

typedef struct tidegate_waiter_options {
  size_t size;
  int64_t timeout;
  /* Cuts short the present or next SLEEP. It is called from inside other waiters' functions, on
   * their threads, with the line locked, so it must only send a signal. Required. */
  void (*wake)(void *context);
  void *context;
  /* The event loop that drives this waiter, or NULL for a thread of its own. The waiters of a loop
   * that has stopped for a second are passed by those of other loops and threads. */
  const void *loop;
  tidegate_figures *figures; /* as in tidegate_call, for the final result */
} tidegate_waiter_options;

typedef enum tidegate_step_kind {
  TIDEGATE_STEP_CALL,  /* perform `call`, then tell tidegate_waiter_report */
  TIDEGATE_STEP_SLEEP, /* for `sleep`, which may be TIDEGATE_FOREVER, or until woken */
  TIDEGATE_STEP_DONE   /* `result` is the answer, unless the waiter gave up */
} tidegate_step_kind;

/* The pointers are valid until the waiter is next used. */
typedef struct tidegate_step {
  tidegate_step_kind kind;
  const tidegate_call *call;
  int64_t sleep;
  const tidegate_result *result;
} tidegate_step;

/* The clock to give waiters as `now`. It is steady, and its origin is arbitrary. */
TIDEGATE_API int64_t tidegate_steady_now(void);

/* Joins the line. The items and their keys are copied. NULL on failure. */
TIDEGATE_API tidegate_waiter *tidegate_waiter_open(const tidegate_item *items, size_t count,
                                                   const tidegate_waiter_options *options,
                                                   int64_t now, tidegate_error *error);
TIDEGATE_API tidegate_step tidegate_waiter_next(tidegate_waiter *waiter, int64_t now);

/* Reports the outcome of a CALL step. NULL says that the call failed, and gives up. */
TIDEGATE_API void tidegate_waiter_report(tidegate_waiter *waiter, const tidegate_result *result,
                                         int64_t now);

/* The waiter's turn passes to the next in line or is handed back, so go on to DONE: there may be
 * a CALL step, but no SLEEP. A call under way must still be reported. */
TIDEGATE_API void tidegate_waiter_give_up(tidegate_waiter *waiter);

/* Allowed at any step. Before DONE, a turn that cannot be passed on lapses. NULL is allowed. */
TIDEGATE_API void tidegate_waiter_close(tidegate_waiter *waiter);

/* ---- Carrying calls to Redis with a client of your own --------------------------------------- */

/* Open the store with `carried` set. It then does no I/O, and each call becomes an exchange that
 * says what to send where. The exchange follows redirects, asks Sentinel, loads the script, undoes
 * a charge across cluster slots and applies the outage policy. A carrier only connects and moves
 * bytes:
 *
 *   while ((message = tidegate_exchange_next(exchange, tidegate_steady_now()))) {
 *     sleep for message->delay, get a connection to its host and port, and write its bytes;
 *     give each of its replies to tidegate_exchange_reply, or call tidegate_exchange_fail;
 *   }
 *   status = tidegate_exchange_finish(exchange, &result, &error);
 *   tidegate_exchange_close(exchange);
 *
 * A carrier never sends a message twice, and closes a connection that still owes it a reply. Any
 * of these functions may call the store's `notice`.
 */

/* How to connect, from the store's URL. A string is NULL where the URL gives none. */
typedef struct tidegate_endpoint {
  const char *user;
  const char *password;
  const char *sentinel_user;
  const char *sentinel_password;
  int database;
  int64_t connect_timeout; /* for connecting, TLS and logging in, together */
  bool tls;
  bool tls_verify;      /* that the certificate is from a trusted authority */
  bool tls_verify_host; /* and that it names the host */
  const char *tls_ca;   /* paths of PEM files. With no CA, the system's are trusted */
  const char *tls_cert; /* holds the key too, if tls_key is NULL */
  const char *tls_key;
} tidegate_endpoint;

/* NULL unless the store is Redis. Valid as long as the store. */
TIDEGATE_API const tidegate_endpoint *tidegate_store_endpoint(const tidegate_store *store);

/* One thread at a time may use an exchange. Close it before its store and limiters. */
typedef struct tidegate_exchange tidegate_exchange;

/* Commands to write to one connection. Valid until tidegate_exchange_next is called again. */
typedef struct tidegate_message {
  const char *host;  /* a name or an address, or the path of a Unix socket */
  int port;          /* 0 for a Unix socket */
  bool to_sentinel;  /* log in with the sentinel_ credentials, and select no database */
  const char *bytes; /* in the Redis protocol */
  size_t length;
  size_t replies;
  int64_t delay;   /* to sleep before sending: 0, unless a slot is on the move */
  int64_t timeout; /* for the last reply to arrive, after the delay */
  /* If set, connecting has the endpoint's connect_timeout, and `timeout` starts after it. If not,
   * connecting counts against `timeout`. Let it go on beyond that, if you can, for later use. */
  bool patient;
} tidegate_message;

typedef enum tidegate_reply_kind {
  TIDEGATE_REPLY_NIL, /* and any kind that is not listed */
  TIDEGATE_REPLY_STRING,
  TIDEGATE_REPLY_ERROR, /* with its code and without the dash, as in "MOVED 1 host:6379" */
  TIDEGATE_REPLY_INTEGER,
  TIDEGATE_REPLY_ARRAY
} tidegate_reply_kind;

/* Nothing is read from an array inside this many others, so it may be given as NIL. */
#define TIDEGATE_REPLY_DEPTH 3

typedef struct tidegate_reply {
  tidegate_reply_kind kind;
  const char *text; /* needs no terminator */
  size_t length;    /* of `text`, or of `elements` */
  int64_t integer;
  const struct tidegate_reply *elements;
} tidegate_reply;

/* Starts what tidegate_perform would do. The call is copied, but what it points to must last until
 * the exchange is closed. NULL on failure. */
TIDEGATE_API tidegate_exchange *tidegate_exchange_open(const tidegate_call *call,
                                                       tidegate_error *error);

/* Starts a probe if one is due and none is open, and otherwise returns NULL, quickly. Probes find
 * out when a server is back and where keys have moved. Ask with every call, and carry the probe in
 * the background, so that no call waits for it. It needs closing, but no finishing. */
TIDEGATE_API tidegate_exchange *tidegate_exchange_open_probe(tidegate_store *store, int64_t now);

/* The next message, or NULL when there is no more to send: at once, during an outage. `now` is
 * from tidegate_steady_now. */
TIDEGATE_API const tidegate_message *tidegate_exchange_next(tidegate_exchange *exchange,
                                                            int64_t now);

/* Takes the message's next reply. False says to close the connection and read no further. If the
 * server refuses AUTH or SELECT while you connect, give that error here. */
TIDEGATE_API bool tidegate_exchange_reply(tidegate_exchange *exchange, const tidegate_reply *reply);

/* Says that the message's remaining replies will not come. `status` is ERR_CONFIGURATION for a
 * refused certificate or password, and ERR_UNAVAILABLE for the rest, timeouts included. */
TIDEGATE_API void tidegate_exchange_fail(tidegate_exchange *exchange, tidegate_status status,
                                         const char *reason);

/* Gives what tidegate_perform would have. Call it once, after the last message. */
TIDEGATE_API tidegate_status tidegate_exchange_finish(tidegate_exchange *exchange,
                                                      tidegate_result *result,
                                                      tidegate_error *error);

/* Allowed at any point. What was sent may still be charged. NULL is allowed. */
TIDEGATE_API void tidegate_exchange_close(tidegate_exchange *exchange);

/* ---- Client addresses ------------------------------------------------------------------------ */

#define TIDEGATE_ADDRESS_SIZE 64

/* Turns an address into a key such as "203.0.113.7" or "2001:db8::/64". Drops a port, brackets and
 * a zone, reads an IPv4-mapped address as IPv4, and groups IPv6 by `ipv6_prefix` bits, where 0
 * means 64. Fails with ERR_ADDRESS. */
TIDEGATE_API tidegate_status tidegate_address_key(const char *address, size_t length,
                                                  int ipv6_prefix, char key[TIDEGATE_ADDRESS_SIZE]);

/* A list of addresses and CIDR ranges, for trusted proxies and exemptions. */
typedef struct tidegate_networks tidegate_networks;

TIDEGATE_API tidegate_networks *tidegate_networks_open(const char *const *ranges, size_t count,
                                                       tidegate_error *error);
TIDEGATE_API bool tidegate_networks_contain(const tidegate_networks *networks, const char *address);
TIDEGATE_API void tidegate_networks_close(tidegate_networks *networks);

/* The trusted_proxies setting. It is unset while `trusted` is NULL and `hops` is 0. */
typedef struct tidegate_proxy_options {
  size_t size;
  const tidegate_networks *trusted; /* besides loopback and Unix sockets. May be empty */
  int hops;                         /* or: how many proxies there are, counting the peer */
  int ipv6_prefix;
} tidegate_proxy_options;

typedef struct tidegate_client {
  char address[TIDEGATE_ADDRESS_SIZE]; /* the whole address, to match against ranges */
  char key[TIDEGATE_ADDRESS_SIZE];
} tidegate_client;

/* Finds who sent a request. `peer` is the connection's address: NULL, "" or a path for a Unix
 * socket. A peer that is some other name stands for itself. `forwarded_for` is NULL, or every
 * X-Forwarded-For header joined by commas. It is read from the right, for as long as the hop that
 * wrote it is trusted. With the setting unset, fails with ERR_PROXY if that ends at a private
 * address and the header names a further hop. */
TIDEGATE_API tidegate_status tidegate_client_find(const char *peer, const char *forwarded_for,
                                                  const tidegate_proxy_options *options,
                                                  tidegate_client *client, tidegate_error *error);

/* ---- HTTP answers ---------------------------------------------------------------------------- */

typedef struct tidegate_header {
  const char *name;
  const char *value; /* printable ASCII */
} tidegate_header;

/* Points into itself, so do not copy it. */
typedef struct tidegate_answer {
  int status; /* 200 or 429 */
  size_t header_count;
  tidegate_header headers[8]; /* a denial's include Retry-After, unless never, and Content-Type */
  const char *body;           /* application/problem+json for a denial, else "" */
  char storage[TIDEGATE_MAX_CALL_LIMITS * 384];
} tidegate_answer;

/* Formats the result of a call on `items`, whose keys are not read. `figures` may be NULL if there
 * is one limit in all. A policy is named after its limiter, or "default". */
TIDEGATE_API tidegate_status tidegate_answer_format(const tidegate_item *items, size_t count,
                                                    const tidegate_result *result,
                                                    const tidegate_figures *figures,
                                                    tidegate_answer *answer);

#ifdef __cplusplus
}
#endif

#endif
