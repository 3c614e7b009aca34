/* The permits of a replay's requests, each held until its request ends. */
#ifndef REPLAY_HOLDERS_H
#define REPLAY_HOLDERS_H

#include <tidegate.h>

/* Under a policy it has an admission, which it owns. Under one rule it has an item and a permit. */
typedef struct replay_holder {
  int64_t end;
  tidegate_admission *admission;
  tidegate_item item;
  tidegate_permit permit;
} replay_holder;

/* Starts zeroed. */
typedef struct replay_holders {
  replay_holder *heap; /* the soonest to end first */
  size_t count, room;
} replay_holders;

void replay_holders_add(replay_holders *self, replay_holder added);

/* Releases those that have ended by `now`, and keeps the rest from lapsing. */
bool replay_holders_advance(replay_holders *self, tidegate_store *store, int64_t now,
                            tidegate_error *error);

void replay_holders_free(replay_holders *self);

#endif
