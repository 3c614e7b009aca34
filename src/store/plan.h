/* From a public call to a decision that a store can make, and back. */
#ifndef TG_STORE_PLAN_H
#define TG_STORE_PLAN_H

#include "core/decision.h"
#include "store/store.h"

/* What a tidegate_permit holds. */
typedef struct tg_permit {
  uint64_t id;
  uint64_t process; /* tg_permit_process, or 0 for any */
  uint64_t caps;    /* a bit for the position of each that it is under. 0 for all */
  uint64_t table;   /* 1 if the store's own table counts it, 2 if its fallback's, and so on. Or 0 */
  int64_t epoch;    /* that table's */
  uint64_t mark;    /* of the entries there */
  uint64_t was_waited_for;
  uint64_t unused;
} __attribute__((may_alias)) tg_permit;

static inline uint64_t tg_permit_process(void) {
  return tg_fork_generation() + UINT64_C(1);
}

/* What a tidegate_turn holds. */
typedef struct tg_turn {
  int64_t count; /* 0 if there is nothing to hand back */
  int64_t comes_at;
  int64_t charged_at;
  int64_t degraded;
  int64_t unused[4];
  tg_booking bookings[TIDEGATE_MAX_CALL_LIMITS];
  int64_t costs[TIDEGATE_MAX_CALL_LIMITS];
  int64_t unused_too[TIDEGATE_MAX_CALL_LIMITS];
} __attribute__((may_alias)) tg_turn;

/* A checked call, ready for a store. The checks follow the limits of each item in order, except
 * that a release or a renewal has only the caps, and may have none. */
struct tg_plan {
  tidegate_call call;
  tidegate_store *store;
  tg_clock clock;
  tg_permit permit; /* for an ACQUIRE, the one to be taken, which has caps only if there is one */
  size_t limit_count;
  /* Each of these has a bit for each item. */
  uint64_t checks_blocks, blocked; /* a block on its key would deny the call, and it has one */
  uint64_t checks_overrides, overridden; /* an override on its key would apply, and it has one */
  int64_t blocked_until, blocked_at;
  bool is_noted_elsewhere;
  tg_decision decision;
  const tidegate_item *given_items; /* the caller's, to which figures and permits keep */
  size_t given_count;
  tidegate_limiter *overrides[TIDEGATE_MAX_CALL_LIMITS];
  /* `call` points here if overrides have changed its items, or a RESET has added to them. */
  tidegate_item items[TIDEGATE_MAX_CALL_LIMITS];
};

/* Checks the call. */
tidegate_status tg_plan_make(const tidegate_call *call, tg_plan *plan, tidegate_error *error);

/* Fills in the call's turn, permit and figures. Returns `status`, which is the store's. */
tidegate_status tg_plan_finish(const tg_plan *plan, tidegate_status status,
                               tidegate_result *result);

/* The store's decide, then tg_plan_finish. */
tidegate_status tg_plan_perform(tg_plan *plan, tidegate_result *result, tidegate_error *error);

tidegate_status tg_item_check_key(const tidegate_item *item, bool is_digest, tidegate_error *error);

/* Takes the end of a block on an item, which may be past. */
void tg_plan_block(tg_plan *plan, size_t item, int64_t until, int64_t now);

/* Takes the rule of an override on an item. Once all are known, apply them, which makes the checks
 * again. */
void tg_plan_override(tg_plan *plan, size_t item, const char *rule);
tidegate_status tg_plan_apply_overrides(tg_plan *plan, tidegate_error *error);

/* In place of the store's decision, if the plan is `blocked`. */
void tg_plan_deny_blocked(tg_plan *plan, tidegate_result *result);

/* Makes a result that has its `now` the denial by a block. */
void tg_result_block(tidegate_result *result, int64_t until);

bool tg_items_have_one_key(const tidegate_item *items, size_t count);

static inline bool tg_plan_is_for_permit(const tg_plan *plan) {
  return plan->call.operation == TIDEGATE_RELEASE || plan->call.operation == TIDEGATE_RENEW;
}

/* Whether it hands back a turn that on_failure granted, and the store never saw. */
static inline bool tg_plan_is_for_fallback(const tg_plan *plan) {
  const tg_turn *turn = (const tg_turn *)plan->call.turn;
  return plan->call.operation == TIDEGATE_HAND_BACK &&
         turn->count == (int64_t)plan->decision.count && turn->degraded;
}

#endif
