/* An exchange gets each of its steps to the right server. It looks servers up, follows redirects,
 * loads the script and keeps the clock. What the steps are depends on its kind: a call's, an admin
 * call's, a probe's or a sweep's. */
#ifndef TG_REDIS_EXCHANGE_H
#define TG_REDIS_EXCHANGE_H

#include "redis/protocol/script.h"

typedef enum tg_reading { TG_NONSENSE, TG_UNDERSTOOD, TG_SEND_AGAIN } tg_reading;

/* What one message is for. Its functions find their state in the exchange's `subject`. */
typedef struct tg_step {
  /* Adds one run to the exchange's `script`, or if the step `is_raw`, any `commands`. */
  void (*write)(tidegate_exchange *exchange);
  /* Unless it `is_raw`, it is given no errors. */
  tg_reading (*read)(tidegate_exchange *exchange, const tidegate_reply *reply);
  /* The rest may be NULL. `excuse` is true if it has dealt with an error that says nothing against
   * the server, and `unwrite` is told that the message has surely changed nothing. */
  void (*fail)(tidegate_exchange *exchange, const tidegate_error *fault);
  bool (*excuse)(tidegate_exchange *exchange, const tidegate_reply *reply);
  void (*unwrite)(tidegate_exchange *exchange);
  bool is_raw;
  bool is_optional; /* if it fails in the background, that is no outage */
} tg_step;

typedef struct tg_exchange_kind {
  /* The step that is to be taken, or NULL. Sets `subject`, and `tag` or the run's target. */
  const tg_step *(*next)(tidegate_exchange *exchange, int64_t now);
  /* NULL if it has no result. */
  tidegate_status (*finish)(tidegate_exchange *exchange, tidegate_result *result,
                            tidegate_error *error);
  void (*end)(tidegate_exchange *exchange); /* or NULL */
  bool is_background; /* no caller waits, so it leaves failing servers alone */
} tg_exchange_kind;

/* What is known of the step that is in hand. */
typedef struct tg_run {
  int attempts;
  bool in_doubt;   /* it goes to a server that was failing */
  bool has_target; /* so it is not routed by its tag */
  bool asking;
  bool with_text;
} tg_run;

struct tidegate_exchange {
  const tg_exchange_kind *kind;
  tg_redis *redis;
  bool is_patient, is_over;
  int64_t deadline;       /* for its last message to leave, or 0 before the first */
  tidegate_error setback; /* if set, no more is sent, through no server's fault */
  tidegate_error fatal;   /* if set, this is its outcome */
  tg_lookup lookup;       /* comes before anything else, until it is over */
  void *subject;
  uint16_t tag;
  tg_run run;
  tg_script script;

  /* The message, and its replies that are still to come, in their order. */
  const tg_step *step;
  tg_location target;
  int64_t asked_at; /* by tg_outage_steady */
  bool awaits_asking;
  size_t answers, inspections;
  tg_buffer commands;
  tidegate_message message;
};

/* For an exchange at the start of a larger struct. tidegate_exchange_close ends and frees it. */
void tg_exchange_start(tidegate_exchange *exchange, const tg_exchange_kind *kind, tg_redis *redis,
                       bool is_patient);

/* Frees one that could not be started, and returns NULL. If it is NULL, memory has run out. */
tidegate_exchange *tg_exchange_discard(void *exchange, tidegate_error *error);

/* Asks whether a server is there, and ends its outage if it is. */
extern const tg_step tg_health_step;

/* Takes the time that a reply gives. */
void tg_exchange_set_clock(const tidegate_exchange *exchange, int64_t now);

/* For a raw step. False unless the reply is a redirect, of which the store then takes note. */
bool tg_exchange_is_redirected(tidegate_exchange *exchange, const tidegate_reply *reply,
                               uint16_t tag);

static inline tg_script_reply tg_script_reply_of(const tidegate_reply *reply) {
  return (tg_script_reply){reply->text, reply->kind == TIDEGATE_REPLY_STRING ? reply->length : 0};
}

/* Removes the keys of an isolated store. */
tidegate_exchange *tg_sweep_open(tg_redis *redis);

/* Has a call's message carry these changes, and reads their replies. */
void tg_exchange_write_changes(tidegate_exchange *exchange, const tg_change *changes, size_t count,
                               tg_clock *clock);
tg_reading tg_exchange_read_changes(tidegate_exchange *exchange, const tg_change *changes,
                                    size_t count, tg_script_reply *reply, tg_clock *clock);

/* ---- What the denial cache knows of one call ---- */

typedef struct tg_denial {
  uint64_t id; /* 0 for a call that must always ask */
  uint64_t corrections;
  int64_t asked_at;
  size_t length;
  char reply[400];
} tg_denial;

/* Before a call sends anything. True if it has been given states that deny it at `decided_at`. */
bool tg_denial_cache_recall(tg_denial_cache *cache, tg_denial *denial, const tg_call *call,
                            int64_t *decided_at);

/* After Redis has decided the call. */
void tg_denial_cache_note(tg_denial_cache *cache, const tg_denial *denial,
                          const tg_decision *decision, const tidegate_result *result);

/* A call that may give units back ends what is known of its keys, both as it starts and ends. */
void tg_denial_cache_correct(const tg_call *call);

#endif
