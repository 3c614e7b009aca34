/* The figures of a replay. A run is one pass over the traffic, and --compare makes one for each
 * algorithm. */
#ifndef TIDEGATE_REPLAY_REPORT_H
#define TIDEGATE_REPLAY_REPORT_H

#include <stdio.h>

#include "replay/traffic.h"

#define REPLAY_BINS 120
#define REPLAY_PROFILES 6
#define REPLAY_HARDEST_HIT 10
#define REPLAY_MOST_LISTED 1000

/* Bins of a round length of time. */
typedef struct replay_axis {
  int64_t start, step;
  size_t count;
} replay_axis;

typedef struct replay_series {
  uint32_t bins[REPLAY_BINS];
} replay_series;

/* Requests by the time they arrived, and for each run some share of them. */
typedef struct replay_chart {
  replay_axis axis;
  replay_series offered, runs[TIDEGATE_ALGORITHMS];
  replay_series refused[TIDEGATE_ALGORITHMS]; /* by another rule, in a chart of denials */
} replay_chart;

/* The key with the highest peak, or one of those with the most requests. */
typedef struct replay_profile {
  uint32_t key;
  replay_chart denials; /* from its first request to its last */
  replay_chart starts;  /* around its busiest window */
} replay_profile;

/* What one run did within one scope. */
typedef struct replay_tally {
  tidegate_rule rule;
  replay_requests starts, denials, refusals; /* until the run has been measured */
  uint64_t refused; /* by another rule, so that this one neither allowed nor denied them */
  uint64_t allowed, denied, delayed, keys_denied;
  int64_t longest_delay;
  int64_t peaks[TIDEGATE_MAX_LIMITS]; /* over each limit's window */
  uint32_t *denied_by_key;
} replay_tally;

/* Goes with the scope of the same index. A peak by key is over the main limit's window. */
typedef struct replay_section {
  const replay_scope *scope;
  size_t main; /* the limit that the most requests go past */
  uint32_t *requests_by_key;
  int64_t *peak_by_key;
  int64_t peaks[TIDEGATE_MAX_LIMITS]; /* of the traffic as it was offered */
  int64_t worst_from; /* when the first profile's peak began, which is the highest */
  int64_t crowd, crowd_from, crowd_window; /* the most requests of all keys in any such span */
  replay_chart denials;
  replay_profile *profiles;
  size_t profile_count;
  replay_tally tallies[TIDEGATE_ALGORITHMS];
} replay_section;

typedef struct replay_report {
  const replay_traffic *traffic;
  size_t run_count;
  replay_section *sections;
} replay_report;

static inline const tidegate_limit *replay_main_limit(const replay_section *section) {
  return &section->scope->rule.limits[section->main];
}

/* Measures the traffic as it was offered. With `compare`, run i uses algorithm i throughout. */
void replay_report_start(replay_report *report, const replay_traffic *traffic, bool compare);

/* Each limit has a peak but a ban, which comes last. */
static inline size_t replay_peak_count(const tidegate_rule *rule) {
  return rule->count - (rule->count && rule->limits[rule->count - 1].algorithm == TIDEGATE_BAN);
}

/* `rule` as that run applies it. */
tidegate_rule replay_report_rule(const replay_report *report, size_t run, tidegate_rule rule);

static inline void replay_tally_add(replay_tally *tally, replay_request request, bool allowed,
                                    int64_t delay) {
  if (allowed && delay) {
    request.time += delay;
    tally->delayed++;
    tally->longest_delay = delay > tally->longest_delay ? delay : tally->longest_delay;
  }
  replay_requests_add(allowed ? &tally->starts : &tally->denials, request);
}

/* Call when every decision of the run has been added. */
void replay_report_measure(replay_report *report, size_t run);

/* The keys denied most over those runs, worst first, up to REPLAY_MOST_LISTED. Returns how many
 * there are. */
size_t replay_section_hardest_hit(const replay_section *section, size_t first_run, size_t run_count,
                                  size_t most, uint32_t *keys);

/* The most units of each key of the whole traffic in any such span. The caller frees them. */
int64_t *replay_peaks_by_key(const replay_traffic *traffic, int64_t window);

/* The least peak that this percentage of the section's keys stayed within. */
int64_t replay_section_usual_peak(const replay_section *section, unsigned percent);

void replay_report_free(replay_report *report);

/* ---- run.c ---- */

/* Puts the traffic through real limiters, on a store whose clock is the requests' own. */

/* Makes the report's runs, each on an empty store of the URL's kind, and writes each decision to
 * `decisions` unless that is NULL. Returns false after printing an error. */
bool replay_run(replay_report *report, const char *url, FILE *decisions);

/* Finds what is wrong with a URL before any input is read. Returns false after printing it. */
bool replay_check_store(const char *url);

#endif
