/* Each rule's counts are one entry of the counters' table, and the requests' are another. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/os.h"
#include "store/store.h"

enum { BUCKETS = 10, REQUEST_OUTCOMES = TIDEGATE_REQUEST_REFUSED + 1, OF_RULE = 1, OF_REQUESTS };
static const int64_t bounds[BUCKETS] = {5, 25, 100, 250, 1000, 2500, 10000, 50000, 250000, 1000000};

/* An idle worker does not know of an outage, so what another has met is shown for a while. */
#define OUTAGE_SHOWN_FOR (2 * TIDEGATE_SECOND)

typedef struct rule_counts {
  uint64_t decisions[TIDEGATE_OUTCOMES][2]; /* the second index is whether it was degraded */
  char name[TIDEGATE_MAX_NAME + 1];
} rule_counts;

typedef struct request_counts {
  uint64_t outcomes[REQUEST_OUTCOMES];
  uint64_t times[BUCKETS + 1]; /* the last is for anything slower */
  uint64_t total_time;
  int64_t degraded_at; /* by the steady clock, if the last decision was. Or 0 */
  pid_t degraded_in;
} request_counts;

static tg_blobs blobs_of(const tidegate_store *counters, uint64_t mark) {
  return (tg_blobs){
      .table = counters->table, .time = {.bias = TG_ORIGIN}, .mark = mark, .is_pinned = true};
}

/* A blob's bytes are aligned as its other members are. */
static void *counts_in(tg_blob *blob, size_t length) {
  if (blob->length < length)
    memset(blob->bytes, 0, length);
  blob->length = length;
  blob->until = TG_BEYOND;
  return blob->bytes;
}

/* ---- Counting ---- */

typedef struct decision {
  const char *rule;
  tidegate_outcome outcome;
  bool degraded;
  uint64_t count;
  bool is_gone;
} decision;

static bool add_decision(tg_blob *blob, void *context) {
  const decision *made = context;
  if (made->is_gone) {
    blob->length = 0;
    blob->until = 0;
    return true;
  }
  size_t length = strnlen(made->rule, TIDEGATE_MAX_NAME);
  rule_counts *counts = counts_in(blob, offsetof(rule_counts, name) + length + 1);
  memcpy(counts->name, made->rule, length);
  counts->decisions[made->outcome][made->degraded] += made->count;
  return true;
}

static void count_decision(const tidegate_store *counters, decision made) {
  if (!counters || !counters->table || !made.rule || (unsigned)made.outcome >= TIDEGATE_OUTCOMES)
    return;
  tg_blobs blobs = blobs_of(counters, OF_RULE);
  tg_blob_change(&blobs, tg_table_hash(counters->table, made.rule, strlen(made.rule)), add_decision,
                 &made);
}

void tidegate_metrics_declare(tidegate_store *counters, const char *rule) {
  count_decision(counters, (decision){.rule = rule});
}

void tidegate_metrics_forget(tidegate_store *counters, const char *rule) {
  count_decision(counters, (decision){.rule = rule, .is_gone = true});
}

void tidegate_metrics_count_decision(tidegate_store *counters, const char *rule,
                                     tidegate_outcome outcome, bool degraded) {
  count_decision(counters, (decision){rule, outcome, degraded, 1, false});
}

typedef struct request {
  tidegate_request_outcome outcome;
  const tidegate_result *result; /* or NULL */
  int64_t time;
} request;

static bool add_request(tg_blob *blob, void *context) {
  const request *met = context;
  request_counts *counts = counts_in(blob, sizeof *counts);
  counts->outcomes[met->outcome]++;
  if (met->result && !met->result->blocked)
    counts->degraded_at = met->result->degraded ? tg_os_steady() : 0;
  if (met->result && met->result->degraded)
    counts->degraded_in = getpid();
  if (met->time < 0)
    return true;
  size_t bucket = 0;
  while (bucket < BUCKETS && met->time > bounds[bucket])
    bucket++;
  counts->times[bucket]++;
  counts->total_time += (uint64_t)met->time;
  return true;
}

static void visit_requests(const tidegate_store *counters, bool (*visit)(tg_blob *, void *),
                           void *context) {
  if (!counters || !counters->table)
    return;
  tg_blobs blobs = blobs_of(counters, OF_REQUESTS);
  tg_blob_change(&blobs, OF_REQUESTS, visit, context);
}

void tidegate_metrics_count_result(tidegate_store *counters, const tidegate_result *result,
                                   int64_t time) {
  tidegate_request_outcome outcome = result->allowed   ? TIDEGATE_REQUEST_ALLOWED
                                     : result->blocked ? TIDEGATE_REQUEST_BLOCKED
                                                       : TIDEGATE_REQUEST_DENIED;
  visit_requests(counters, add_request, &(request){outcome, result, time});
}

void tidegate_metrics_count_request(tidegate_store *counters, tidegate_request_outcome outcome) {
  if ((unsigned)outcome < REQUEST_OUTCOMES)
    visit_requests(counters, add_request, &(request){outcome, NULL, -1});
}

/* ---- The text ---- */

static void describe(FILE *out, const char *name, const char *type, const char *help) {
  fprintf(out, "# HELP tidegate_%s %s\n# TYPE tidegate_%s %s\n", name, help, name, type);
}

static void print_single(FILE *out, const char *name, const char *type, const char *help,
                         uint64_t value) {
  describe(out, name, type, help);
  fprintf(out, "tidegate_%s %" PRIu64 "\n", name, value);
}

static void print_rule(const tg_blob *blob, void *out) {
  static const char *const outcomes[] = {"allowed", "denied", "shadow_denied", "uncharged"};
  const rule_counts *counts = (const rule_counts *)blob->bytes;
  for (size_t i = 0; blob->length > offsetof(rule_counts, name) && i < 2 * TIDEGATE_OUTCOMES; i++) {
    fputs("tidegate_decisions_total{rule=\"", out);
    for (const char *at = counts->name; at < (const char *)blob->bytes + blob->length && *at; at++)
      fprintf(out, strchr("\"\\\n", *at) ? "\\%c" : "%c", *at == '\n' ? 'n' : *at);
    fprintf(out, "\",outcome=\"%s\",degraded=\"%s\"} %" PRIu64 "\n", outcomes[i / 2],
            i % 2 ? "true" : "false", counts->decisions[i / 2][i % 2]);
  }
}

static bool read_requests(tg_blob *blob, void *counts) {
  memcpy(counts, counts_in(blob, sizeof(request_counts)), sizeof(request_counts));
  return false;
}

/* Times are printed as whole numbers, since %f would follow the program's locale. */
static void print_requests(FILE *out, const request_counts *counts) {
  static const char *const outcomes[] = {"allowed", "denied",    "blocked",
                                         "exempt",  "unmatched", "refused"};
  static const char *const limits[] = {"5e-06", "2.5e-05", "0.0001", "0.00025", "0.001", "0.0025",
                                       "0.01",  "0.05",    "0.25",   "1",       "+Inf"};
  describe(out, "decision_seconds", "histogram", "Time to decide a request, without any hold.");
  uint64_t count = 0;
  for (size_t i = 0; i <= BUCKETS; i++)
    fprintf(out, "tidegate_decision_seconds_bucket{le=\"%s\"} %" PRIu64 "\n", limits[i],
            count += counts->times[i]);
  fprintf(out, "tidegate_decision_seconds_sum %" PRIu64 ".%06" PRIu64 "\n",
          counts->total_time / TIDEGATE_SECOND, counts->total_time % TIDEGATE_SECOND);
  fprintf(out, "tidegate_decision_seconds_count %" PRIu64 "\n", count);
  describe(out, "requests_total", "counter", "Requests, each counted once.");
  for (size_t i = 0; i < REQUEST_OUTCOMES; i++)
    fprintf(out, "tidegate_requests_total{outcome=\"%s\"} %" PRIu64 "\n", outcomes[i],
            counts->outcomes[i]);
}

static void print_stores(FILE *out, tidegate_store *const *stores, size_t count, bool is_down) {
  tidegate_stats sum = {.is_down = is_down};
  for (size_t i = 0; i < count; i++) {
    tidegate_stats stats = {0};
    stores[i]->kind->count(stores[i], &stats);
    sum.is_down |= stats.is_down;
    sum.unsent += stats.unsent;
    sum.entries += stats.entries;
    sum.capacity += stats.capacity;
    sum.evictions += stats.evictions;
  }
  print_single(out, "store_up", "gauge", "0 while the store is out of reach.", !sum.is_down);
  print_single(out, "journal_entries", "gauge", "Changes that Redis has yet to confirm.",
               sum.unsent);
  print_single(out, "store_entries", "gauge", "Entries in use.", sum.entries);
  print_single(out, "store_capacity", "gauge", "Entries that the table has room for.",
               sum.capacity);
  print_single(out, "store_evictions_total", "counter", "Entries dropped for lack of room.",
               sum.evictions);
}

char *tidegate_metrics_format(tidegate_store *counters, tidegate_store *const *stores,
                              size_t store_count) {
  char *text = NULL;
  size_t length;
  FILE *out = counters && counters->table ? open_memstream(&text, &length) : NULL;
  if (!out)
    return NULL;
  describe(out, "decisions_total", "counter", "Requests that met a rule.");
  tg_blobs rules = blobs_of(counters, OF_RULE);
  tg_blobs_each(&rules, print_rule, out);
  request_counts counts = {0};
  visit_requests(counters, read_requests, &counts);
  print_requests(out, &counts);
  print_stores(out, stores, store_count,
               counts.degraded_at && counts.degraded_in != getpid() &&
                   (uint64_t)(tg_os_steady() - counts.degraded_at) < OUTAGE_SHOWN_FOR);
  bool is_whole = !ferror(out);
  if (fclose(out) == 0 && is_whole)
    return text;
  free(text);
  return NULL;
}
