/* Proposes rules from the traffic alone. */
#ifndef REPLAY_SUGGEST_H
#define REPLAY_SUGGEST_H

#include "replay/report.h"

#define REPLAY_SUGGESTIONS 3

typedef struct replay_suggestion {
  const char *level; /* strict, moderate or loose */
  char rule[128];
  replay_scope scope; /* with `traffic`, a view of the real traffic under this rule */
  replay_traffic traffic;
  replay_report report; /* started, and not yet run */
} replay_suggestion;

typedef struct replay_suggestions {
  replay_suggestion items[REPLAY_SUGGESTIONS];
  char basis[512]; /* how they were chosen */
} replay_suggestions;

/* `traffic` is for a rule, of any limits, and finished. Notes if there is too little of it. */
void replay_suggest(replay_suggestions *self, const replay_traffic *traffic, replay_notes *notes);
void replay_suggestions_free(replay_suggestions *self);

#endif
