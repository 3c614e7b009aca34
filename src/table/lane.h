/* One limit's part in the tuned path for several. Every lane is locked, then asked for its wait,
 * and then settled. */
#ifndef TG_TABLE_LANE_H
#define TG_TABLE_LANE_H

#include "core/limit.h"
#include "table/time.h"

typedef struct tg_lane {
  const tg_limit *limit;
  int64_t cost; /* from 1 to the most cost */
  uint64_t id;
  tg_group *group;
  uint32_t word, class_tag;
  bool has_lock;   /* unless a later lane has the same */
  tg_entry *entry; /* NULL for a ban that has none */
  int64_t wait;
} tg_lane;

/* What the lanes of a call have in common. */
typedef struct tg_pass {
  tg_table *table;
  tg_time time;
  bool takes_permits;
  bool may_strike; /* some ban has not begun */
  int64_t queue;
  tidegate_result *result;   /* `allowed` is set before the lanes are settled */
  tidegate_figures *figures; /* the next lane's, or NULL */
} tg_pass;

typedef struct tg_lane_kind {
  /* Negative if the general path must decide. */
  int64_t (*wait)(const tg_lane *lane, tg_pass *pass);
  /* Charges it if the request is allowed, and adds its figures. */
  void (*settle)(const tg_lane *lane, tg_pass *pass);
} tg_lane_kind;

extern const tg_lane_kind tg_lane_kinds[]; /* by algorithm */

/* Sets the entry of a lane that has none near its home. False if the general path must make one.
 * `first` is the call's first lane. */
bool tg_lane_find(const tg_table *table, tg_lane *lane, const tg_lane *first);

#endif
