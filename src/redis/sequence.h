/* The script calls that decide one plan. That is one call, unless its keys are in several cluster
 * slots, each of which is then a part. For all or nothing, every part but the last is tried first,
 * so that an ordinary denial takes nothing. They are committed from the last to the first, and if
 * one is denied after all, those already charged are refunded. */
#ifndef TG_REDIS_SEQUENCE_H
#define TG_REDIS_SEQUENCE_H

#include "redis/missed.h"
#include "redis/script.h"

typedef struct tg_part {
  uint64_t members;
  int64_t now; /* on its server's clock, when its states were found */
  uint16_t tag;
} tg_part;

typedef struct tg_sequence {
  bool done;
  bool is_finished;
  bool is_recalled; /* its states are from an earlier reply */
  tg_push push;
  tg_plan *plan;
  tg_call call; /* the next */
  size_t part;
  size_t part_count;
  bool denied;
  tidegate_error fault;
  tg_missed missed;
  tg_part parts[TIDEGATE_MAX_CALL_LIMITS];
  tg_key keys[TIDEGATE_MAX_CALL_LIMITS];
  tg_summary summaries[TIDEGATE_MAX_CALL_LIMITS];
} tg_sequence;

void tg_sequence_start(tg_sequence *sequence, tg_redis *redis, tg_plan *plan);

/* Starts again from the first call, once the servers are known to be sharded. */
void tg_sequence_divide(tg_sequence *sequence);

/* Until it is done, these five concern the next call. */
uint16_t tg_sequence_tag(const tg_sequence *sequence);
void tg_sequence_write(tg_sequence *sequence, tg_script *script);
/* What was written has surely changed nothing. */
void tg_sequence_unwrite(tg_sequence *sequence);
/* False if the reply is not the script's. Sets the time that it gives. */
bool tg_sequence_reply(tg_sequence *sequence, tg_script_reply *reply, int64_t *now);
void tg_sequence_fail(tg_sequence *sequence, const tidegate_error *fault);

/* Ends it at once. */
void tg_sequence_abort(tg_sequence *sequence, tidegate_status status);

/* Once it is done, completes the plan's decision as a store's `decide` does. */
tidegate_status tg_sequence_finish(tg_sequence *sequence, tidegate_result *result,
                                   tidegate_error *error);

/* Call this last, however far it got. */
void tg_sequence_end(tg_sequence *sequence);

#endif
