/* Messages on their way to one server over one connection, and their replies on the way back. */
#include <stdlib.h>

#include "redis/transport/transport.h"

/* Beyond this, a connection is checked before it is trusted with a command. In steady use the check
 * would only be one more system call. */
#define TRUSTED_IDLE (TIDEGATE_SECOND / 1000)
/* Load balancers and firewalls forget idle connections without a word, some after four minutes. */
#define LONGEST_IDLE (180 * TIDEGATE_SECOND)
/* Of a longer rest, only this much counts against a handshake: the delay was not the server's. */
#define COUNTED_REST (TIDEGATE_SECOND / 4)
#define FAULT(reason) (&(tidegate_error){TIDEGATE_ERR_UNAVAILABLE, reason})
enum { MOST_READS = 64 }; /* at a time, so that an endless reply cannot keep the loop */

/* Without memory, the descriptor goes unwatched, and what waits for it times out. */
void tg_transport_watch(tidegate_transport *self, int descriptor, short events) {
  size_t at = 0;
  while (at < self->polled_count && self->polled[at].fd != descriptor)
    at++;
  if (descriptor < 0 || events == (at < self->polled_count ? self->polled[at].events : 0))
    return;
  if (at == self->polled_count) {
    struct pollfd *grown = realloc(self->polled, (at + 1 + TIDEGATE_MOST_AWAITED) * sizeof *grown);
    if (!grown)
      return;
    self->polled = grown;
    self->polled_count++;
  }
  self->polled[at] =
      events ? (struct pollfd){descriptor, events, 0} : self->polled[--self->polled_count];
  if (self->watch)
    self->watch(self->context, descriptor, events & POLLIN, events & POLLOUT);
}

static struct tg_owed *owed_at(tg_pipeline *self, size_t index) {
  return &self->owed[(self->first + index) % (TG_MOST_ACTIVE + 1)];
}

static void fail(tidegate_transport *transport, tg_request *request, bool was_sent,
                 const tidegate_error *fault) {
  if (!was_sent)
    tidegate_exchange_unsent(request->exchange);
  tidegate_exchange_fail(request->exchange, fault->status, fault->message);
  tg_requests_push(&transport->runnable, request);
}

/* Leaves it for tg_pipelines_advance to free. With no `fault`, its requests are only let go. */
static void shut(tidegate_transport *transport, tg_pipeline *self, const tidegate_error *fault) {
  if (fault && fault->status == TIDEGATE_ERR_SYSTEM &&
      !atomic_exchange(&transport->redis->blocking->has_lacked_descriptor, true))
    tg_store_notify(transport->redis->store, TIDEGATE_NOTICE_WARNING, fault->message);
  for (size_t i = 0; i < self->count || self->unsent.first; i++) {
    tg_request *request =
        i < self->count ? owed_at(self, i)->request : tg_requests_pop(&self->unsent);
    if (request && fault)
      fail(transport, request, i < self->count, fault);
    else if (request)
      tg_requests_push(&transport->runnable, request);
  }
  self->count = 0;
  self->is_retired = true;
}

static void remove_at(tidegate_transport *transport, tg_pipeline **link) {
  tg_pipeline *self = *link;
  *link = self->next;
  tg_transport_watch(transport, self->connection.stream.socket.number, 0);
  tg_connection_close(&self->connection);
  free(self);
}

void tg_pipelines_close(tidegate_transport *transport, bool only_lost) {
  static const tidegate_error lost = {TIDEGATE_ERR_SYSTEM, "the program closed the connection"};
  for (tg_pipeline **link = &transport->pipelines; *link;) {
    const tg_descriptor *socket = &(*link)->connection.stream.socket;
    if (only_lost && (socket->number < 0 || tg_descriptor_is_ours(socket))) {
      link = &(*link)->next;
    } else {
      shut(transport, *link, only_lost && transport->probe.exchange ? &lost : NULL);
      remove_at(transport, link);
    }
  }
}

/* One that owes no reply is unfit if the server has closed it, or sent anything. */
static bool suits(tg_pipeline *self, const tidegate_message *message, int64_t now) {
  const tg_destination *destination = &self->connection.destination;
  if (self->is_retired || destination->is_sentinel != message->to_sentinel ||
      !tg_location_is(&destination->address, message->host, message->port))
    return false;
  int64_t idle = self->connection.stage != TG_READY || self->count || self->unsent.first
                     ? 0
                     : now - self->heard_at;
  self->is_retired = idle > LONGEST_IDLE || ((idle > TRUSTED_IDLE || (idle && self->is_ready)) &&
                                             tg_connection_fill(&self->connection) != TG_WAITING);
  return !self->is_retired;
}

void tg_pipelines_add(tidegate_transport *transport, tg_request *request, int64_t now) {
  tg_pipeline *self = transport->pipelines;
  while (self && !suits(self, request->message, now))
    self = self->next;
  if (!self && (self = calloc(1, sizeof *self))) {
    self->next = transport->pipelines;
    self->seen_at = self->heard_at = now;
    tg_connection_open(&self->connection, request->message);
    transport->pipelines = self;
  }
  if (self)
    tg_requests_push(&self->unsent, request);
  else
    fail(transport, request, false, &(tidegate_error){TIDEGATE_ERR_SYSTEM, "out of memory"});
}

/* ---- Writing ---- */

static size_t joinable_keys(const tg_request *request) {
  return request->message->keys + request->message->slot_keys;
}

/* Writes the first request with those that can join it. */
static void write_command(tg_pipeline *self, int64_t now) {
  tg_request *first = tg_requests_pop(&self->unsent), *joined[TIDEGATE_MOST_JOINED] = {first};
  size_t count = 1, keys = joinable_keys(first);
  tg_requests rest = {0};
  for (tg_request *each; keys && (each = tg_requests_pop(&self->unsent));) {
    if (count < TIDEGATE_MOST_JOINED && joinable_keys(each) &&
        each->message->slot == first->message->slot)
      keys += joinable_keys(joined[count++] = each);
    else
      tg_requests_push(&rest, each);
  }
  if (keys)
    self->unsent = rest;
  tg_buffer *output = &self->connection.output;
  char head[TIDEGATE_JOIN_HEAD_SIZE];
  if (count == 1)
    tg_buffer_append(output, first->message->bytes, first->message->length);
  else
    tg_buffer_append(output, head, tidegate_join_head(head, count, keys));
  for (size_t i = 0; count > 1 && i < 2 * count; i++) {
    const tidegate_message *part = joined[i % count]->message;
    const char *call = part->bytes + part->length - part->call_length;
    tg_buffer_append(output, i < count ? call - part->keys_length : call,
                     i < count ? part->keys_length : part->call_length);
  }
  for (size_t i = 0; i < count; i++) {
    joined[i]->since = now;
    *owed_at(self, self->count++) =
        (struct tg_owed){joined[i], joined[i]->message->replies, i || count == 1 ? 0 : count};
  }
}

/* ---- Reading ---- */

/* After a refusal, those behind it still need their own replies, to know what they were charged. */
static void take_reply(tidegate_transport *transport, tg_pipeline *self,
                       const tidegate_reply *whole) {
  size_t joined = owed_at(self, 0)->joined;
  bool is_split = joined && whole->kind == TIDEGATE_REPLY_ARRAY && whole->length == joined;
  bool makes_sense = true;
  for (size_t i = 0; i == 0 || i < joined; i++) {
    struct tg_owed *owed = owed_at(self, 0);
    const tidegate_reply *reply = is_split ? &whole->elements[i] : whole;
    bool is_refused = owed->request && !tidegate_exchange_reply(owed->request->exchange, reply);
    self->is_retired |= is_refused;
    makes_sense &= !is_refused || reply->kind == TIDEGATE_REPLY_ERROR;
    if ((!--owed->replies || is_refused) && owed->request) {
      tg_requests_push(&transport->runnable, owed->request);
      owed->request = NULL;
    }
    self->first += !owed->replies;
    self->count -= !owed->replies;
  }
  if (!makes_sense || (!self->count && !tg_reader_is_empty(&self->connection.reader)))
    shut(transport, self, FAULT("it sent what was not asked for"));
}

static void receive(tidegate_transport *transport, tg_pipeline *self, int64_t now) {
  self->is_retired |= !self->count && tg_connection_fill(&self->connection) != TG_WAITING;
  for (int reads = 0; self->count && reads < MOST_READS; reads++) {
    tg_progress progress = tg_connection_fill(&self->connection);
    const tidegate_reply *reply;
    while (progress == TG_DONE && self->count &&
           (progress = tg_connection_take(&self->connection, &reply)) == TG_DONE && reply)
      take_reply(transport, self, reply);
    if (progress == TG_FAILED)
      shut(transport, self, &self->connection.stream.fault);
    if (progress != TG_DONE)
      return;
    self->heard_at = now;
  }
}

/* ---- Time ---- */

/* Each gives up at its own deadline, since Redis may still act on it until then. */
static int64_t expire_sent(tidegate_transport *transport, tg_pipeline *self, int64_t now) {
  for (size_t i = 0; i < self->count; i++) {
    tg_request *request = owed_at(self, i)->request;
    if (request && now < request->since + request->message->timeout)
      return request->since + request->message->timeout;
    if (request && transport) {
      fail(transport, request, true, FAULT("no reply came within the timeout"));
      owed_at(self, i)->request = NULL;
      self->is_retired = true;
    } else if (request) {
      return now;
    }
  }
  return TIDEGATE_FOREVER;
}

/* Each round trip of a handshake has the whole timeout. It goes on after its callers have given up,
 * for the probe to use. */
static int64_t connect_further(tidegate_transport *transport, tg_pipeline *self, int64_t now) {
  tg_connection *connection = &self->connection;
  const tidegate_endpoint *endpoint = &transport->redis->settings.endpoint;
  tg_stage stage = connection->stage;
  self->time_connecting += tg_min(now - self->seen_at, COUNTED_REST);
  self->seen_at = now;
  if (stage <= TG_CONNECTING) /* it may go on to another address */
    tg_transport_watch(transport, connection->stream.socket.number, 0);
  tg_progress progress = tg_connection_prepare(
      connection, endpoint, &transport->redis->blocking->tls, &transport->resolver, now);
  if (self->is_ready || connection->stage != stage)
    self->heard_at = now;
  if (progress == TG_FAILED)
    shut(transport, self, &connection->stream.fault);
  else if (progress == TG_WAITING && self->time_connecting >= endpoint->connect_timeout)
    shut(transport, self, FAULT("no connection within the connect_timeout"));
  if (progress != TG_WAITING)
    return TIDEGATE_FOREVER;
  int64_t due =
      tg_min(connection->next_choice_at, now + endpoint->connect_timeout - self->time_connecting);
  tg_requests unsent = self->unsent;
  self->unsent = (tg_requests){0};
  for (tg_request *request; (request = tg_requests_pop(&unsent));) {
    int64_t end = request->message->patient
                      ? TIDEGATE_FOREVER
                      : tg_max(request->since, self->heard_at) + request->message->timeout;
    if (end <= now)
      fail(transport, request, false, FAULT("no connection within the timeout"));
    else
      tg_requests_push(&self->unsent, request);
    due = tg_min(due, end);
  }
  return due;
}

/* What has arrived is read before anyone gives up, since the delay may have been this process's. */
static int64_t advance(tidegate_transport *transport, tg_pipeline *self, int64_t now) {
  tg_connection *connection = &self->connection;
  int64_t due = TIDEGATE_FOREVER;
  bool was_ready = connection->stage == TG_READY;
  if (!was_ready && !self->is_retired)
    due = connect_further(transport, self, now);
  if (connection->stage == TG_READY) {
    while (self->unsent.first)
      write_command(self, now);
    if (self->count && tg_connection_send(connection) == TG_FAILED)
      shut(transport, self, &connection->stream.fault);
    if ((was_ready && self->is_ready) || expire_sent(NULL, self, now) <= now)
      receive(transport, self, now);
    due = expire_sent(transport, self, now);
  }
  self->is_ready = false;
  return due;
}

int64_t tg_pipelines_advance(tidegate_transport *transport, int64_t now) {
  int64_t earliest = TIDEGATE_FOREVER;
  for (tg_pipeline **link = &transport->pipelines; *link;) {
    tg_pipeline *self = *link;
    int64_t due = advance(transport, self, now);
    if (self->is_retired && (due == TIDEGATE_FOREVER || !self->count)) {
      remove_at(transport, link);
    } else {
      tg_transport_watch(transport, self->connection.stream.socket.number,
                         tg_connection_events(&self->connection));
      earliest = tg_min(earliest, due);
      link = &self->next;
    }
  }
  return earliest;
}
