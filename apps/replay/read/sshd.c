/* Finds the failed logins in OpenSSH's lines of a system log. */
#include "replay/read/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_REPEATS 1000

static bool skip(const char **at, const char *end, const char *words) {
  bool is_there = (size_t)(end - *at) >= strlen(words) && !memcmp(*at, words, strlen(words));
  *at += is_there ? strlen(words) : 0;
  return is_there;
}

static const char *find_last(const char *start, const char *end, const char *words) {
  const char *last = NULL;
  for (; (start = memmem(start, (size_t)(end - start), words, strlen(words))); start++)
    last = start;
  return last;
}

static long take_number(const char **at, const char *end) {
  long number = 0;
  for (; *at < end && **at >= '0' && **at <= '9' && number < 100000; ++*at)
    number = 10 * number + (**at - '0');
  return number;
}

static void add(replay_record *record, const char *name, const char *start, const char *end) {
  replay_record_add(record, replay_record_name(record, name, strlen(name)),
                    (replay_bytes){start, (size_t)(end - start)});
}

/* A client chooses its user's name, so its address is read from the end. */
static void read_message(replay_sshd *self, const char *at, const char *end,
                         replay_record *record) {
  long times = skip(&at, end, "message repeated ") ? take_number(&at, end) : 1;
  skip(&at, end, " times: [ ");
  bool is_password = skip(&at, end, "Failed password for ") ||
                     skip(&at, end, "Failed keyboard-interactive/pam for ");
  bool is_invalid = !is_password && skip(&at, end, "Invalid user ");
  /* This is all that shows of a key that was refused. */
  bool is_given_up =
      !is_password && !is_invalid &&
      (skip(&at, end, "Connection closed by ") || skip(&at, end, "Connection reset by ") ||
       skip(&at, end, "Disconnected from ")) &&
      skip(&at, end, "authenticating user ");
  if (!is_password && !is_invalid && !is_given_up)
    return;
  if (is_password)
    skip(&at, end, "invalid user ");
  const char *port = find_last(at, end, " port "), *address_end = port ? port : end;
  const char *space = memrchr(at, ' ', (size_t)(address_end - at));
  if (!space)
    return;
  long number = port && skip(&port, end, " port ") ? take_number(&port, end) : 0;
  struct replay_sshd_connection *known =
      &self->failed[(size_t)number % (sizeof self->failed / sizeof *self->failed)];
  if (number && known->port == number && (is_given_up || (is_password && known->awaits_password)))
    times--;
  *known = (struct replay_sshd_connection){is_given_up ? 0 : number, is_invalid};
  if (times <= 0)
    return;
  record->repeats = (unsigned)(times < MOST_REPEATS ? times : MOST_REPEATS) - 1;
  const char *from = is_given_up ? space : find_last(at, space + 1, " from ");
  add(record, "user", at, from ? from : at);
  add(record, "client", space + 1, address_end);
}

bool replay_sshd_read(replay_sshd *self, replay_bytes line, replay_record *record) {
  const char *end = line.data + line.length, *colon = memmem(line.data, line.length, ": ", 2);
  const char *program = colon ? memrchr(line.data, ' ', (size_t)(colon - line.data)) : NULL;
  const char *host = program ? memrchr(line.data, ' ', (size_t)(program - line.data)) : NULL;
  if (!host || !skip(&program, end, " sshd") || !strchr("[:-", *program))
    return false;
  self->is_met = true;
  record->preset = REPLAY_SSHD;
  record->kind = "pattern";
  record->is_escaped = false;
  record->count = 0;
  read_message(self, colon + 2, end, record);
  if (record->count)
    add(record, "time", line.data, host);
  return true;
}
