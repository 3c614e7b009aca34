/* Proposes rules from the traffic alone. */
#ifndef REPLAY_SUGGEST_H
#define REPLAY_SUGGEST_H

#include "replay/report.h"

#define REPLAY_LEVELS 3
#define REPLAY_PROPOSED 1 /* the level */
#define REPLAY_MOST_ROUTES 5

typedef struct replay_suggestion {
  char title[128];           /* strict, moderate or loose, or a method and a path */
  const replay_route *route; /* NULL for a rule on all the traffic */
  char rule[128];
  replay_scope scope; /* with `traffic`, a view of the real traffic under this rule */
  replay_traffic traffic;
  replay_report report;
} replay_suggestion;

typedef struct replay_suggestions {
  size_t count;
  replay_suggestion items[REPLAY_LEVELS + REPLAY_MOST_ROUTES]; /* the levels, and then routes */
  char basis[512];                                             /* how the levels were chosen */
  char policy[REPLAY_MOST_ROUTES * 512];                       /* with the routes' rules, or "" */
} replay_suggestions;

/* Chooses the rules, and replays each on a store of that URL. `traffic` is for a rule, of any
 * limits, and finished. Notes if there is too little of it. Returns false after printing an error.
 * Either way, free them. */
bool replay_suggest(replay_suggestions *self, const replay_traffic *traffic, const char *url,
                    replay_notes *notes);
void replay_suggestions_free(replay_suggestions *self);

#endif
