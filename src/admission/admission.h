/* The inside of an admission. Each uint64_t below is a set of charges, with a bit for each. */
#ifndef TG_ADMISSION_ADMISSION_H
#define TG_ADMISSION_ADMISSION_H

#include "store/store.h"

/* Units that were taken at one instant. A window refunds them only if it is given that instant. */
typedef struct tg_debit {
  int64_t units, charged_at;
} tg_debit;

typedef struct tg_charge {
  tidegate_charge view;
  tidegate_charge_options options;
  size_t token;   /* where the bare token starts in an Authorization key, or 0 */
  uint64_t batch; /* the charges that were made in one call with it */
  unsigned call;  /* tells apart the calls that its result may be from */
  /* Steps bring `paid` to `due`. */
  int64_t paid, due;
  tg_debit first;
  tg_debit *later; /* from settling upwards, oldest first */
  size_t later_count;
  tidegate_permit permit;     /* the first charge of a batch has that of them all */
  tidegate_figures figures[]; /* one for each limit, and then the key and its alias */
} tg_charge;

/* The charges that are in a wait queue. */
typedef struct tg_waiting {
  tidegate_waiter *waiter;
  uint64_t charges;
  int64_t began;
  bool has_given_up;
  tidegate_permit permit;
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
} tg_waiting;

struct tidegate_admission {
  tidegate_admission_state state;
  tidegate_store *store;
  int64_t timeout;
  int64_t now;   /* by the store's clock: the latest that the request is known to have reached */
  int64_t delay; /* that it has yet to sleep */
  int64_t delay_ends_at; /* by the store's clock, once it has been told to */
  unsigned call_count;
  bool must_check_address;
  bool is_deciding; /* a step that may deny has yet to be reported */
  bool has_client;

  /* What kind each charge is. */
  uint64_t shadows, waiting_kind, only_failures, for_work;

  /* Deciding. */
  uint64_t latest;  /* those that were added together last */
  uint64_t pending; /* not yet sent to the store */
  uint64_t must_check_key, must_check_token, must_check_alias; /* for a block or an override */
  uint64_t must_check_failures;
  uint64_t has_room_for_failures; /* their failures alone would not deny the request */
  uint64_t spared;                /* whose denial is no strike */
  uint64_t decided;               /* they have figures */
  uint64_t charged;
  uint64_t deniers; /* the batch that was denied */
  tidegate_result denial;
  tg_waiting *wait;

  /* Afterwards. */
  int noted_status;
  bool is_refused;   /* before its endpoint ran */
  uint64_t final;    /* no denial refunds them */
  uint64_t refunded; /* because the request was denied or cancelled */
  uint64_t unjudged, listed_as_failed, unrecorded_failures;
  uint64_t settled;
  uint64_t must_correct, correcting;
  uint64_t holders, must_release;

  void (*wake)(void *context);
  void *wake_context;
  const void *loop;
  char address[TIDEGATE_ADDRESS_SIZE], client_key[TIDEGATE_ADDRESS_SIZE];
  /* These are `few` until there are more. That keeps an admission within malloc's quickest sizes.
   */
  tg_charge **charges, *few[8];
};

typedef enum tg_step_purpose {
  TG_TO_CHECK_BLOCK,
  TG_TO_CHECK_FAILURES,
  TG_TO_CHARGE,
  TG_TO_WAIT,
  TG_TO_CORRECT,
  TG_TO_RECORD_FAILURE,
  TG_TO_RELEASE
} tg_step_purpose;

/* What a tidegate_admission_step holds. */
typedef struct tg_admission_step {
  tg_step_purpose purpose;
  uint64_t charges;
  tidegate_call call;
  tidegate_query query;
  tidegate_limiter *override;
  bool heeds_block;
  tidegate_permit permit;
  tidegate_item items[TIDEGATE_MAX_CHARGES];
  const char *labels[TIDEGATE_MAX_CHARGES];
  tidegate_figures figures[TIDEGATE_MAX_CALL_LIMITS];
} __attribute__((may_alias)) tg_admission_step;

static inline uint64_t tg_lowest(uint64_t set) {
  return set & -set;
}

static inline tg_charge *tg_first_charge(const tidegate_admission *self, uint64_t set) {
  return self->charges[__builtin_ctzll(set)];
}

static inline uint64_t tg_all_charges(const tidegate_admission *self) {
  return self->state.count == TIDEGATE_MAX_CHARGES ? UINT64_MAX
                                                   : (UINT64_C(1) << self->state.count) - 1;
}

/* Puts an override's limiter in the place of that of a charge which has yet to be made. */
void tg_admission_override(tidegate_admission *self, uint64_t bit, tidegate_limiter *limiter);

/* Sets what the charges should come to, which takes effect for those that have been or get made. */
void tg_admission_set_due(tidegate_admission *self, uint64_t charges, int64_t due);

/* Fills the step with a call on the charges, each at its first cost. */
tidegate_call *tg_admission_write_call(const tidegate_admission *self,
                                       tidegate_admission_step *step, tg_step_purpose purpose,
                                       tidegate_operation operation, uint64_t charges);

/* Gives each charge the call's result, and its own part of the figures. */
void tg_admission_take_figures(tidegate_admission *self, uint64_t charges,
                               const tidegate_result *result, const tidegate_figures *figures);

/* The steps up to the endpoint, which deciding.c has. */
bool tg_deciding_next(tidegate_admission *self, tidegate_admission_step *step);
tidegate_status tg_deciding_report(tidegate_admission *self, tg_admission_step *step,
                                   tidegate_status status, const tidegate_result *result);

/* Drops what has not been decided, and has a waiter leave its queue. */
void tg_deciding_stop(tidegate_admission *self);

/* Has a waiter leave at once, unless its call is under way. */
void tg_deciding_abandon(tidegate_admission *self);

#endif
