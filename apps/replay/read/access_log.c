/* [VHOST] CLIENT IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "USER-AGENT"] */
#include "replay/read/access_log.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "replay/read/times.h"

static bool read_stamp(replay_access_log *log, replay_bytes stamp) {
  if (stamp.length && stamp.length == log->stamp_length &&
      memcmp(stamp.data, log->stamp, stamp.length) == 0)
    return true;
  if (!replay_read_log_time(stamp, &log->time) && !replay_read_iso_time(stamp, &log->time))
    return false;
  memcpy(log->stamp, stamp.data, stamp.length);
  log->stamp_length = stamp.length;
  return true;
}

/* The time is the bracket that the first quote follows. An earlier one may be in the user's name,
 * which the client chose, and in which servers escape quotes. */
static bool find_stamp(const char *line, const char *end, size_t longest, replay_bytes *stamp) {
  const char *close = line;
  while ((close = memchr(close, ']', (size_t)(end - close)))) {
    if (close[1] == ' ' && close[2] == '"')
      break;
    close++;
  }
  for (const char *at = close; at && at > line && (size_t)(close - at) < longest; at--) {
    if (at[-1] == '[') {
      *stamp = (replay_bytes){at, (size_t)(close - at)};
      return true;
    }
  }
  return false;
}

static replay_bytes next_word(const char **at, const char *end) {
  while (*at < end && (**at == ' ' || **at == '\t'))
    ++*at;
  const char *start = *at;
  while (*at < end && **at != ' ' && **at != '\t')
    ++*at;
  return (replay_bytes){start, (size_t)(*at - start)};
}

static bool is_dash(replay_bytes word) {
  return word.length == 1 && *word.data == '-';
}

static bool is_address(replay_bytes word) {
  char key[TIDEGATE_ADDRESS_SIZE];
  return tidegate_address_key(word.data, word.length, 0, key) == TIDEGATE_OK;
}

/* A virtual host or a syslog prefix may come first, and a user's name may have spaces. Taking the
 * first word regardless would make one client of everybody. */
static bool find_client(const char *line, const char *end, replay_bytes *client) {
  const char *at = line;
  replay_bytes first = next_word(&at, end), second = next_word(&at, end);
  next_word(&at, end);
  *client = first;
  if (is_dash(second) && !next_word(&at, end).length)
    return !is_dash(first);

  at = first.data + first.length;
  for (replay_bytes word = first, next; word.length; word = next) {
    next = next_word(&at, end);
    if (is_dash(next) && is_address(word)) {
      *client = word;
      return true;
    }
  }
  return is_address(first);
}

/* Decodes the next quoted field in place, and moves past it. NULL if there is none. */
static char *next_quoted(char **at) {
  char *field = strchr(*at, '"');
  if (!field)
    return NULL;
  char *in = ++field, *out = field;
  while (*in && *in != '"') {
    if (in[0] == '\\' && in[1] == 'x' && isxdigit((unsigned char)in[2]) &&
        isxdigit((unsigned char)in[3])) {
      *out++ = (char)strtol((char[]){in[2], in[3], '\0'}, NULL, 16);
      in += 4;
      continue;
    }
    if (in[0] == '\\' && (in[1] == '"' || in[1] == '\\'))
      in++;
    *out++ = *in++;
  }
  *at = *in ? in + 1 : in;
  *out = '\0';
  return field;
}

static void read_http(replay_access_log *log, char *rest, policy_request *http) {
  char *request = next_quoted(&rest), *target = request ? strchr(request, ' ') : NULL;
  if (target) {
    *target++ = '\0';
    target[strcspn(target, " ")] = '\0';
    http->method = request;
    http->target = target;
  }
  static const char *const names[] = {"Referer", "User-Agent"};
  http->headers = log->headers;
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    const char *value = next_quoted(&rest);
    if (value && strcmp(value, "-") != 0)
      log->headers[http->header_count++] = (policy_header){names[i], value};
  }
}

bool replay_access_log_read(replay_access_log *log, char *line, size_t length, bool http,
                            replay_entry *entry, replay_cause *cause) {
  replay_bytes stamp;
  if (!find_stamp(line, line + length, sizeof log->stamp, &stamp))
    return replay_refuse(cause, "neither an access log line, with its [time] \"request\", nor a "
                                "CSV header that names the columns time and key");
  if (!read_stamp(log, stamp))
    return replay_refuse_value(cause, "the time", stamp,
                               "is not a date such as 29/Jan/2025:13:05:00 +0000");
  if (!replay_check_time(log->time, stamp, cause))
    return false;
  entry->time = log->time;
  entry->from_log = true;
  if (!find_client(line, stamp.data - 1, &entry->client))
    return replay_refuse(cause, "no client address before the time");
  if (http)
    read_http(log, line + (stamp.data - line) + stamp.length, &entry->http);
  return true;
}
