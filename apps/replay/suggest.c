#include "replay/suggest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "replay/format.h"

#define WINDOWS 2
#define OUTLIER 5 /* times the peak of a busy client */
#define LEAST_CLIENTS 20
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

static int compare_peaks(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t within(const int64_t *sorted, size_t count, size_t percent) {
  return sorted[(count * percent + 99) / 100 - 1];
}

/* A busy client is the busiest once the top fifth is left out, or in a small log the top five,
 * since that many may all be abusive. Returns how many clients were set aside. */
static size_t choose_counts(const replay_traffic *traffic, int64_t window,
                            int64_t counts[REPLAY_SUGGESTIONS]) {
  size_t clients = traffic->scopes->keys.count;
  int64_t *all = replay_peaks_by_key(traffic, window), *peaks = all;
  for (size_t i = 0; i < clients; i++)
    peaks[i] = peaks[i] < MOST_COUNT ? peaks[i] : MOST_COUNT;
  qsort(peaks, clients, sizeof *peaks, compare_peaks);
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

void replay_suggest(replay_suggestions *self, const replay_traffic *traffic, replay_notes *notes) {
  static const char *const levels[REPLAY_SUGGESTIONS] = {"strict", "moderate", "loose"};
  const replay_requests *all = &traffic->scopes->requests;
  int64_t span = all->items[all->count - 1].time - all->items[0].time;
  int64_t windows[WINDOWS] = {span < HOUR ? 10 * TIDEGATE_SECOND : MINUTE,
                              span < HOUR ? 5 * MINUTE : HOUR};
  int64_t counts[WINDOWS][REPLAY_SUGGESTIONS];
  size_t outliers[WINDOWS];
  for (size_t i = 0; i < WINDOWS; i++)
    outliers[i] = choose_counts(traffic, windows[i], counts[i]);
  snprintf(self->basis, sizeof self->basis,
           "They come from each client's peaks per %s and per %s, leaving out lone requests and "
           "peaks over %d times a "
           "busy client's (%zu and %zu here): strict covers 90%% of the rest, moderate 99%%, and "
           "loose twice the highest, all rounded up.",
           replay_period(windows[0]).text, replay_period(windows[1]).text, OUTLIER, outliers[0],
           outliers[1]);
  note_shortness(traffic->scopes->keys.count, span, windows[1], notes);

  int64_t longer = 0;
  for (size_t i = 0; i < REPLAY_SUGGESTIONS; i++) {
    replay_suggestion *each = &self->items[i];
    /* A long window that allows no more than the short one would leave that nothing to do. */
    longer = round_up(larger(counts[1][i], larger(2 * counts[0][i], longer + 1)));
    each->level = levels[i];
    snprintf(each->rule, sizeof each->rule, "%" PRId64 "/%.16s; %" PRId64 "/%.16s", counts[0][i],
             replay_period(windows[0]).text, longer, replay_period(windows[1]).text);
    each->scope = *traffic->scopes;
    tidegate_rule_parse(each->rule, TIDEGATE_TOKEN_BUCKET, &each->scope.rule, NULL);
    each->traffic = *traffic;
    each->traffic.scopes = &each->scope;
    replay_report_start(&each->report, &each->traffic, false);
  }
}

void replay_suggestions_free(replay_suggestions *self) {
  for (size_t i = 0; i < REPLAY_SUGGESTIONS; i++)
    replay_report_free(&self->items[i].report);
}
