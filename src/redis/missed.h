/* What of a call goes into the backlog, and what the backlog takes off a refund. */
#ifndef TG_REDIS_MISSED_H
#define TG_REDIS_MISSED_H

#include "redis/backend.h"

typedef struct tg_missed {
  tg_redis *redis;
  tg_plan *plan;
  const tg_key *keys;
  uint64_t reached; /* a bit for each check whose change may have been made in Redis */
  int64_t absorbed[TIDEGATE_MAX_CALL_LIMITS];
} tg_missed;

/* Takes off each refund what Redis was never charged, or may not have been. */
void tg_missed_absorb(tg_missed *missed);

/* Undoes that, since the fallback has the whole charge. */
void tg_missed_restore_costs(const tg_missed *missed);

/* For a call that the outage policy has decided. */
void tg_missed_note(const tg_missed *missed, const tidegate_result *result);

/* For the plan's permit, which nobody has, and which Redis may be counting. */
void tg_missed_note_release(const tg_missed *missed);

#endif
