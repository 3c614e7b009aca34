/* The script calls that decide one plan. That is one call, unless its keys are in several cluster
 * slots, each of which is then a part. For all or nothing, every part but the last is tried first,
 * so that an ordinary denial takes nothing. They are committed from the last to the first, and if
 * one is denied after all, those already charged are refunded. */
#ifndef TG_REDIS_CROSS_SLOT_H
#define TG_REDIS_CROSS_SLOT_H

#include "redis/outage/fallback.h"
#include "redis/protocol/script.h"

typedef struct tg_part {
  uint64_t members;
  int64_t now; /* on its server's clock, when its states were found */
  uint16_t tag;
} tg_part;

typedef struct tg_cross_slot {
  bool done;
  bool is_finished;
  bool is_repeated; /* the last reply asked for the same call again */
  bool is_recalled; /* its states are from an earlier reply */
  tg_denial denial;
  tg_plan *plan;
  tg_call call; /* the next */
  size_t part;
  size_t part_count;
  bool denied;
  tidegate_error fault;
  tg_fallback fallback;
  tg_part parts[TIDEGATE_MAX_CALL_LIMITS];
  tg_key keys[TIDEGATE_MAX_CALL_LIMITS];
  tg_summary summaries[TIDEGATE_MAX_CALL_LIMITS];
} tg_cross_slot;

void tg_cross_slot_start(tg_cross_slot *self, tg_redis *redis, tg_plan *plan);

/* Starts again from the first call, once the servers are known to be sharded. */
void tg_cross_slot_divide(tg_cross_slot *self);

/* Until it is done, these five concern the next call. */
uint16_t tg_cross_slot_tag(const tg_cross_slot *self);
void tg_cross_slot_write(tg_cross_slot *self, tg_script *script);
/* What was written has surely changed nothing. */
void tg_cross_slot_unwrite(tg_cross_slot *self);
/* False if the reply is not the script's. Sets the time that it gives. */
bool tg_cross_slot_reply(tg_cross_slot *self, tg_script_reply *reply, int64_t *now);
void tg_cross_slot_fail(tg_cross_slot *self, const tidegate_error *fault);

/* Once it is done, completes the plan's decision as a store's `decide` does. */
tidegate_status tg_cross_slot_finish(tg_cross_slot *self, tidegate_result *result,
                                     tidegate_error *error);

/* Call this last, however far it got. */
void tg_cross_slot_end(tg_cross_slot *self);

#endif
