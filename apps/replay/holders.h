/* The permits of a replay's requests, each held until its request ends. */
#ifndef REPLAY_HOLDERS_H
#define REPLAY_HOLDERS_H

#include <tidegate.h>

/* Starts zeroed. */
typedef struct replay_holders {
  struct replay_holder **heap; /* the soonest to end first */
  size_t count, room;
  int64_t renewed_at; /* by the steady clock */
} replay_holders;

/* The items are copied, but not their keys. Does nothing if the permit is none. */
void replay_holders_add(replay_holders *self, int64_t end, const tidegate_item *items, size_t count,
                        const tidegate_permit *permit);

/* Releases those that have ended by `now`, and keeps the rest from lapsing. */
bool replay_holders_advance(replay_holders *self, tidegate_store *store, int64_t now,
                            tidegate_error *error);

void replay_holders_free(replay_holders *self);

#endif
