/* The three forms of a finished report. */
#ifndef REPLAY_SHOW_SHOW_H
#define REPLAY_SHOW_SHOW_H

#include <stdio.h>

#include "replay/suggest.h"

void replay_show_terminal(FILE *out, const replay_report *report, bool colour);
void replay_show_json(FILE *out, const replay_report *report);

void replay_show_suggestions(FILE *out, const replay_suggestions *suggested, bool colour);
void replay_show_suggestions_json(FILE *out, const replay_suggestions *suggested);

/* One page, which has no script and loads nothing. `sources` are the paths that were read. Unless
 * `suggested` is NULL, the report is of the one that is proposed. */
void replay_show_page(FILE *out, const replay_report *report, const replay_suggestions *suggested,
                      const replay_notes *notes, char *const *sources, size_t source_count);

#endif
