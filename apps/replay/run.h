/* Puts the traffic through real limiters, on a store whose clock is the requests' own. */
#ifndef REPLAY_RUN_H
#define REPLAY_RUN_H

#include <stdio.h>

#include "replay/report.h"

/* Makes the report's runs, each on an empty store of the URL's kind, and writes each decision to
 * `decisions` unless that is NULL. Returns false after printing an error. */
bool replay_run(replay_report *report, const char *url, FILE *decisions);

/* Finds what is wrong with a URL before any input is read. Returns false after printing it. */
bool replay_check_store(const char *url);

#endif
