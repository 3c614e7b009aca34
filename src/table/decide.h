/* Any decision on a table: lock every group involved, read, decide, make room, write. */
#ifndef TG_TABLE_DECIDE_H
#define TG_TABLE_DECIDE_H

#include "core/decision.h"
#include "table/lock.h"
#include "table/time.h"

/* Which entry a check is about. */
typedef struct tg_target {
  uint64_t id;
  uint64_t version1_id; /* these two are read while there is no entry, unless they are 0 */
  uint64_t former_id;
  uint32_t class_tag;
} tg_target;

typedef enum tg_source {
  TG_FROM_TABLE,
  TG_AT_LEAST_KNOWN, /* a known `before` stands in for an entry that is as new sooner */
  TG_AS_KNOWN /* nothing is decided, and each known `after` is stored. Only RENEW touches a cap */
} tg_source;

typedef struct tg_job {
  tg_decision *decision;
  const tg_target *targets;
  tg_clock clock;
  tg_source source;
  const tg_check *known;
  uint64_t
      only_raised; /* a bit for each check whose entry stays if it has used more than is known */

  tg_lock_outcome stall; /* if it fails with ERR_UNAVAILABLE */
  bool has_evicted;
} tg_job;

/* Fails with ERR_UNAVAILABLE or ERR_INSTANT. */
tidegate_status tg_table_decide(tg_table *table, tg_job *job, tidegate_result *result);

/* Sets each check's `before` and records without the locks, for when a holder has stopped. */
void tg_table_read_unlocked(tg_table *table, tg_job *job);

#endif
