#include "replay/report.h"

#include <stdlib.h>

#include "replay/format.h"

#define POLICY_PROFILES 2 /* for each rule */

static replay_axis make_axis(int64_t first, int64_t last, int64_t least_step, size_t most_bins) {
  int64_t step = replay_round_time(least_step);
  while (last / step - first / step >= (int64_t)most_bins)
    step = replay_round_time(step + 1);
  return (replay_axis){first - first % step, step, (size_t)(last / step - first / step) + 1};
}

/* A bar narrower than the input's clock would have gaps beside it that the traffic did not. */
static replay_axis make_bar_axis(int64_t first, int64_t last, size_t most_bins) {
  bool whole = first % TIDEGATE_SECOND == 0 && last % TIDEGATE_SECOND == 0;
  return make_axis(first, last, whole ? TIDEGATE_SECOND : 1000, most_bins);
}

static void plot(const replay_axis *axis, replay_series *series, int64_t time) {
  if (time >= axis->start && time - axis->start < axis->step * (int64_t)axis->count)
    series->bins[(time - axis->start) / axis->step]++;
}

/* Keeps the keys with the highest scores above 0. */
typedef struct ranking {
  const replay_set *names;
  size_t count, most;
  uint32_t keys[REPLAY_MOST_LISTED];
  uint64_t scores[REPLAY_MOST_LISTED];
} ranking;

/* Equals go by name, so that the order of the files makes no difference. */
static bool outranks(const ranking *top, uint32_t key, uint64_t score, size_t place) {
  if (score != top->scores[place])
    return score > top->scores[place];
  replay_bytes a = replay_set_get(top->names, key),
               b = replay_set_get(top->names, top->keys[place]);
  return a.length != b.length ? a.length < b.length : memcmp(a.data, b.data, a.length) < 0;
}

static void rank(ranking *top, uint32_t key, uint64_t score) {
  if (score == 0 || (top->count == top->most && !outranks(top, key, score, top->count - 1)))
    return;
  size_t at = top->count < top->most ? top->count++ : top->count - 1;
  for (; at > 0 && outranks(top, key, score, at - 1); at--) {
    top->keys[at] = top->keys[at - 1];
    top->scores[at] = top->scores[at - 1];
  }
  top->keys[at] = key;
  top->scores[at] = score;
}

static replay_profile *find_profile(const replay_section *section, uint32_t key) {
  for (size_t i = 0; i < section->profile_count; i++)
    if (section->profiles[i].key == key)
      return &section->profiles[i];
  return NULL;
}

static int64_t units_of(const replay_traffic *traffic, replay_request request, bool is_cap) {
  int64_t cost = replay_traffic_demand(traffic, request.demand).cost;
  return is_cap ? cost > 0 : cost;
}

/* The same requests, at the times they end. */
static replay_requests ends_of(const replay_traffic *traffic, const replay_requests *list) {
  replay_requests ends = {0};
  for (size_t i = 0; i < list->count; i++) {
    replay_request request = list->items[i];
    request.time = replay_traffic_end(traffic, request);
    replay_requests_add(&ends, request);
  }
  replay_requests_sort(&ends);
  return ends;
}

/* The most units of one key within any span [t, t + window) of a sorted list, or for a cap the most
 * requests at once. `by_key` and `reached_at`, if given, get each key's own peak and the time of
 * the request that reached it. `excess`, if given, gets how many requests went past the limit. */
static int64_t find_peak(const replay_traffic *traffic, const replay_requests *list, size_t keys,
                         const tidegate_limit *limit, int64_t *by_key, int64_t *reached_at,
                         size_t *excess) {
  __int128 *sums = replay_array(keys, sizeof *sums);
  int64_t peak = 0;
  bool is_cap = limit->algorithm == TIDEGATE_CAP;
  replay_requests ends = is_cap ? ends_of(traffic, list) : *list;
  for (size_t i = 0, gone = 0; i < list->count; i++) {
    const replay_request *request = &list->items[i];
    for (; gone < ends.count && ends.items[gone].time <= request->time - limit->window; gone++)
      sums[ends.items[gone].key] -= units_of(traffic, ends.items[gone], is_cap);
    __int128 sum = sums[request->key] += units_of(traffic, *request, is_cap);
    if (is_cap && sum < 1) /* it ends as it starts */
      sum = units_of(traffic, *request, true);
    int64_t units = sum > INT64_MAX ? INT64_MAX : (int64_t)sum;
    peak = units > peak ? units : peak;
    if (excess)
      *excess += units > limit->count;
    if (by_key && units > by_key[request->key]) {
      by_key[request->key] = units;
      reached_at[request->key] = request->time;
    }
  }
  if (is_cap)
    replay_requests_free(&ends);
  free(sums);
  return peak;
}

int64_t *replay_peaks_by_key(const replay_traffic *traffic, int64_t window) {
  size_t keys = traffic->scopes->keys.count;
  int64_t *peaks = replay_array(keys, sizeof *peaks),
          *reached_at = replay_array(keys, sizeof *peaks);
  find_peak(traffic, &traffic->scopes->requests, keys, &(tidegate_limit){.window = window}, peaks,
            reached_at, NULL);
  free(reached_at);
  return peaks;
}

static void choose_profiles(replay_section *section, const int64_t *reached_at) {
  const replay_scope *scope = section->scope;
  ranking busiest = {.names = &scope->keys,
                     .most = scope->source ? POLICY_PROFILES : REPLAY_PROFILES};
  ranking worst = {.names = &scope->keys, .most = 1};
  for (uint32_t key = 0; key < scope->keys.count; key++)
    rank(&worst, key, (uint64_t)section->peak_by_key[key]);
  for (uint32_t key = 0; worst.count && key < scope->keys.count; key++)
    rank(&busiest, key,
         key == *worst.keys          ? UINT64_MAX
         : section->peak_by_key[key] ? section->requests_by_key[key]
                                     : 0);
  section->profile_count = busiest.count;
  section->profiles = replay_array(busiest.count, sizeof *section->profiles);

  int64_t own_window = replay_main_limit(section)->window,
          window = own_window ? own_window : 10 * TIDEGATE_SECOND;
  for (size_t i = 0; i < busiest.count; i++) {
    replay_profile *profile = &section->profiles[i];
    profile->key = busiest.keys[i];
    const replay_request *first = scope->requests.items, *last = first + scope->requests.count - 1;
    while (first->key != profile->key)
      first++;
    while (last->key != profile->key)
      last--;
    profile->denials.axis = make_bar_axis(first->time, last->time, REPLAY_BINS / 2);
    int64_t end = reached_at[profile->key], start = end - window * 5 / 4;
    profile->starts.axis = make_axis(start < 0 ? 0 : start, end + window * 3 / 2, 1, REPLAY_BINS);
    while (i == 0 &&
           (first->key != profile->key || (first->time < end && first->time <= end - own_window)))
      first++;
    section->worst_from = i == 0 ? first->time : section->worst_from;
  }
}

/* Of limits that nobody goes past, the main one is that which a key comes nearest to. */
static void measure_peaks(const replay_traffic *traffic, replay_section *section,
                          int64_t *reached_at) {
  const replay_scope *scope = section->scope;
  size_t count = replay_peak_count(&scope->rule);
  double most = 0;
  for (size_t i = 0; count > 1 && i < count; i++) {
    const tidegate_limit *limit = &scope->rule.limits[i];
    size_t excess = 0;
    section->peaks[i] =
        find_peak(traffic, &scope->requests, scope->keys.count, limit, NULL, NULL, &excess);
    double pressure =
        excess ? (double)excess + 1 : (double)section->peaks[i] / ((double)limit->count + 1);
    section->main = pressure > most ? i : section->main;
    most = pressure > most ? pressure : most;
  }
  if (count)
    section->peaks[section->main] =
        find_peak(traffic, &scope->requests, scope->keys.count, replay_main_limit(section),
                  section->peak_by_key, reached_at, NULL);
}

static void measure_crowd(replay_section *section) {
  const replay_requests *list = &section->scope->requests;
  int64_t window = replay_main_limit(section)->window;
  section->crowd_window = window && window < MINUTE ? window : MINUTE;
  for (const replay_request *first = list->items, *last = first; last < list->items + list->count;
       last++) {
    while (first->time <= last->time - section->crowd_window)
      first++;
    if (last - first >= section->crowd) {
      section->crowd = last - first + 1;
      section->crowd_from = first->time;
    }
  }
}

static void measure_offered(const replay_traffic *traffic, replay_section *section) {
  const replay_scope *scope = section->scope;
  const replay_requests *list = &scope->requests;
  size_t keys = scope->keys.count;
  section->requests_by_key = replay_array(keys, sizeof *section->requests_by_key);
  section->peak_by_key = replay_array(keys, sizeof *section->peak_by_key);
  if (!list->count)
    return;
  for (size_t i = 0; i < list->count; i++)
    section->requests_by_key[list->items[i].key]++;

  int64_t *reached_at = replay_array(keys, sizeof *reached_at);
  measure_peaks(traffic, section, reached_at);
  measure_crowd(section);
  choose_profiles(section, reached_at);
  free(reached_at);

  const replay_requests *all = &traffic->scopes->requests;
  section->denials.axis =
      make_bar_axis(all->items[0].time, all->items[all->count - 1].time, REPLAY_BINS);
  for (size_t i = 0; i < list->count; i++) {
    int64_t time = list->items[i].time;
    plot(&section->denials.axis, &section->denials.offered, time);
    replay_profile *profile = find_profile(section, list->items[i].key);
    if (profile) {
      plot(&profile->denials.axis, &profile->denials.offered, time);
      plot(&profile->starts.axis, &profile->starts.offered, time);
    }
  }
}

void replay_report_start(replay_report *report, const replay_traffic *traffic, bool compare) {
  *report = (replay_report){.traffic = traffic, .run_count = compare ? TIDEGATE_ALGORITHMS : 1};
  report->sections = replay_array(traffic->scope_count, sizeof *report->sections);
  for (size_t i = 0; i < traffic->scope_count; i++) {
    replay_section *section = &report->sections[i];
    section->scope = &traffic->scopes[i];
    measure_offered(traffic, section);
    for (size_t run = 0; run < report->run_count; run++)
      section->tallies[run].rule = replay_report_rule(report, run, section->scope->rule);
  }
}

tidegate_rule replay_report_rule(const replay_report *report, size_t run, tidegate_rule rule) {
  if (report->run_count == 1)
    return rule;
  tidegate_algorithm algorithm = (tidegate_algorithm)run;
  for (size_t i = 0; i < rule.count; i++) {
    if (rule.limits[i].algorithm >= TIDEGATE_ALGORITHMS)
      continue;
    rule.limits[i].algorithm = algorithm;
    if (algorithm == TIDEGATE_SLIDING_WINDOW || algorithm == TIDEGATE_FIXED_WINDOW ||
        algorithm == TIDEGATE_ROLLING_WINDOW)
      rule.limits[i].burst = 0;
  }
  return rule;
}

static void measure_denials(replay_section *section, size_t run) {
  replay_tally *tally = &section->tallies[run];
  tally->denied = tally->denials.count;
  tally->denied_by_key = replay_array(section->scope->keys.count, sizeof *tally->denied_by_key);
  for (size_t i = 0; i < tally->denials.count; i++) {
    replay_request request = tally->denials.items[i];
    tally->keys_denied += tally->denied_by_key[request.key]++ == 0;
    plot(&section->denials.axis, &section->denials.runs[run], request.time);
    replay_profile *profile = find_profile(section, request.key);
    if (profile)
      plot(&profile->denials.axis, &profile->denials.runs[run], request.time);
  }
  replay_requests_free(&tally->denials);
  tally->refused = tally->refusals.count;
  for (size_t i = 0; i < tally->refusals.count; i++) {
    replay_request request = tally->refusals.items[i];
    plot(&section->denials.axis, &section->denials.refused[run], request.time);
    replay_profile *profile = find_profile(section, request.key);
    if (profile)
      plot(&profile->denials.axis, &profile->denials.refused[run], request.time);
  }
  replay_requests_free(&tally->refusals);
}

static void measure_starts(const replay_traffic *traffic, replay_section *section, size_t run) {
  replay_tally *tally = &section->tallies[run];
  tally->allowed = tally->starts.count;
  if (tally->delayed)
    replay_requests_sort(&tally->starts);
  for (size_t i = 0; i < replay_peak_count(&tally->rule); i++)
    tally->peaks[i] = find_peak(traffic, &tally->starts, section->scope->keys.count,
                                &tally->rule.limits[i], NULL, NULL, NULL);
  for (size_t i = 0; i < tally->starts.count; i++) {
    replay_profile *profile = find_profile(section, tally->starts.items[i].key);
    if (profile)
      plot(&profile->starts.axis, &profile->starts.runs[run], tally->starts.items[i].time);
  }
  replay_requests_free(&tally->starts);
}

void replay_report_measure(replay_report *report, size_t run) {
  for (size_t i = 0; i < report->traffic->scope_count; i++) {
    measure_denials(&report->sections[i], run);
    measure_starts(report->traffic, &report->sections[i], run);
  }
}

size_t replay_section_hardest_hit(const replay_section *section, size_t first_run, size_t run_count,
                                  size_t most, uint32_t *keys) {
  ranking worst = {.names = &section->scope->keys, .most = most};
  for (uint32_t key = 0; key < section->scope->keys.count; key++) {
    uint64_t denied = 0;
    for (size_t run = first_run; run < first_run + run_count; run++)
      denied += section->tallies[run].denied_by_key[key];
    rank(&worst, key, denied);
  }
  memcpy(keys, worst.keys, worst.count * sizeof *keys);
  return worst.count;
}

int64_t replay_section_usual_peak(const replay_section *section, unsigned percent) {
  uint64_t keys = section->scope->keys.count;
  int64_t low = 0, high = section->peaks[section->main];
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    uint64_t within = 0;
    for (size_t key = 0; key < keys; key++)
      within += section->peak_by_key[key] <= middle;
    if (100 * within >= percent * keys)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

void replay_report_free(replay_report *report) {
  for (size_t i = 0; i < report->traffic->scope_count; i++) {
    replay_section *section = &report->sections[i];
    free(section->requests_by_key);
    free(section->peak_by_key);
    free(section->profiles);
    for (size_t run = 0; run < report->run_count; run++) {
      replay_requests_free(&section->tallies[run].starts);
      replay_requests_free(&section->tallies[run].denials);
      replay_requests_free(&section->tallies[run].refusals);
      free(section->tallies[run].denied_by_key);
    }
  }
  free(report->sections);
}
