/* Calls to decide.lua, and its replies. */
#ifndef TG_REDIS_SCRIPT_H
#define TG_REDIS_SCRIPT_H

#include "redis/backend.h"
#include "redis/commands.h"
#include "redis/keys.h"

#define TG_SERVER_CLOCK (-1)

typedef enum tg_intent {
  TG_READ,   /* only fetch the states */
  TG_COMMIT, /* carry out the decision */
  TG_UNDO    /* refund an ACQUIRE that was committed, and left each check's `after` */
} tg_intent;

/* Some of a decision's checks, whose keys are in one slot. */
typedef struct tg_run {
  tg_decision *decision;
  const tg_key *keys; /* one for each of the decision's checks */
  uint64_t members;   /* a bit for each */
} tg_run;

static inline bool tg_run_has(const tg_run *run, size_t index) {
  return run->members >> index & 1;
}

/* `now` may be TG_SERVER_CLOCK. No cost that is to be committed may be over its limit's most. */
void tg_script_write(tg_commands *commands, const tg_redis *redis, const tg_run *run,
                     tg_intent intent, int64_t now, bool with_text);

/* Sets each member's `before`, and the time. False if the reply is not the script's. */
bool tg_script_read(const tidegate_reply *reply, const tg_run *run, int64_t *now);

/* A call that changes nothing, and succeeds where a decision on a key with that tag would. */
void tg_script_write_probe(tg_commands *commands, const tg_redis *redis, uint16_t tag);
bool tg_script_read_probe(const tidegate_reply *reply);

#endif
