#include <stdio.h>
#include <stdlib.h>

#include "redis/transport/transport.h"

/* A whole TLS record, so that OpenSSL never holds bytes that poll knows nothing of. */
enum { READ_SIZE = 16384 };

void tg_connection_open(tg_connection *connection, const tidegate_message *message) {
  tg_destination *destination = &connection->destination;
  memcpy(destination->address.host, message->host, strlen(message->host));
  destination->address.port = message->port;
  destination->is_sentinel = message->to_sentinel;
  connection->next_choice_at = TIDEGATE_FOREVER;
  connection->stream.socket.number = -1;
}

void tg_connection_close(tg_connection *connection) {
  tg_stream_close(&connection->stream);
  tg_reader_close(&connection->reader);
  free(connection->output.bytes);
}

short tg_connection_events(const tg_connection *connection) {
  return (short)(connection->stage < TG_LOGGING_IN ? connection->stream.events
                 : connection->output.length       ? POLLIN | POLLOUT
                                                   : POLLIN);
}

static tg_progress fail(tg_connection *connection, const char *reason) {
  tg_error_set(&connection->stream.fault, TIDEGATE_ERR_UNAVAILABLE, "%s", reason);
  return TG_FAILED;
}

tg_progress tg_connection_fill(tg_connection *connection) {
  char bytes[READ_SIZE];
  size_t count;
  tg_progress progress = tg_stream_move(&connection->stream, POLLIN, bytes, sizeof bytes, &count);
  if (progress == TG_DONE && !tg_reader_feed(&connection->reader, bytes, count))
    return fail(connection, "the reply is too long");
  return progress;
}

/* A server that refuses a client's certificate says so and hangs up, which a write meets first. */
static tg_progress fail_writing(tg_connection *connection) {
  tidegate_error fault = connection->stream.fault;
  if (tg_connection_fill(connection) != TG_FAILED ||
      connection->stream.fault.status != TIDEGATE_ERR_CONFIGURATION)
    connection->stream.fault = fault;
  return TG_FAILED;
}

tg_progress tg_connection_send(tg_connection *connection) {
  tg_buffer *output = &connection->output;
  if (output->out_of_memory)
    return fail(connection, tidegate_status_message(TIDEGATE_ERR_MEMORY));
  while (connection->written < output->length) {
    size_t count;
    tg_progress progress =
        tg_stream_move(&connection->stream, POLLOUT, output->bytes + connection->written,
                       output->length - connection->written, &count);
    if (progress != TG_DONE)
      return progress == TG_FAILED ? fail_writing(connection) : progress;
    connection->written += count;
  }
  tg_buffer_clear(output);
  connection->written = 0;
  return TG_DONE;
}

tg_progress tg_connection_take(tg_connection *connection, const tidegate_reply **reply) {
  return tg_reader_next(&connection->reader, reply)
             ? TG_DONE
             : fail(connection, "the reply is not in the Redis protocol");
}

/* Tries the destination's addresses in turn, each for its share of the time. */
static tg_progress connect_somewhere(tg_connection *connection, const tidegate_endpoint *endpoint,
                                     int64_t now) {
  const tg_destination *destination = &connection->destination;
  for (;; connection->choice++) {
    bool last = connection->choice + 1 == destination->count;
    if (connection->stream.socket.number < 0)
      connection->next_choice_at =
          last ? TIDEGATE_FOREVER : now + endpoint->connect_timeout / (int64_t)destination->count;
    tg_progress progress =
        tg_stream_connect(&connection->stream, &destination->choices[connection->choice]);
    if (progress == TG_DONE)
      connection->next_choice_at = TIDEGATE_FOREVER;
    if (progress == TG_DONE || last || (progress == TG_WAITING && now < connection->next_choice_at))
      return progress;
    tg_stream_close(&connection->stream);
  }
}

static void write_login(tg_connection *connection, const tidegate_endpoint *endpoint) {
  bool is_sentinel = connection->destination.is_sentinel;
  const char *user = is_sentinel ? endpoint->sentinel_user : endpoint->user;
  const char *password = is_sentinel ? endpoint->sentinel_password : endpoint->password;
  if (user)
    tg_commands_add(&connection->output, "AUTH", user, password ? password : "");
  else if (password)
    tg_commands_add(&connection->output, "AUTH", password);
  if (!is_sentinel && endpoint->database != 0) {
    char number[16];
    snprintf(number, sizeof number, "%d", endpoint->database);
    tg_commands_add(&connection->output, "SELECT", number);
  }
  connection->login_replies = connection->output.count;
}

/* No command follows until this is done: after a refused login, it would run as the default user
 * or in database 0. */
static tg_progress log_in(tg_connection *connection) {
  tg_progress progress = tg_connection_send(connection);
  while (progress == TG_DONE && connection->login_replies > 0) {
    const tidegate_reply *reply;
    if (tg_connection_take(connection, &reply) == TG_FAILED)
      return TG_FAILED;
    if (reply && reply->kind != TIDEGATE_REPLY_STRING) {
      tg_reply_fault(reply, &connection->stream.fault);
      return TG_FAILED;
    }
    connection->login_replies -= reply != NULL;
    progress = reply ? TG_DONE : tg_connection_fill(connection);
  }
  return progress;
}

tg_progress tg_connection_prepare(tg_connection *connection, const tidegate_endpoint *endpoint,
                                  const tg_tls *tls, tg_resolver *resolver, int64_t now) {
  for (; connection->stage != TG_READY; connection->stage++) {
    tg_progress progress = TG_DONE;
    if (connection->stage == TG_RESOLVING)
      progress = tg_resolver_find(resolver, &connection->destination, &connection->has_asked, now,
                                  &connection->stream.fault);
    else if (connection->stage == TG_CONNECTING)
      progress = connect_somewhere(connection, endpoint, now);
    else if (connection->stage == TG_LOGGING_IN)
      progress = log_in(connection);
    else if (endpoint->tls)
      progress = tg_stream_secure(&connection->stream, tls, connection->destination.address.host);
    if (progress != TG_DONE)
      return progress;
    if (connection->stage == TG_SECURING)
      write_login(connection, endpoint);
  }
  return TG_DONE;
}
