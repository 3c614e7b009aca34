/* The page's charts: SVG that stretches to fit, with its labels in HTML so that they do not. */
#ifndef REPLAY_SHOW_CHARTS_H
#define REPLAY_SHOW_CHARTS_H

#include <stdio.h>

#include "replay/report.h"

/* Bars of offered requests, split by what each run denied. The style sheet shows one run's.
 * `verb` is the word for a denial. Each chart is followed by a folded table of its values. */
void replay_chart_bars(FILE *out, const replay_chart *chart, size_t run_count, const char *verb);

/* Whether other rules denied any of its requests, which then have a colour and a column. */
#define REPLAY_REFUSED "stopped by another rule"
bool replay_chart_has_refusals(const replay_chart *chart);

/* Lines of the running totals: the offered requests, and each run's. */
void replay_chart_totals(FILE *out, const replay_chart *chart, size_t run_count);

#endif
