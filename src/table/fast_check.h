/* One limit's part in the fast path for several. Every check is locked, then asked for its wait,
 * and then settled. */
#ifndef TG_TABLE_FAST_CHECK_H
#define TG_TABLE_FAST_CHECK_H

#include "core/limit.h"
#include "table/time.h"

#define TG_MOST_FAST_CHECKS 24

typedef struct tg_fast_check {
  const tg_limit *limit;
  int64_t cost; /* from 1 to the most cost */
  uint64_t id;
  tg_group *group;
  uint32_t word, class_tag;
  bool has_former; /* an earlier release may have kept its state under another id */
  bool has_lock;   /* unless a later check has the same */
  tg_entry *entry; /* NULL for a ban that has none */
  int64_t wait;
} tg_fast_check;

/* What the checks of a call have in common. */
typedef struct tg_fast_call {
  tg_table *table;
  tg_time time;
  bool takes_permits;
  bool may_strike; /* some ban has not begun */
  int64_t queue;
  tidegate_result *result;   /* `allowed` is set before the checks are settled */
  tidegate_figures *figures; /* the next check's, or NULL */
} tg_fast_call;

typedef struct tg_fast_kind {
  /* Negative if the general path must decide. */
  int64_t (*wait)(const tg_fast_check *check, tg_fast_call *pass);
  /* Charges it if the request is allowed, and adds its figures. */
  void (*settle)(const tg_fast_check *check, tg_fast_call *pass);
} tg_fast_kind;

extern const tg_fast_kind tg_fast_kinds[]; /* by algorithm */

/* Gives an entry that is as new to each of the locked checks that has none, unless it is a ban.
 * False if the general path must make one. */
bool tg_fast_checks_add_entries(tg_table *table, tg_fast_check *checks, size_t count,
                                const tg_time *time);

#endif
