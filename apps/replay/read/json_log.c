#include "replay/read/json_log.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replay/memory.h"
#include "replay/read/times.h"

static const char *text_of(const json_t *object, const char *name) {
  return json_string_value(json_object_get(object, name));
}

static replay_bytes bytes_of(const char *text) {
  return (replay_bytes){text, strlen(text)};
}

static const char *after(const char *prefix, const char *text) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Reads a string in ISO 8601, or a number of seconds. */
static bool read_time(const json_t *value, int64_t *time, replay_cause *cause) {
  char number[32];
  const char *text = json_string_value(value);
  if (json_is_number(value)) {
    snprintf(number, sizeof number, "%.6f", json_number_value(value));
    text = number;
  }
  if (!text)
    return replay_refuse(cause, "the entry has no time");
  if (!(json_is_number(value) ? replay_read_seconds : replay_read_iso_time)(bytes_of(text), time))
    return replay_refuse_value(cause, "the time", bytes_of(text),
                               "is neither Unix seconds nor ISO 8601");
  return replay_check_time(*time, bytes_of(text), cause);
}

static void add_header(replay_json_log *log, const char *name, const json_t *value,
                       policy_request *http) {
  const char *text = json_string_value(value);
  /* Both proxies write this in place of a credential. It must not become everybody's key. */
  if (!text || strcmp(text, "REDACTED") == 0)
    return;
  log->headers =
      replay_reserve(log->headers, &log->header_room, http->header_count + 1, sizeof *log->headers);
  log->headers[http->header_count++] = (policy_header){name, text};
  http->headers = log->headers;
}

/* Caddy stamps an entry when the answer is done, and a limiter sees the request when it comes. */
static void subtract_duration(const json_t *duration, replay_entry *entry) {
  int64_t taken = 0;
  double seconds = json_number_value(duration);
  if (json_is_string(duration))
    tidegate_duration_parse(json_string_value(duration), &taken, NULL);
  else if (seconds > 0 && seconds < 1e9)
    taken = (int64_t)(seconds * 1e6);
  if (duration && taken <= entry->time)
    entry->time -= entry->duration = taken;
}

static const char *join_hops(replay_json_log *log, const json_t *values) {
  size_t used = 0;
  for (size_t i = 0; i < json_array_size(values); i++) {
    const char *value = json_string_value(json_array_get(values, i));
    if (!value)
      continue;
    size_t size = strlen(value) + sizeof ",";
    log->hops = replay_reserve(log->hops, &log->hop_room, used + size, 1);
    used += (size_t)snprintf(log->hops + used, size, "%s%s", used ? "," : "", value);
  }
  return used ? log->hops : NULL;
}

static bool read_caddy(replay_json_log *log, bool http, replay_entry *entry, replay_cause *cause) {
  json_t *request = json_object_get(log->object, "request");
  /* Its error and debug entries describe requests too, which would then count twice. */
  const char *logger = text_of(log->object, "logger");
  if (logger && !after("http.log.access", logger))
    return replay_refuse_value(cause, "the logger", bytes_of(logger), "is not Caddy's access log");
  if (!read_time(json_object_get(log->object, "ts"), &entry->time, cause))
    return false;
  subtract_duration(json_object_get(log->object, "duration"), entry);

  const char *peer = text_of(request, "remote_ip"), *client = text_of(request, "client_ip");
  entry->peer = peer ? peer : text_of(request, "remote_addr");
  if (client || entry->peer)
    entry->client = bytes_of(client ? client : entry->peer);
  if (!http)
    return true;

  entry->http.method = text_of(request, "method");
  entry->http.host = text_of(request, "host");
  entry->http.target = text_of(request, "uri");
  const char *name;
  json_t *headers = json_object_get(request, "headers"), *values;
  json_object_foreach(headers, name, values) {
    for (size_t i = 0; i < json_array_size(values); i++)
      add_header(log, name, json_array_get(values, i), &entry->http);
  }
  entry->forwarded_for = join_hops(log, json_object_get(headers, "X-Forwarded-For"));
  return true;
}

static bool read_traefik(replay_json_log *log, bool http, replay_entry *entry,
                         replay_cause *cause) {
  const json_t *start = json_object_get(log->object, "StartUTC");
  if (!read_time(start ? start : json_object_get(log->object, "StartLocal"), &entry->time, cause))
    return false;

  double nanoseconds = json_number_value(json_object_get(log->object, "Duration"));
  if (nanoseconds > 0 && nanoseconds < 1e18)
    entry->duration = (int64_t)(nanoseconds / 1000);

  /* ClientHost is the whole X-Forwarded-For header, if a trusted proxy sent one. That proxy
   * vouches only for the last address. */
  const char *hosts = text_of(log->object, "ClientHost");
  const char *comma = hosts ? strrchr(hosts, ',') : NULL;
  entry->peer = text_of(log->object, "ClientAddr");
  entry->forwarded_for = hosts;
  const char *client = comma ? comma + 1 + strspn(comma + 1, " ") : hosts ? hosts : entry->peer;
  if (client)
    entry->client = bytes_of(client);
  if (!http)
    return true;

  entry->http.method = text_of(log->object, "RequestMethod");
  entry->http.host = text_of(log->object, "RequestHost");
  entry->http.target = text_of(log->object, "RequestPath");
  const char *field;
  json_t *value;
  json_object_foreach(log->object, field, value) {
    const char *name = after("request_", field);
    if (name)
      add_header(log, name, value, &entry->http);
  }
  return true;
}

bool replay_json_log_read(replay_json_log *log, const char *line, size_t length, bool http,
                          replay_entry *entry, replay_cause *cause) {
  json_error_t error;
  json_decref(log->object);
  log->object = json_loadb(line, length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
  if (!log->object) {
    /* The library's own message quotes the line, which may hold a secret. */
    snprintf(cause->text, sizeof cause->text, "not a whole JSON object: it breaks off at byte %d",
             error.position);
    return false;
  }
  bool caddy = json_is_object(json_object_get(log->object, "request"));
  if (!caddy && !json_object_get(log->object, "StartUTC") &&
      !json_object_get(log->object, "StartLocal"))
    return replay_refuse(cause, "a JSON object with neither Caddy's \"request\" nor Traefik's "
                                "\"StartUTC\"");
  entry->from_log = true;
  return (caddy ? read_caddy : read_traefik)(log, http, entry, cause) &&
         (entry->client.length || replay_refuse(cause, "the entry has no client address"));
}

void replay_json_log_free(replay_json_log *log) {
  json_decref(log->object);
  free(log->headers);
  free(log->hops);
}
