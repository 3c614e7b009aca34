/* A plain, slow model of the algorithms, which shares no code with the library. It knows only when
 * a request fits, and finds waits and what remains by searching. It never forgets a key. */
#ifndef CONFORMANCE_MODEL_H
#define CONFORMANCE_MODEL_H

#include <tidegate.h>

__extension__ typedef __int128 wide;

typedef struct model_state {
  wide full_at;    /* a bucket's, times N */
  bool used;       /* whether a window was ever charged */
  int64_t latest;  /* the number of the latest window that was */
  int64_t current; /* its count */
  int64_t previous;
} model_state;

typedef struct model_check {
  tidegate_limit limit; /* with its burst filled in */
  model_state *state;
  int64_t cost;
} model_check;

/* `call` gives the operation, which is not HAND_BACK, and its arguments. */
tidegate_result model_perform(const tidegate_call *call, model_check *checks, size_t count,
                              int64_t now);

bool model_same(const model_state *a, const model_state *b);

#endif
