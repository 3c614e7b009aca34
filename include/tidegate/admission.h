/* How a request meets its limits. Include <tidegate.h> for this.
 *
 * An admission makes every decision about one request: whether it is blocked, what it is charged,
 * how long it waits, whether it was a failure, and what it gets back. A server supplies the facts:
 *
 *   admission = tidegate_admission_open(store, &client, 30 * TIDEGATE_SECOND, &error);
 *   tidegate_admission_add(admission, limiter, key, key_length, cost, &options, &error);
 *   tidegate_admission_run(admission, &error);
 *   tidegate_admission_answer(admission, &answer);    if it is a denial, send it and stop
 *   ... the endpoint runs ...
 *   tidegate_admission_respond(admission, &response); as soon as the status is known
 *   tidegate_admission_end(admission);                after the last byte
 *   tidegate_admission_run(admission, &error);
 *   tidegate_admission_close(admission);
 *
 * Only `run` and `perform` wait for the store. The other functions leave steps to be taken, which
 * an event loop can take itself with `next` and `report`. One thread at a time may use an
 * admission. The store renews its permits: see tidegate_keep_renewed.
 */
#ifndef TIDEGATE_ADMISSION_H
#define TIDEGATE_ADMISSION_H

typedef struct tidegate_admission tidegate_admission;

/* A charge is one limiter's part in a request. Charges are numbered from 0 as they are added, and a
 * set of them has a bit for each. */
#define TIDEGATE_MAX_CHARGES 64
#define TIDEGATE_EVERY_CHARGE UINT64_MAX

/* `client` is copied, and is NULL for work that has none. `timeout` is the longest that the request
 * may wait in all, under charges that have none of their own. NULL on failure. */
TIDEGATE_API tidegate_admission *tidegate_admission_open(tidegate_store *store,
                                                         const tidegate_client *client,
                                                         int64_t timeout, tidegate_error *error);

/* Releases any permits without waiting for the store, and drops the other steps that are left.
 * Every step that was taken must have been reported. NULL is allowed. */
TIDEGATE_API void tidegate_admission_close(tidegate_admission *admission);

/* ---- Before the endpoint ----------------------------------------------------------------------*/

/* Refuses the request if a block covers the address. Opening does this for the client's. */
TIDEGATE_API void tidegate_admission_check_address(tidegate_admission *admission,
                                                   const char *address);

/* Refuses the request as blocked for good, as a server's own list of addresses may ask. */
TIDEGATE_API void tidegate_admission_block(tidegate_admission *admission);

typedef struct tidegate_charge_options {
  size_t size;
  /* The charge is refunded if the request is a success, and only failures lead to a ban. */
  bool only_failures;
  /* The statuses that are failures, which implies `only_failures`. It must outlast the admission.
   */
  const tidegate_statuses *failures;
  /* The cost stands for work. Like a calendar quota's, it is refunded if no work is done. */
  bool is_estimate;
  bool is_by_address;    /* so it is never refunded for that reason, and guessing ends in denials */
  bool is_authorization; /* the key is that header's value: see tidegate_authorization_key */
  bool is_preflight;     /* it takes no permit, counts no strike and does not wait for a turn */
  bool is_unlimited; /* nothing is charged, unless the key has an override. A block still counts */
  bool waits;        /* for a turn, instead of being denied */
  bool has_timeout;
  int64_t timeout;
  const char *label; /* by which to show the key if it is denied. It must outlast the admission */
  void *context;     /* the caller's own */
  /* Unless it is NULL, a block or an override on this other key counts too. It is copied. */
  const char *alias;
  size_t alias_length;
  bool alias_is_unproven; /* any client could have sent it, so only a block counts */
  int priority;           /* if it waits: see tidegate_waiter_options */
} tidegate_charge_options;

/* The key is copied. NULL stands for the client's. The limiter must outlast the admission.
 *
 * The charges that are added before the next step are made together, or none is. More may be added
 * later, for example after authentication, and their denial refunds the earlier ones. A limiter
 * that `is_shadow` is charged on its own if the request is allowed, and never denies or delays. */
TIDEGATE_API tidegate_status tidegate_admission_add(tidegate_admission *admission,
                                                    tidegate_limiter *limiter, const void *key,
                                                    size_t key_length, int64_t cost,
                                                    const tidegate_charge_options *options,
                                                    tidegate_error *error);

/* The caller no longer waits for the charges that it added last. Unless they have all been made,
 * they are refunded. A place in a leaky bucket's queue lapses instead, since a refund would give
 * two requests the same turn. */
TIDEGATE_API void tidegate_admission_cancel(tidegate_admission *admission);

/* Something else has denied the request, so it is refunded as if a later charge had. */
TIDEGATE_API void tidegate_admission_refund(tidegate_admission *admission);

/* ---- Steps ----------------------------------------------------------------------------------- */

/* Takes every step, sleeping where one says to. It fails if the store cannot decide the request or
 * make a settlement. A refund, a release or a shadow that fails only sets `error`. */
TIDEGATE_API tidegate_status tidegate_admission_run(tidegate_admission *admission,
                                                    tidegate_error *error);

/* The same, but it stops at a sleep, and gives its length. Call it again after that. A `sleep` of 0
 * says that no step is left. */
TIDEGATE_API tidegate_status tidegate_admission_perform(tidegate_admission *admission,
                                                        int64_t *sleep, tidegate_error *error);

typedef enum tidegate_action {
  TIDEGATE_ACTION_CALL,  /* perform `call`, and report */
  TIDEGATE_ACTION_QUERY, /* ask `query`, and report */
  TIDEGATE_ACTION_DELAY, /* sleep for the whole of `sleep` */
  TIDEGATE_ACTION_WAIT   /* sleep for `sleep`, which may be TIDEGATE_FOREVER, or until woken */
} tidegate_action;

/* It points into itself, so do not move it before it is reported. Another thread may carry out its
 * call or query while the admission is in use. */
typedef struct tidegate_admission_step {
  tidegate_action action;
  const tidegate_call *call;
  const tidegate_query *query;
  int64_t sleep;
  int64_t opaque[64 + 13 * TIDEGATE_MAX_CALL_LIMITS];
} tidegate_admission_step;

/* False if there is nothing to do, or nothing before an earlier step is reported. */
TIDEGATE_API bool tidegate_admission_next(tidegate_admission *admission,
                                          tidegate_admission_step *step);

/* Takes what a call or query gave. Returns `status` if tidegate_admission_run would fail with it,
 * and otherwise OK. Either way there may be more steps. */
TIDEGATE_API tidegate_status tidegate_admission_report(tidegate_admission *admission,
                                                       tidegate_admission_step *step,
                                                       tidegate_status status,
                                                       const tidegate_result *result);

/* Unless `run` takes the steps, a charge that `waits` needs these: see tidegate_waiter_options. */
TIDEGATE_API void tidegate_admission_set_wake(tidegate_admission *admission,
                                              void (*wake)(void *context), void *context,
                                              const void *loop);

/* ---- What was decided ------------------------------------------------------------------------ */

typedef struct tidegate_admission_state {
  size_t count;     /* of charges */
  bool is_denied;   /* by the charges that were added last, or by a block */
  bool is_blocked;  /* by a block on its address, or on a key that is not charged */
  bool has_denials; /* by any charge, shadows included */
  bool holds_permits;
  bool needs_response;  /* some charge depends on tidegate_admission_respond */
  bool counts_failures; /* and one of those has `only_failures` */
  int64_t waited;       /* in all */
} tidegate_admission_state;

/* It stays up to date for as long as the admission lasts. */
TIDEGATE_API const tidegate_admission_state *
tidegate_admission_get_state(const tidegate_admission *admission);

typedef enum tidegate_outcome {
  TIDEGATE_ALLOWED,
  TIDEGATE_DENIED,        /* by this charge */
  TIDEGATE_SHADOW_DENIED, /* this shadow would have denied the request */
  TIDEGATE_UNCHARGED      /* something else denied it, or the charge has not been made */
} tidegate_outcome;
#define TIDEGATE_OUTCOMES 4

/* An attempt whose verdict is unknown stays charged, but is no evidence against its client. */
typedef enum tidegate_verdict {
  TIDEGATE_UNKNOWN,
  TIDEGATE_SUCCESS,
  TIDEGATE_FAILURE
} tidegate_verdict;

typedef struct tidegate_charge {
  tidegate_item item; /* its limiter may become that of the key's override */
  tidegate_outcome outcome;
  tidegate_verdict verdict;
  tidegate_status status; /* of the call that was to make it */
  tidegate_result result; /* of the last call that it was part of. All zeros before that */
  void *context;
} tidegate_charge;

/* NULL if there is no such charge. */
TIDEGATE_API const tidegate_charge *
tidegate_admission_get_charge(const tidegate_admission *admission, size_t number);

/* Some charges as if they were one call, for tidegate_answer_format. */
typedef struct tidegate_summary {
  tidegate_result result;
  uint64_t charges;
  size_t count, limit_count;
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
} tidegate_summary;

/* Sums up those of the charges that have been decided, as they stand once the request's sleeps are
 * over. With 0, it takes those that the client is told of. False if that leaves nothing to tell,
 * and then the result has only `allowed` set. */
TIDEGATE_API bool tidegate_admission_summarize(const tidegate_admission *admission,
                                               uint64_t charges, tidegate_summary *summary);

/* The status, headers and body for the client. A request that met no limit gets a bare 200. */
TIDEGATE_API void tidegate_admission_answer(const tidegate_admission *admission,
                                            tidegate_answer *answer);

/* ---- After the endpoint ---------------------------------------------------------------------- */

/* Authentication or the endpoint has given a status that may not be the one that is sent. It counts
 * under `failures`, and from now on a denial refunds none of the charges that have been made. */
TIDEGATE_API void tidegate_admission_note_status(tidegate_admission *admission, int status,
                                                 bool is_before_endpoint);

/* Says whether the attempt failed, which outranks anything that its response shows. */
TIDEGATE_API void tidegate_admission_judge(tidegate_admission *admission, uint64_t charges,
                                           tidegate_verdict verdict);

/* Gives the true cost, so that the difference is charged or refunded. It never denies. */
TIDEGATE_API void tidegate_admission_settle(tidegate_admission *admission, uint64_t charges,
                                            int64_t cost);

typedef struct tidegate_response {
  size_t size;
  int status; /* 0 if there is none, because the client has left or this is no HTTP request */
  bool is_before_endpoint; /* the request was refused, or abandoned, before its endpoint ran */

  /* The rest is read only for `only_failures` with no list of `failures`. Any may be NULL. */
  bool body_reports_failure;
  const char *content_type, *location;
  const char *request_method, *request_content_type;
  const char *request_path; /* decoded */
} tidegate_response;

/* Judges the attempt, and refunds what the request should not pay for. NULL is no response. */
TIDEGATE_API void tidegate_admission_respond(tidegate_admission *admission,
                                             const tidegate_response *response);

/* The work is over, so its permits are released and charges that are not yet made are dropped. */
TIDEGATE_API void tidegate_admission_end(tidegate_admission *admission);

/* Ends it, and releases the permits without waiting for the store, for code that cannot wait. */
TIDEGATE_API void tidegate_admission_abandon(tidegate_admission *admission);

#endif
