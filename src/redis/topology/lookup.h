/* Asking seeds, one after another, who holds the slots. */
#ifndef TG_REDIS_LOOKUP_H
#define TG_REDIS_LOOKUP_H

#include "redis/backend.h"
#include "redis/protocol/commands.h"

typedef struct tg_lookup {
  tg_redis *redis;
  bool by_call;      /* as opposed to a probe */
  size_t seeds_left; /* 0 once the look-up is over */
  tg_location seed;
  bool confirming; /* that `candidate`, which Sentinel named, knows itself to be the primary */
  tg_location candidate;
  tidegate_error fault; /* the most telling so far */
} tg_lookup;

void tg_lookup_start(tg_lookup *lookup, tg_redis *redis, bool by_call);

/* Adds the next question and says whom it is for. Returns whether that is a Sentinel. */
bool tg_lookup_write(tg_lookup *lookup, tg_commands *commands, tg_location *target);

/* False if the reply is of no use. Then `fault` says why, and tg_lookup_fail must follow. */
bool tg_lookup_reply(tg_lookup *lookup, const tidegate_reply *reply, tidegate_error *fault);

/* Moves on to the next seed. */
void tg_lookup_fail(tg_lookup *lookup, const tidegate_error *fault);

#endif
