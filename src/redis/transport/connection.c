#include "redis/transport/connection.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "redis/replies.h"

/* A whole TLS record, so that OpenSSL never holds bytes that poll knows nothing of. */
enum { READ_SIZE = 16384 };

tg_connection *tg_connection_open(const tg_destination *destination,
                                  const tidegate_endpoint *endpoint, const tg_tls *tls) {
  tg_connection *connection = malloc(sizeof *connection);
  tg_reader *reader = tg_reader_open();
  if (!connection || !reader) {
    free(connection);
    tg_reader_close(reader);
    return NULL;
  }
  *connection = (tg_connection){.endpoint = endpoint,
                                .tls = tls,
                                .destination = *destination,
                                .next_choice_at = TIDEGATE_FOREVER,
                                .stream = {.socket.number = -1},
                                .reader = reader};
  return connection;
}

void tg_connection_close(tg_connection *connection) {
  if (!connection)
    return;
  tg_stream_close(&connection->stream);
  tg_reader_close(connection->reader);
  tg_commands_free(&connection->output);
  free(connection);
}

static tg_progress fail(tg_connection *connection, const char *reason) {
  tg_error_set(&connection->stream.fault, TIDEGATE_ERR_UNAVAILABLE, "%s", reason);
  return TG_FAILED;
}

static tg_progress fill_reader(tg_connection *connection) {
  char bytes[READ_SIZE];
  size_t count;
  tg_progress progress = tg_stream_read(&connection->stream, bytes, sizeof bytes, &count);
  if (progress == TG_DONE && !tg_reader_feed(connection->reader, bytes, count))
    return fail(connection, "the reply is too long");
  return progress;
}

/* A server that refuses a client's certificate says so and hangs up, which a write meets first. */
static tg_progress fail_writing(tg_connection *connection) {
  tidegate_error fault = connection->stream.fault;
  if (fill_reader(connection) != TG_FAILED ||
      connection->stream.fault.status != TIDEGATE_ERR_CONFIGURATION)
    connection->stream.fault = fault;
  return TG_FAILED;
}

static tg_progress send_output(tg_connection *connection) {
  tg_commands *output = &connection->output;
  if (output->out_of_memory)
    return fail(connection, tidegate_status_message(TIDEGATE_ERR_MEMORY));
  while (connection->written < output->length) {
    size_t count;
    tg_progress progress = tg_stream_write(&connection->stream, output->bytes + connection->written,
                                           output->length - connection->written, &count);
    if (progress != TG_DONE)
      return progress == TG_FAILED ? fail_writing(connection) : progress;
    connection->written += count;
  }
  tg_commands_clear(output);
  connection->written = 0;
  /* The reply cannot be here yet, so a read would be a wasted system call. */
  connection->stream.events = POLLIN;
  return TG_WAITING;
}

static tg_progress take_reply(tg_connection *connection, const tidegate_reply **reply) {
  if (!tg_reader_next(connection->reader, reply))
    return fail(connection, "the reply is not in the Redis protocol");
  connection->stream.events = POLLIN;
  return *reply ? TG_DONE : TG_WAITING;
}

/* One read at most, so that an endless reply cannot outlast the caller's deadline. */
tg_progress tg_connection_receive(tg_connection *connection, const tidegate_reply **reply) {
  if (connection->output.length > 0 || connection->output.out_of_memory)
    return send_output(connection);
  tg_progress progress = take_reply(connection, reply);
  if (progress != TG_WAITING)
    return progress;
  progress = fill_reader(connection);
  return progress == TG_DONE ? take_reply(connection, reply) : progress;
}

bool tg_connection_is_quiet(tg_connection *connection) {
  return fill_reader(connection) == TG_WAITING;
}

/* Tries the destination's addresses in turn, each for its share of the time. */
static tg_progress connect_somewhere(tg_connection *connection, int64_t now) {
  const tg_destination *destination = &connection->destination;
  for (;; connection->choice++) {
    bool last = connection->choice + 1 == destination->count;
    if (connection->stream.socket.number < 0)
      connection->next_choice_at =
          last ? TIDEGATE_FOREVER
               : now + connection->endpoint->connect_timeout / (int64_t)destination->count;
    tg_progress progress =
        tg_stream_connect(&connection->stream, &destination->choices[connection->choice]);
    if (progress == TG_DONE)
      connection->next_choice_at = TIDEGATE_FOREVER;
    if (progress == TG_DONE || last || (progress == TG_WAITING && now < connection->next_choice_at))
      return progress;
    tg_stream_close(&connection->stream);
  }
}

static void write_login(tg_connection *connection) {
  const tidegate_endpoint *endpoint = connection->endpoint;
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
  for (; connection->login_replies > 0; connection->login_replies--) {
    const tidegate_reply *reply = NULL;
    tg_progress progress = tg_connection_receive(connection, &reply);
    if (!reply)
      return progress;
    if (reply->kind != TIDEGATE_REPLY_STRING) {
      tg_reply_fault(reply, &connection->stream.fault);
      return TG_FAILED;
    }
  }
  return TG_DONE;
}

tg_progress tg_connection_prepare(tg_connection *connection, int64_t now) {
  for (; connection->stage != TG_READY; connection->stage++) {
    tg_progress progress = TG_DONE;
    if (connection->stage == TG_CONNECTING)
      progress = connect_somewhere(connection, now);
    else if (connection->stage == TG_LOGGING_IN)
      progress = log_in(connection);
    else if (connection->endpoint->tls)
      progress = tg_stream_secure(&connection->stream, connection->tls,
                                  connection->destination.address.host);
    if (progress != TG_DONE)
      return progress;
    if (connection->stage == TG_SECURING)
      write_login(connection);
  }
  return TG_DONE;
}
