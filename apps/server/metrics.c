/* /metrics and /healthz. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "endpoints.h"

static const int64_t bounds[METRICS_BUCKETS] = {5,    25,    100,   250,    1000,
                                                2500, 10000, 50000, 250000, 1000000};

void metrics_decided(metrics *self, const tidegate_result *result, int64_t time) {
  ++*(result->allowed ? &self->allowed : result->blocked ? &self->blocked : &self->denied);
  size_t bucket = 0;
  while (bucket < METRICS_BUCKETS && time > bounds[bucket])
    bucket++;
  self->times[bucket]++;
  self->total_time += (uint64_t)time;
}

static void describe(FILE *out, const char *name, const char *type, const char *help) {
  fprintf(out, "# HELP tidegate_%s %s\n# TYPE tidegate_%s %s\n", name, help, name, type);
}

static void print_single(FILE *out, const char *name, const char *type, const char *help,
                         uint64_t value) {
  describe(out, name, type, help);
  fprintf(out, "tidegate_%s %" PRIu64 "\n", name, value);
}

static void print_outcome(FILE *out, const char *name, const char *outcome, uint64_t value) {
  fprintf(out, "tidegate_%s{outcome=\"%s\"} %" PRIu64 "\n", name, outcome, value);
}

/* A rule's name has no character that a label would need to escape. */
static void print_decisions(FILE *out, const generation *rules) {
  static const char *const outcomes[TIDEGATE_OUTCOMES] = {[TIDEGATE_ALLOWED] = "allowed",
                                                          [TIDEGATE_DENIED] = "denied",
                                                          [TIDEGATE_SHADOW_DENIED] =
                                                              "shadow_denied",
                                                          [TIDEGATE_UNCHARGED] = "uncharged"};
  describe(out, "decisions_total", "counter", "Requests that met a rule.");
  for (size_t rule = 0; rule < rules->settings->rule_count; rule++)
    for (size_t outcome = 0; outcome < TIDEGATE_OUTCOMES; outcome++)
      for (size_t degraded = 0; degraded < 2; degraded++)
        fprintf(out,
                "tidegate_decisions_total{rule=\"%s\",outcome=\"%s\",degraded=\"%s\"} %" PRIu64
                "\n",
                rules->settings->rules[rule].name, outcomes[outcome], degraded ? "true" : "false",
                rules->counts[rule].decisions[outcome][degraded]);
}

static void print_times(FILE *out, const metrics *self) {
  describe(out, "decision_seconds", "histogram", "Time to decide a request, without any hold.");
  uint64_t count = 0;
  for (size_t i = 0; i < METRICS_BUCKETS; i++) {
    count += self->times[i];
    fprintf(out, "tidegate_decision_seconds_bucket{le=\"%g\"} %" PRIu64 "\n",
            (double)bounds[i] / TIDEGATE_SECOND, count);
  }
  count += self->times[METRICS_BUCKETS];
  fprintf(out, "tidegate_decision_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n", count);
  fprintf(out, "tidegate_decision_seconds_sum %.6f\n", (double)self->total_time / TIDEGATE_SECOND);
  fprintf(out, "tidegate_decision_seconds_count %" PRIu64 "\n", count);
}

static void print_server(FILE *out, const server *owner) {
  const metrics *self = &owner->metrics;
  describe(out, "requests_total", "counter", "Requests, each counted once.");
  print_outcome(out, "requests_total", "allowed", self->allowed);
  print_outcome(out, "requests_total", "denied", self->denied);
  print_outcome(out, "requests_total", "blocked", self->blocked);
  print_outcome(out, "requests_total", "exempt", self->exempt);
  print_outcome(out, "requests_total", "unmatched", self->unmatched);
  print_outcome(out, "requests_total", "refused", self->refused);
  describe(out, "reloads_total", "counter", "Readings of the configuration on SIGHUP.");
  print_outcome(out, "reloads_total", "done", self->reloads);
  print_outcome(out, "reloads_total", "failed", self->failed_reloads);
  print_single(out, "connections", "gauge", "Open connections.", owner->connections.count);
  print_single(out, "held_requests", "gauge", "Requests in a leaky bucket's queue.", self->held);
  print_single(out, "store_up", "gauge", "0 while the outage policy decides.",
               !self->store_is_down);
}

static void print_table(FILE *out, const tidegate_stats *stats) {
  print_single(out, "store_entries", "gauge", "Entries in use.", stats->entries);
  print_single(out, "store_capacity", "gauge", "Entries that the table has room for.",
               stats->capacity);
  print_single(out, "store_evictions_total", "counter", "Entries dropped for lack of room.",
               stats->evictions);
}

static bool is_get(request *self, const request_head *head) {
  if (strcmp(head->method, "GET") == 0 || strcmp(head->method, "HEAD") == 0)
    return true;
  request_refuse(self, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET");
  request_reply_header(self, "Allow", "GET, HEAD");
  return false;
}

static void read_stats(request *self) {
  self->stats = (tidegate_stats){.size = sizeof self->stats};
  /* On failure the table's figures stay 0, and the rest are still worth having. */
  tidegate_store_stats(self->server->store, &self->stats);
}

static void answer_metrics(request *self) {
  char *text = NULL;
  size_t length;
  FILE *out = open_memstream(&text, &length);
  if (!out)
    return;
  print_decisions(out, self->server->rules);
  print_times(out, &self->server->metrics);
  print_server(out, self->server);
  print_table(out, &self->stats);
  bool whole = !ferror(out);
  if (fclose(out) == 0 && whole)
    request_reply(self, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text);
  free(text);
}

const endpoint metrics_endpoint = {.read = is_get, .work = read_stats, .finish = answer_metrics};

static bool answer_health(request *self, const request_head *head) {
  bool ready = self->server->phase == SERVER_RUNNING;
  if (is_get(self, head))
    request_reply(self, ready ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE, "text/plain",
                  ready ? "ok\n" : "stopping\n");
  return false;
}

const endpoint health_endpoint = {.read = answer_health};
