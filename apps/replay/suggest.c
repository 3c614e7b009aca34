#include "replay/suggest.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "policy/path.h"
#include "replay/format.h"
#include "replay/report.h"

#define WINDOWS 2
#define OUTLIER 5 /* times the peak of a busy client */
#define LEAST_CLIENTS 20
#define ROUTES_TRIED 30
#define LEAST_ROUTE_REQUESTS 100
#define FEW_CLIENTS 10
#define MOST_COUNT INT64_C(100000000000)

static int64_t larger(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static int64_t round_up(int64_t least) {
  static const int tenths[] = {10, 15, 20, 30, 40, 50, 60, 80};
  for (int64_t power = 1; power < MOST_COUNT; power *= 10)
    for (size_t i = 0; i < sizeof tenths / sizeof *tenths; i++)
      if (tenths[i] * power / 10 >= least)
        return tenths[i] * power / 10;
  return MOST_COUNT;
}

static int compare_numbers(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t within(const int64_t *sorted, size_t count, size_t percent) {
  return sorted[(count * percent + 99) / 100 - 1];
}

/* A busy client is the busiest once the top fifth is left out, or in a small log the top five,
 * since that many may all be abusive. Returns how many clients were set aside. */
static size_t choose_counts(const replay_traffic *traffic, int64_t window,
                            int64_t counts[REPLAY_LEVELS]) {
  size_t clients = traffic->scopes->keys.count;
  int64_t *all = replay_peaks_by_key(traffic, window), *peaks = all;
  for (size_t i = 0; i < clients; i++)
    peaks[i] = peaks[i] < MOST_COUNT ? peaks[i] : MOST_COUNT;
  qsort(peaks, clients, sizeof *peaks, compare_numbers);
  /* Most clients of a public site ask once, which says nothing of what its users need. */
  for (; clients > LEAST_CLIENTS && *peaks <= 1; clients--)
    peaks++;
  size_t ordinary = clients;
  size_t doubted = clients >= 25 ? clients / 5 : clients > 10 ? 5 : (clients - 1) / 2;
  while (peaks[ordinary - 1] > OUTLIER * larger(peaks[clients - 1 - doubted], 1))
    ordinary--;
  counts[0] = round_up(within(peaks, ordinary, 90));
  counts[1] = round_up(larger(within(peaks, ordinary, 99), (3 * counts[0] + 1) / 2));
  counts[2] = round_up(2 * larger(peaks[ordinary - 1], counts[1]));
  free(all);
  return clients - ordinary;
}

static void note_shortness(size_t clients, int64_t span, int64_t window, replay_notes *notes) {
  if (span < HOUR || span < 2 * window)
    replay_note(
        notes,
        "the log is too short to tell: it covers %s, so try these rules on a day of traffic "
        "or more",
        app_duration(span).text);
  else if (clients > 1 && clients < LEAST_CLIENTS)
    replay_note(notes,
                "the log is too short to tell ordinary clients from others: it has %s, "
                "and %d or more are needed",
                replay_counted(clients, "client").text, LEAST_CLIENTS);
  else if (clients == 1)
    replay_note(
        notes,
        "the log has one client, too few to tell what is ordinary: the rules follow its peaks");
}

static void set_rule(replay_suggestion *self, const int64_t windows[WINDOWS], int64_t shorter,
                     int64_t longer) {
  snprintf(self->rule, sizeof self->rule, "%" PRId64 "/%.16s; %" PRId64 "/%.16s", shorter,
           replay_period(windows[0]).text, longer, replay_period(windows[1]).text);
}

static void view(replay_suggestion *self, const replay_traffic *traffic) {
  self->traffic = *traffic;
  self->traffic.scopes = &self->scope;
}

static bool try_out(replay_suggestion *self, const char *url) {
  tidegate_rule_parse(self->rule, TIDEGATE_TOKEN_BUCKET, &self->scope.rule, NULL);
  replay_report_start(&self->report, &self->traffic, false);
  return replay_run(&self->report, url, NULL);
}

static void free_suggestion(replay_suggestion *self) {
  if (self->report.sections)
    replay_report_free(&self->report);
  if (self->route) {
    replay_set_free(&self->scope.keys);
    replay_requests_free(&self->scope.requests);
  }
  *self = (replay_suggestion){0};
}

/* ---- Rules for one route ---- */

/* Lists, in order, the hashes of the routes that a rule for this one would match, since its stars
 * match words too. Returns how many there are. */
static size_t find_matches(const replay_route *route, const replay_route *table, size_t count,
                           int64_t *hashes) {
  size_t found = 0;
  for (const replay_route *each = table; each < table + count; each++)
    if (each == route || (!strcmp(each->method, route->method) &&
                          path_matches(route->path, &(path_forms){.resolved = each->path})))
      hashes[found++] = each->hash;
  qsort(hashes, found, sizeof *hashes, compare_numbers);
  return found;
}

static void gather_route(replay_suggestion *self, const replay_traffic *traffic,
                         const replay_route *route, size_t route_count) {
  const replay_requests *all = &traffic->routes->requests;
  int64_t *hashes = replay_array(route_count, sizeof *hashes);
  size_t matches = find_matches(route, traffic->routes->table, route_count, hashes);
  self->route = route;
  snprintf(self->title, sizeof self->title, "%s %s", route->method, route->path);
  view(self, traffic);
  self->traffic.has_costs = false;
  for (const replay_request *each = all->items; each < all->items + all->count; each++)
    if (bsearch(&(int64_t){each->demand}, hashes, matches, sizeof *hashes, compare_numbers)) {
      replay_bytes client = replay_set_get(&traffic->scopes->keys, each->key);
      replay_requests_add(
          &self->scope.requests,
          (replay_request){each->time,
                           replay_set_add(&self->scope.keys, client.data, client.length), 0});
    }
  free(hashes);
}

/* A client is heavy if it has made 20 requests, and ten times the median client's. If a few heavy
 * ones made most, the rule allows twice the others' highest peaks. False if they did not. */
static bool set_rule_by_others(replay_suggestion *self, const int64_t windows[WINDOWS]) {
  size_t clients = self->scope.keys.count, heavy = 0;
  int64_t *counts = replay_peaks_by_key(&self->traffic, INT64_MAX / 2),
          *sorted = replay_array(clients, sizeof *sorted);
  qsort(memcpy(sorted, counts, clients * sizeof *counts), clients, sizeof *sorted, compare_numbers);
  int64_t least_heavy = larger(10 * within(sorted, clients, 50), 20), by_heavy = 0,
          highest[WINDOWS] = {0};
  for (size_t key = 0; key < clients; key++) {
    heavy += counts[key] >= least_heavy;
    by_heavy += counts[key] >= least_heavy ? counts[key] : 0;
  }
  for (size_t i = 0; i < WINDOWS; i++) {
    int64_t *peaks = replay_peaks_by_key(&self->traffic, windows[i]);
    for (size_t key = 0; key < clients; key++)
      highest[i] = counts[key] < least_heavy ? larger(highest[i], peaks[key]) : highest[i];
    free(peaks);
  }
  free(counts);
  free(sorted);
  int64_t shorter = round_up(larger(2 * highest[0], 5));
  set_rule(self, windows, shorter, round_up(2 * larger(highest[1], shorter)));
  return (heavy <= FEW_CLIENTS || heavy <= clients / 5) &&
         2 * by_heavy > (int64_t)self->scope.requests.count;
}

static void add_to_policy(replay_suggestions *self, const replay_suggestion *rule) {
  char name[64];
  size_t length = 0;
  for (const char *at = rule->title; *at && length < 50; at++)
    if (!strchr(" /*~", *at))
      name[length++] = (char)tolower((unsigned char)*at);
    else if (length && name[length - 1] != '-' && at[strspn(at, " /*~")])
      name[length++] = '-';
  snprintf(name + length, sizeof name - length, "\n");
  if (strstr(self->policy, name))
    snprintf(name + length, sizeof name - length, "-%d\n", (int)(rule - self->items));
  size_t used = strlen(self->policy);
  snprintf(self->policy + used, sizeof self->policy - used,
           "%s  - name: %s    match: {method: %s, path: \"%s\"}\n    limit: %s\n",
           used ? "" : "rules:\n", name, rule->route->method, rule->route->path, rule->rule);
}

/* A route that has only a few clients, such as a site's calls to itself, shows nothing of what is
 * ordinary there. It is held to the loose rule, and listed only if that would deny most of it. */
static bool suggest_routes(replay_suggestions *self, const replay_traffic *traffic,
                           const int64_t windows[WINDOWS], const char *url) {
  size_t count = replay_routes_rank(traffic->routes);
  for (size_t i = 0;
       i < count && i < ROUTES_TRIED && self->count < REPLAY_LEVELS + REPLAY_MOST_ROUTES; i++) {
    replay_suggestion *each = &self->items[self->count];
    gather_route(each, traffic, &traffic->routes->table[i], count);
    size_t requests = each->scope.requests.count;
    bool is_tried = requests >= LEAST_ROUTE_REQUESTS,
         has_others = is_tried && set_rule_by_others(each, windows);
    if (!has_others)
      memcpy(each->rule, self->items[REPLAY_LEVELS - 1].rule, sizeof each->rule);
    is_tried &= has_others || each->scope.keys.count <= FEW_CLIENTS;
    bool has_failed = is_tried && !try_out(each, url);
    if (is_tried && !has_failed &&
        each->report.sections->tallies->denied > requests / (has_others ? 4 : 2))
      add_to_policy(self, &self->items[self->count++]);
    else
      free_suggestion(each);
    if (has_failed)
      return false;
  }
  return true;
}

/* ---- All of them ---- */

bool replay_suggest(replay_suggestions *self, const replay_traffic *traffic, const char *url,
                    replay_notes *notes) {
  *self = (replay_suggestions){.count = REPLAY_LEVELS};
  static const char *const levels[REPLAY_LEVELS] = {"strict", "moderate", "loose"};
  const replay_requests *all = &traffic->scopes->requests;
  int64_t span = all->items[all->count - 1].time - all->items[0].time;
  int64_t windows[WINDOWS] = {span < HOUR ? 10 * TIDEGATE_SECOND : MINUTE,
                              span < HOUR ? 5 * MINUTE : HOUR};
  int64_t counts[WINDOWS][REPLAY_LEVELS];
  size_t outliers[WINDOWS];
  for (size_t i = 0; i < WINDOWS; i++)
    outliers[i] = choose_counts(traffic, windows[i], counts[i]);
  snprintf(self->basis, sizeof self->basis,
           "The three rules come from each client's peaks per %s and per %s, leaving out lone "
           "requests and "
           "peaks over %d times a "
           "busy client's (%zu and %zu here): strict covers 90%% of the rest, moderate 99%%, and "
           "loose twice the highest, all rounded up.",
           replay_period(windows[0]).text, replay_period(windows[1]).text, OUTLIER, outliers[0],
           outliers[1]);
  note_shortness(traffic->scopes->keys.count, span, windows[1], notes);

  int64_t longer = 0;
  for (size_t i = 0; i < REPLAY_LEVELS; i++) {
    replay_suggestion *each = &self->items[i];
    /* A long window that allows no more than the short one would leave that nothing to do. */
    longer = round_up(larger(counts[1][i], larger(2 * counts[0][i], longer + 1)));
    snprintf(each->title, sizeof each->title, "%s", levels[i]);
    set_rule(each, windows, counts[0][i], longer);
    each->scope = *traffic->scopes;
    view(each, traffic);
    if (!try_out(each, url))
      return false;
  }
  return suggest_routes(self, traffic, windows, url);
}

void replay_suggestions_free(replay_suggestions *self) {
  for (size_t i = 0; i < self->count; i++)
    free_suggestion(&self->items[i]);
}
