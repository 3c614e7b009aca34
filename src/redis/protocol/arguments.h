/* What the script is told about each key. */
#ifndef TG_REDIS_ARGUMENTS_H
#define TG_REDIS_ARGUMENTS_H

#include "redis/outage/journal.h"
#include "store/plan.h"

typedef struct tg_arguments {
  uint8_t action;
  int64_t numbers[6];
} tg_arguments;

/* For calendar quotas: the time as far as it is known, and any that the script has asked about. */
typedef struct tg_instants {
  int64_t likely, wanted;
} tg_instants;

tg_arguments tg_arguments_to_decide(const tg_plan *plan, const tg_check *check,
                                    tg_instants instants);

/* For an ACQUIRE that was committed at `charged_at`, and left the check's `after`. */
tg_arguments tg_arguments_to_undo(const tg_plan *plan, const tg_check *check, int64_t charged_at);

/* For lua/change.lua, which names them. */
#define TG_CHANGE_NUMBERS 10
void tg_arguments_to_change(const tg_change *change, int64_t numbers[TG_CHANGE_NUMBERS]);

#endif
