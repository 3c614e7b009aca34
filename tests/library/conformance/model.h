/* A plain, slow model of the limits, which shares no code with the library. It knows only when a
 * request fits, and finds waits and what remains by searching. It never forgets a key. */
#ifndef CONFORMANCE_MODEL_H
#define CONFORMANCE_MODEL_H

#include <tidegate.h>

__extension__ typedef __int128 wide;

typedef struct model_record {
  int64_t instant, units;
} model_record;

typedef struct model_state {
  wide full_at;       /* a bucket's, times `per` */
  int64_t per;        /* the N under which it was written */
  int64_t greatest;   /* N that has written it since it was last full */
  int64_t shut_until; /* the end of a bucket's pause, or of a ban */
  bool used;          /* whether a window was ever charged */
  int64_t latest;     /* the number of the latest window that was */
  int64_t current;    /* its count */
  int64_t previous;
  int64_t level, strikes, count_closes;
  size_t record_count;
  model_record records[202];
} model_state;

typedef struct model_check {
  tidegate_limit limit; /* with its burst filled in. No cap, and a quota only of a month in UTC */
  model_state *state;
  int64_t cost;
  size_t item;
} model_check;

/* `call` gives the operation, which is not HAND_BACK, and its arguments. */
tidegate_result model_perform(const tidegate_call *call, model_check *checks, size_t count,
                              int64_t now);

bool model_same(const model_state *a, const model_state *b);

/* ---- A rolling window ---- */

int64_t model_front(const model_state *state, int64_t now);
int64_t model_units_at(const model_check *check, int64_t instant);
void model_roll(const model_check *check, int64_t instant, int64_t units);
void model_unroll(const model_check *check, int64_t now, int64_t charged_at, int64_t units);

#endif
