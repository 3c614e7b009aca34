/* A call's dealings with the machine's fallback: its states, its journal and its permits. */
#ifndef TG_REDIS_FALLBACK_H
#define TG_REDIS_FALLBACK_H

#include "redis/backend.h"

/* The sets have a bit for each of the plan's checks. */
typedef struct tg_fallback {
  tg_redis *redis;
  tg_plan *plan;
  const tg_key *keys;
  uint64_t reached;   /* those whose change may have been made in Redis */
  uint64_t journaled; /* refunds that go by way of the journal */
  uint64_t version;   /* the journal's, when the call began */
  int64_t refunds[TIDEGATE_MAX_CALL_LIMITS];
} tg_fallback;

/* Moves a refund into the journal if its charge is there, since Redis may not have taken that. */
void tg_fallback_begin(tg_fallback *fallback);

/* Adds the unconfirmed changes to the keys of these checks, which go ahead of the call. Returns the
 * checks that have any. `found` may be NULL. */
uint64_t tg_fallback_gather(tg_fallback *fallback, uint64_t checks, tg_changes *found);

/* Takes in the states that Redis has reported. */
void tg_fallback_learn(tg_fallback *fallback, const tidegate_result *result);

/* tg_outage_decide, and then the journal has what Redis has missed. */
tidegate_status tg_fallback_decide(tg_fallback *fallback, tidegate_result *result,
                                   tidegate_error *error);

/* For the plan's permit, which nobody has, and which Redis may be counting. */
void tg_fallback_release(tg_fallback *fallback);
void tg_fallback_journal_release(tg_redis *redis, tg_change release, tg_moment moment);

/* Has the plan's permit renewed until that steady time. */
bool tg_fallback_keep_permit(tg_redis *redis, const tg_plan *plan, const tg_key *keys,
                             int64_t until);

#endif
