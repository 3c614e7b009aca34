#include "server/runtime/log.h"

#include <jansson.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Each kind has its own allowance, so that a flood of denials hides no problem. */
enum { DENIED, SHADOW_DENIED, PROBLEM, KINDS };

static const struct {
  const char *event, *rate;
} kinds[KINDS] = {
    [DENIED] = {"denied", "10/second"},
    [SHADOW_DENIED] = {"shadow_denied", "10/second"},
    [PROBLEM] = {"problem", "1/second burst 5"},
};

struct server_log {
  tidegate_limiter *limiters[KINDS];
  json_int_t suppressed[KINDS];
};

bool log_is_writable(void) {
  struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&out, 1, 0) == 1 && out.revents == POLLOUT;
}

server_log *log_open(void) {
  server_log *self = calloc(1, sizeof *self);
  tidegate_store_options quiet = {.size = sizeof quiet, .keeps_no_notes = true};
  tidegate_store *store = tidegate_store_open_with("memory://?max_memory=1MiB", &quiet, NULL);
  bool ok = self && store;
  for (size_t kind = 0; ok && kind < KINDS; kind++) {
    tidegate_limiter_options options = {.size = sizeof options, .name = kinds[kind].event};
    self->limiters[kind] = tidegate_limiter_open(store, kinds[kind].rate, &options, NULL);
    ok = self->limiters[kind] != NULL;
  }
  tidegate_store_close(store);
  if (ok)
    return self;
  log_close(self);
  return NULL;
}

void log_close(server_log *self) {
  for (size_t kind = 0; self && kind < KINDS; kind++)
    tidegate_limiter_close(self->limiters[kind]);
  free(self);
}

/* NULL if the line is suppressed. */
static json_t *start_line(server_log *self, size_t kind) {
  tidegate_result result;
  if (tidegate_acquire(self->limiters[kind], "", 0, 1, &result) != TIDEGATE_OK || !result.allowed ||
      !log_is_writable()) {
    self->suppressed[kind]++;
    return NULL;
  }
  char stamp[32];
  strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ",
           gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
  return json_pack("{ss ss}", "time", stamp, "event", kinds[kind].event);
}

static void finish_line(server_log *self, size_t kind, json_t *line) {
  json_object_set_new(line, "suppressed", json_integer(self->suppressed[kind]));
  self->suppressed[kind] = 0;
  char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
  if (text)
    fprintf(stderr, "%s\n", text);
  free(text);
  json_decref(line);
}

void log_denial(server_log *self, const tidegate_result *result, const char *client,
                const char *const *rules, size_t count) {
  size_t kind = result->allowed ? SHADOW_DENIED : DENIED;
  json_t *line = start_line(self, kind);
  if (!line)
    return;
  json_t *names = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append_new(names, json_string(rules[i]));
  json_object_set_new(line, "rules", names);
  json_object_set_new(line, "client", json_string(client));
  if (kind == DENIED)
    json_object_set_new(line, "retry_after",
                        result->retry_after == TIDEGATE_NEVER
                            ? json_null()
                            : json_real((double)result->retry_after / TIDEGATE_SECOND));
  json_object_set_new(line, "degraded", json_boolean(result->degraded));
  finish_line(self, kind, line);
}

void log_problem(server_log *self, const char *peer, const char *message) {
  json_t *line = start_line(self, PROBLEM);
  if (!line)
    return;
  json_object_set_new(line, "message", json_string(message));
  json_object_set_new(line, "peer", json_string(peer));
  finish_line(self, PROBLEM, line);
}
