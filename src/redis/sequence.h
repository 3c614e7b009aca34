/* The script runs that decide one call. That is one run, unless its keys are in several cluster
 * slots, each of which is then a part. For all or nothing, every part but the last is read first,
 * so that an ordinary denial writes nothing. They are committed from the last to the first, and if
 * one is denied after all, those already charged are refunded. */
#ifndef TG_REDIS_SEQUENCE_H
#define TG_REDIS_SEQUENCE_H

#include "redis/script.h"

typedef struct tg_part {
  uint64_t members;
  int64_t now; /* on its server's clock, when its states were found */
  uint16_t slot;
} tg_part;

typedef struct tg_sequence {
  bool done;
  const tg_redis *redis;
  tg_decision *decision;
  int64_t now; /* the caller's, or TG_SERVER_CLOCK */
  tg_intent intent;
  size_t part;
  size_t part_count;
  bool denied;
  tidegate_error fault;
  tg_part parts[TIDEGATE_MAX_CALL_LIMITS];
  tg_key keys[TIDEGATE_MAX_CALL_LIMITS];
} tg_sequence;

void tg_sequence_start(tg_sequence *sequence, const tg_redis *redis, tg_plan *plan);

/* Until it is done, these four concern the next run. */
uint16_t tg_sequence_slot(const tg_sequence *sequence);
void tg_sequence_write(const tg_sequence *sequence, tg_commands *commands, bool with_text);
/* False if the reply is not the script's. */
bool tg_sequence_reply(tg_sequence *sequence, const tidegate_reply *reply);
void tg_sequence_fail(tg_sequence *sequence, const tidegate_error *fault);

/* Ends it at once. */
void tg_sequence_abort(tg_sequence *sequence, tidegate_status status);

/* Once it is done, completes the plan's decision as a store's `decide` does. */
tidegate_status tg_sequence_outcome(tg_sequence *sequence, tidegate_result *result,
                                    tidegate_error *error);

#endif
