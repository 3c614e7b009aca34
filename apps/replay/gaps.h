/* Finds where the input does not record what a rule depends on. */
#ifndef REPLAY_GAPS_H
#define REPLAY_GAPS_H

#include "replay/notes.h"
#include "replay/read/entry.h"

/* What any request so far has had. Starts zeroed. */
typedef struct replay_gaps {
  bool method, host, path, status, timeout;
  replay_set header_names;
  uint64_t from_proxies;                 /* requests whose client is one of trusted_proxies */
  uint64_t forwarded;                    /* requests whose client says that it forwarded them */
  char forwarder[TIDEGATE_ADDRESS_SIZE]; /* the first such */
} replay_gaps;

void replay_gaps_observe(replay_gaps *gaps, const replay_entry *entry);
void replay_gaps_note(const replay_gaps *gaps, const config *settings, replay_notes *notes);
/* For an entry that has X-Forwarded-For, with the key that it was given. */
void replay_gaps_observe_peer(replay_gaps *gaps, const replay_entry *entry, replay_bytes key);
void replay_gaps_note_peers(const replay_gaps *gaps, size_t requests, replay_notes *notes);

void replay_gaps_free(replay_gaps *gaps);

/* Returns whether the rule admits requests closer together than the clock can tell apart. */
bool replay_gaps_note_clock(const tidegate_rule *rule, int64_t tick, replay_notes *notes);

/* Notes times that look like something other than Unix seconds. */
void replay_gaps_note_span(int64_t first, int64_t last, replay_notes *notes);

#endif
