#include "replay/read/request.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replay/read/values.h"

#define NO_FIELD UINT32_MAX

typedef struct making {
  replay_maker *maker;
  replay_record *record;
  replay_entry *entry;
  replay_cause *cause;
  uint32_t present;                        /* a bit for each role that has a field, however empty */
  uint32_t filled;                         /* and for each that has a value */
  const replay_field *roles[REPLAY_ROLES]; /* of those */
  unsigned chosen;
  const replay_field *key; /* that the user chose */
  char *out;               /* in the maker's text */
} making;

/* Logs write a dash for nothing, and Caddy and Traefik a word in place of a credential, which must
 * not become everybody's key. */
static inline bool is_blank(replay_bytes value) {
  return !value.length || (value.length == 1 && *value.data == '-') ||
         (value.length == 8 && !memcmp(value.data, "REDACTED", 8));
}

static inline const replay_field *field_of(const making *self, replay_role role) {
  return self->filled >> role & 1 ? self->roles[role] : NULL;
}

static const replay_meaning *meaning_of(const making *self, const replay_field *field) {
  return &self->record->meanings[field->name];
}

static inline replay_bytes trimmed(replay_bytes text) {
  while (text.length && text.data[text.length - 1] == ' ')
    text.length--;
  while (text.length && *text.data == ' ')
    text = (replay_bytes){text.data + 1, text.length - 1};
  return text;
}

static void find_roles(making *self) {
  replay_record *record = self->record;
  replay_role first_after_http = self->maker->http ? REPLAY_REQUEST : REPLAY_LOGGER;
  for (const replay_field *field = record->fields; field < record->fields + record->count;
       field++) {
    const replay_meaning *meaning = replay_record_meaning(record, field->name);
    self->chosen |= meaning->chosen;
    if (meaning->chosen & 1 << REPLAY_CHOSEN_KEY)
      self->key = field;
    if (!meaning->role || (meaning->role >= REPLAY_REQUEST && meaning->role < first_after_http))
      continue;
    const replay_field *rival = field_of(self, meaning->role);
    bool is_a_traces = meaning->role == REPLAY_KEY ||
                       (record->separator && field->value.length && meaning->role >= REPLAY_COST &&
                        meaning->role <= REPLAY_TIMEOUT);
    self->present |= 1U << meaning->role;
    if ((is_a_traces || !is_blank(field->value)) &&
        (!rival || meaning->rank < meaning_of(self, rival)->rank)) {
      self->roles[meaning->role] = field;
      self->filled |= 1U << meaning->role;
    }
  }
}

/* ---- Times ---- */

static bool read_instant(making *self, const replay_field *field, int64_t *time) {
  replay_maker *maker = self->maker;
  replay_bytes text = trimmed(field->value);
  const replay_field *date = field_of(self, REPLAY_DATE);
  char joined[sizeof maker->stamp];
  if (date && text.length > 3 && (text.data[1] == ':' || text.data[2] == ':') &&
      date->value.length + text.length < sizeof joined) {
    memcpy(joined, date->value.data, date->value.length);
    joined[date->value.length] = ' ';
    memcpy(joined + date->value.length + 1, text.data, text.length);
    text = (replay_bytes){joined, date->value.length + 1 + text.length};
  }
  if (text.length && text.length == maker->stamp_length &&
      !memcmp(text.data, maker->stamp, text.length)) {
    *time = maker->time;
    return true;
  }
  int digits = self->record->choices->time_digits;
  if (!replay_read_time(text, digits >= 0 ? digits : meaning_of(self, field)->digits,
                        &maker->timing, self->record->separator, time, self->cause))
    return false;
  maker->stamp_length = text.length < sizeof maker->stamp ? text.length : 0;
  memcpy(maker->stamp, text.data, maker->stamp_length);
  maker->time = *time;
  return true;
}

static bool has_fraction(replay_bytes text) {
  return memchr(text.data, '.', text.length) || memchr(text.data, ',', text.length);
}

/* Only a trace's must be readable: logs write -1 and the like for a request that broke off. */
static bool read_duration(making *self, const replay_field *field) {
  const replay_record *record = self->record;
  replay_bytes text = trimmed(field->value);
  int digits = record->choices->duration_digits;
  digits = digits >= 0 ? digits : meaning_of(self, field)->digits;
  int64_t duration;
  if (!replay_read_length("the duration", text,
                          digits >= 0 ? digits : record->preset->duration_digits, record->separator,
                          &duration, self->cause))
    return !record->separator;
  bool may_vary = record->preset->has_any_unit || (!record->preset->name && *record->kind == 'w');
  if (may_vary && digits < 0 && duration && isdigit((unsigned char)text.data[text.length - 1]) &&
      !(self->maker->has_seconds |= has_fraction(text) || duration < TIDEGATE_SECOND))
    self->maker->without_units++;
  else
    self->entry->duration = duration;
  return true;
}

static const replay_field *read_times(making *self) {
  replay_entry *entry = self->entry;
  replay_role role = REPLAY_TIME;
  while (role < REPLAY_DATE && !field_of(self, role))
    role++;
  const replay_field *field = field_of(self, role), *duration = field_of(self, REPLAY_DURATION),
                     *ending = role == REPLAY_TIME ? field_of(self, REPLAY_END) : NULL;
  if (!field) {
    replay_refuse(self->cause,
                  self->record->separator ? "the time is empty" : "the entry has no time");
    return NULL;
  }
  int64_t end = -1;
  if (!read_instant(self, field, &entry->time) || (duration && !read_duration(self, duration)))
    return NULL;
  if (!duration && ending && read_instant(self, ending, &end) && end >= entry->time)
    entry->duration = end - entry->time;
  /* A limiter sees a request when it comes. A clock of whole seconds cannot tell that more finely.
   */
  if ((role == REPLAY_STAMP || role == REPLAY_END) && entry->duration > 0 &&
      entry->duration <= entry->time) {
    bool is_fine = entry->time % TIDEGATE_SECOND || has_fraction(field->value);
    entry->time -= entry->duration - (is_fine ? 0 : entry->duration % TIDEGATE_SECOND);
  }
  return field;
}

/* ---- The client, and what it asked for ---- */

/* Gives the field's name, NO_FIELD for one client in all, or false. */
static bool read_client(making *self, uint32_t *name) {
  const replay_record *record = self->record;
  replay_entry *entry = self->entry;
  const replay_field *key = self->key ? self->key : field_of(self, REPLAY_KEY),
                     *client = field_of(self, REPLAY_CLIENT), *peer = field_of(self, REPLAY_PEER),
                     *hops = field_of(self, REPLAY_FORWARDED),
                     *address = client ? client
                                : peer ? peer
                                       : hops;
  *name = NO_FIELD;
  entry->client = (replay_bytes){"", 0};
  if (record->choices->is_global)
    return true;
  if (key && (key != self->key || !is_blank(key->value) || !address)) {
    replay_role role = meaning_of(self, key)->role;
    *name = key->name;
    entry->client = key->value;
    entry->is_address = role >= REPLAY_CLIENT && role <= REPLAY_FORWARDED;
    entry->may_be_any_text = true;
    return true;
  }
  if (address) {
    *name = (hops && self->maker->follows_proxies ? hops : address)->name;
    entry->client = address->value;
    entry->is_address = true;
    entry->may_be_any_text = !record->preset->name && *record->kind != 'p';
    entry->peer = peer ? peer->value : client ? client->value : entry->peer;
    entry->forwarded_for = hops             ? hops->value
                           : peer && client ? client->value
                                            : entry->forwarded_for;
    return true;
  }
  /* A JSON object with no client may be one of a program's other messages. */
  bool is_message = *record->kind == 'j' && !self->chosen &&
                    (self->maker->has_keys || self->present & 1 << REPLAY_MESSAGE);
  bool is_keyless = !record->preset->name &&
                    !(self->present & (1 << REPLAY_CLIENT | 1 << REPLAY_PEER)) &&
                    !record->choices->fields[REPLAY_CHOSEN_KEY] && !is_message;
  return is_keyless || replay_refuse(self->cause, record->choices->fields[REPLAY_CHOSEN_KEY]
                                                      ? "the field that --key names is missing"
                                                      : "the entry has no client address");
}

static bool read_costs(making *self) {
  const replay_record *record = self->record;
  const replay_field *only = field_of(self, REPLAY_COST);
  if (self->chosen < 1 << REPLAY_CHOSEN_COST)
    return !only || replay_read_cost(trimmed(only->value), &self->entry->cost, self->cause);
  int64_t sum = -1;
  for (const replay_field *field = record->fields; field < record->fields + record->count;
       field++) {
    replay_bytes text = trimmed(field->value);
    int64_t cost = 0;
    if (meaning_of(self, field)->chosen < 1 << REPLAY_CHOSEN_COST || !text.length)
      continue;
    if (!is_blank(text) && !replay_read_cost(text, &cost, self->cause))
      return false;
    if (__builtin_add_overflow(sum < 0 ? 0 : sum, cost, &sum))
      return replay_refuse(self->cause, "the cost is too large");
  }
  self->entry->cost = sum < 0 ? 1 : sum;
  return true;
}

/* As a string, without the escapes of nginx and Apache. */
static char *copy(making *self, const replay_field *field) {
  if (!field)
    return NULL;
  char *text = self->out;
  for (const char *in = field->value.data, *end = in + field->value.length; in < end; in++) {
    bool is_escape = self->record->is_escaped && *in == '\\' && end - in > 1;
    if (is_escape && in[1] == 'x' && end - in > 3 && isxdigit((unsigned char)in[2]) &&
        isxdigit((unsigned char)in[3])) {
      *self->out++ = (char)strtol((char[]){in[2], in[3], '\0'}, NULL, 16);
      in += 3;
    } else {
      in += is_escape && (in[1] == '"' || in[1] == '\\');
      *self->out++ = *in;
    }
  }
  *self->out++ = '\0';
  return text;
}

static void read_target(making *self, policy_request *http) {
  http->method = copy(self, field_of(self, REPLAY_METHOD));
  http->host = copy(self, field_of(self, REPLAY_HOST));
  char *line = copy(self, field_of(self, REPLAY_REQUEST)),
       *target = line ? strchr(line, ' ') : NULL;
  if (target) {
    *target++ = '\0';
    target[strcspn(target, " ")] = '\0';
    http->method = line;
  } else if (!(target = copy(self, field_of(self, REPLAY_TARGET)))) {
    target = line && *line == '/' ? line : NULL;
  } else if (field_of(self, REPLAY_QUERY) && !strchr(target, '?')) {
    self->out[-1] = '?';
    copy(self, field_of(self, REPLAY_QUERY));
  }
  /* Load balancers log the whole URL. */
  char *authority = target && *target != '/' ? strstr(target, "://") : NULL;
  if (authority) {
    size_t length = strcspn(authority + 3, "/");
    http->host = memmove(target, authority + 3, length);
    target[length] = '\0';
    target = authority + 3 + length;
  }
  http->target = target;
}

static void read_http(making *self) {
  replay_maker *maker = self->maker;
  const replay_record *record = self->record;
  policy_request *http = &self->entry->http;
  size_t size = 1;
  for (size_t i = 0; i < record->count; i++)
    size += 2 * (record->fields[i].value.length + 1);
  self->out = maker->text = replay_reserve(maker->text, &maker->text_room, size, 1);
  http->headers = maker->headers = replay_reserve(maker->headers, &maker->header_room,
                                                  record->count + 1, sizeof *maker->headers);
  for (const replay_field *field = record->fields; field < record->fields + record->count;
       field++) {
    uint32_t header = meaning_of(self, field)->header;
    if (header && !is_blank(field->value))
      maker->headers[http->header_count++] =
          (tidegate_header){replay_set_get(&record->headers, header - 1).data, copy(self, field)};
  }
  read_target(self, http);
  const char *status = copy(self, field_of(self, REPLAY_STATUS));
  long number = status ? strtol(status, NULL, 10) : 0;
  /* nginx and Caddy write 499 for a request that got no response. */
  self->entry->status = number >= 100 && number <= 599 && number != 499 ? (int)number : 0;
}

static void note_source(replay_maker *maker, const replay_record *record, uint32_t key,
                        uint32_t time) {
  if (maker->preset == record->preset && maker->key_name == key && maker->time_name == time &&
      maker->digits == maker->timing.digits)
    return;
  maker->digits = maker->timing.digits;
  maker->preset = record->preset;
  maker->key_name = key;
  maker->time_name = time;
  replay_source source = {.digits = maker->digits, .year = maker->timing.first_year};
  snprintf(source.format, sizeof source.format, "%s",
           record->preset->name ? record->preset->name : record->kind);
  snprintf(source.key, sizeof source.key, "%s",
           key == NO_FIELD ? "" : replay_record_spelling(record, key));
  snprintf(source.time, sizeof source.time, "%s", replay_record_spelling(record, time));
  replay_set_add(maker->sources, &source, sizeof source);
}

bool replay_make_request(replay_maker *maker, replay_record *record, replay_entry *entry,
                         replay_cause *cause) {
  making self;
  self.maker = maker;
  self.record = record;
  self.entry = entry;
  self.cause = cause;
  self.present = self.filled = self.chosen = 0;
  self.key = NULL;
  find_roles(&self);
  /* Caddy's error and debug entries describe requests too, which would then count twice. */
  const replay_field *logger = field_of(&self, REPLAY_LOGGER),
                     *timeout = field_of(&self, REPLAY_TIMEOUT);
  if (logger &&
      (logger->value.length < 15 || memcmp(logger->value.data, "http.log.access", 15) != 0))
    return replay_refuse_value(cause, "the logger", logger->value, "is not Caddy's access log");
  const replay_field *time = read_times(&self);
  uint32_t key;
  if (!time || !read_client(&self, &key) || !read_costs(&self) ||
      (timeout && !replay_read_length("the timeout", trimmed(timeout->value), 0, record->separator,
                                      &entry->timeout, cause)))
    return false;
  if (maker->http)
    read_http(&self);
  entry->has_no_key = key == NO_FIELD;
  maker->has_keys |= !entry->has_no_key;
  maker->chosen |= self.chosen;
  note_source(maker, record, key, time->name);
  return true;
}

void replay_maker_free(replay_maker *maker) {
  free(maker->text);
  free(maker->headers);
}
