/* Numbers, times and keys as text. Use a result's `text` within the expression that made it. */
#ifndef REPLAY_FORMAT_H
#define REPLAY_FORMAT_H

#include <stddef.h>
#include <stdint.h>

#include "common/format.h"

app_word replay_number(uint64_t number);                    /* 4,775 */
app_word replay_counted(uint64_t number, const char *noun); /* 1 line; 4,775 lines */
app_word replay_share(uint64_t part, uint64_t whole);       /* 30.7% */
app_word replay_period(int64_t microseconds);               /* minute; 90s, exactly */
app_word replay_date(int64_t time, const char *pattern);    /* as by strftime, in UTC */

/* An amount in a limit's terms: 4,775/minute, 20 units/month or 8 at once. */
app_word replay_amount(uint64_t number, const tidegate_limit *limit, bool in_units);

/* A time on an axis of that span, as finely as its step needs: 13:05, or Jan 29 13:05. */
app_word replay_clock(int64_t time, int64_t step, int64_t span);

/* The date, and the time as finely as the step needs. */
app_word replay_moment(int64_t time, int64_t step);

/* The shortest length of time, of at least `least`, that is round enough to step an axis by. */
int64_t replay_round_time(int64_t least);

#define REPLAY_DATE_TIME "%Y-%m-%d %H:%M:%S"

/* Any bytes as UTF-8, whatever the locale, with \xNN in place of control characters and of bytes
 * that are not UTF-8. The caller frees it. */
char *replay_printable(const char *data, size_t length);

/* UTF-8 in under 48 bytes. It loses its middle, since keys tend to differ at an end. */
app_word replay_shortened(const char *text);

#endif
