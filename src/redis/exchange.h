/* What the C transport needs of an exchange, beyond the public interface. */
#ifndef TG_REDIS_EXCHANGE_H
#define TG_REDIS_EXCHANGE_H

#include "redis/lookup.h"
#include "redis/sequence.h"

/* The replies to a message, in the order in which they come. */
typedef struct tg_awaited {
  bool asking;
  bool answer;
  bool info;
} tg_awaited;

struct tidegate_exchange {
  tg_redis *redis;
  bool is_probe;
  bool probed;      /* the probe has had its turn at a server */
  int64_t deadline; /* 0 before the first message */
  tg_lookup lookup; /* comes before anything else, until it is over */
  tg_sequence sequence;

  /* The script call in hand. */
  int attempts;
  bool in_doubt;   /* it goes to a server that was failing */
  bool has_target; /* a reply said where the next attempt goes */
  bool asking;
  bool with_text;

  tg_location target;
  tg_awaited awaited;
  tg_commands commands;
  tidegate_message message;
};

/* For an exchange in the caller's memory. Its outcome is left in `sequence`. */
void tg_exchange_start(tidegate_exchange *exchange, tg_redis *redis, tg_plan *plan);
void tg_exchange_end(tidegate_exchange *exchange);

#endif
