/* /metrics and /healthz. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/endpoints/endpoints.h"

static void print_own(FILE *out, const server *front) {
  fprintf(out,
          "# HELP tidegate_reloads_total Readings of the configuration after the first.\n"
          "# TYPE tidegate_reloads_total counter\n"
          "tidegate_reloads_total{outcome=\"done\"} %" PRIu64 "\n"
          "tidegate_reloads_total{outcome=\"failed\"} %" PRIu64 "\n"
          "# HELP tidegate_connections Open connections.\n"
          "# TYPE tidegate_connections gauge\n"
          "tidegate_connections %zu\n"
          "# HELP tidegate_held_requests Requests in a leaky bucket's queue.\n"
          "# TYPE tidegate_held_requests gauge\n"
          "tidegate_held_requests %" PRIu64 "\n",
          (uint64_t)front->reloads, (uint64_t)front->failed_reloads,
          (size_t)front->connections.count, (uint64_t)front->held);
}

static bool is_get(request *self, const request_head *head) {
  if (strcmp(head->method, "GET") == 0 || strcmp(head->method, "HEAD") == 0)
    return true;
  request_refuse(self, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET");
  request_reply_header(self, "Allow", "GET, HEAD");
  return false;
}

/* On the worker, since counting a large table's entries takes a while. */
static void gather(request *self) {
  self->metrics = tidegate_metrics_format(self->server->counters, &self->server->store, 1);
}

static void answer_metrics(request *self) {
  char *text = NULL;
  size_t length;
  FILE *out = self->metrics ? open_memstream(&text, &length) : NULL;
  if (!out)
    return;
  fputs(self->metrics, out);
  print_own(out, self->server->front);
  bool whole = !ferror(out);
  if (fclose(out) == 0 && whole)
    request_reply(self, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text);
  free(text);
}

const endpoint metrics_endpoint = {.read = is_get, .work = gather, .finish = answer_metrics};

static bool answer_health(request *self, const request_head *head) {
  bool ready = self->server->front->phase == SERVER_RUNNING;
  if (is_get(self, head))
    request_reply(self, ready ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE, "text/plain",
                  ready ? "ok\n" : "stopping\n");
  return false;
}

const endpoint health_endpoint = {.read = answer_health};
