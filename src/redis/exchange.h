/* What the C transport needs of an exchange, beyond the public interface. */
#ifndef TG_REDIS_EXCHANGE_H
#define TG_REDIS_EXCHANGE_H

#include "redis/catch_up.h"
#include "redis/inquiry.h"
#include "redis/lookup.h"
#include "redis/sequence.h"

typedef enum tg_purpose {
  TG_NO_MESSAGE,
  TG_TO_LOOK_UP,
  TG_TO_PROBE,
  TG_TO_INQUIRE,
  TG_TO_RUN
} tg_purpose;

/* The replies to a message, in the order in which they come. */
typedef struct tg_awaited {
  bool asking;
  tg_purpose answer;
  bool info;
} tg_awaited;

/* What is known of the run of the script that is in hand. */
typedef struct tg_run {
  int attempts;
  bool in_doubt;   /* it goes to a server that was failing */
  bool has_target; /* a reply said where the next attempt goes */
  bool asking;
  bool with_text;
} tg_run;

struct tidegate_exchange {
  tg_redis *redis;
  tg_sequence *sequence; /* NULL for a probe or a query */
  tg_inquiry inquiry;    /* comes before a sequence, and last in a probe */
  bool has_inquired;
  bool probed;      /* the probe has had its turn at a server */
  uint32_t tag;     /* from which the probe is to go on through the backlog */
  int64_t deadline; /* 0 before the first message */
  tg_lookup lookup; /* comes before anything else, until it is over */
  tg_run run;
  tg_script script;
  tg_catch_up catch_up;

  tg_location target;
  tg_awaited awaited;
  tg_commands commands;
  tidegate_message message;
};

/* For an exchange in the caller's memory. Its outcome is left in `sequence`. */
void tg_exchange_start(tidegate_exchange *exchange, tg_sequence *sequence, tg_plan *plan);
void tg_exchange_start_question(tidegate_exchange *exchange, tg_question *question);
/* Gives the outcome of that. */
tidegate_status tg_exchange_answer(const tidegate_exchange *exchange, tidegate_error *error);
/* Whether it is a call that could be joined with others. If so, its timeout runs from now. */
bool tg_exchange_may_wait(tidegate_exchange *exchange);
void tg_exchange_end(tidegate_exchange *exchange);

#endif
